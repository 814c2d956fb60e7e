// Joins an event from a browser. `types.d.ts` describes the interface.

import { Dialer, fetchPoster } from "./dialer.js";
import { Engine, HushnetError } from "./engine.js";
import { CLOSE, concat } from "./wires.js";

export { HushnetError };

/** @import { Action } from "./engine.js" */
/** @import { Client, Frame, JoinOptions, Traffic } from "./types.js" */
/** @import { Wire } from "./wires.js" */

const NOTHING = new Uint8Array();
const SECRET_BYTES = 32;

/** The secret that identifies this tab. It survives a reload, unless storage is blocked. */
function secretOfTab() {
  const fresh = crypto.getRandomValues(new Uint8Array(SECRET_BYTES));
  try {
    const kept = Uint8Array.from(JSON.parse(sessionStorage.getItem("hushnet-secret") ?? "[]"));
    if (kept.length === SECRET_BYTES) return kept;
    sessionStorage.setItem("hushnet-secret", JSON.stringify([...fresh]));
  } catch {
    // Without storage, the tab gets a new identity on each load.
  }
  return fresh;
}

/**
 * A ticket's claims, or null if it is not a JWT. Its signature is not checked.
 * @param {string} ticket
 * @returns {{ data?: unknown, exp?: number } | null}
 */
function claimsOf(ticket) {
  try {
    const binary = atob(ticket.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(new TextDecoder().decode(Uint8Array.from(binary, (byte) => byte.charCodeAt(0))));
  } catch {
    return null;
  }
}

/** Runs the module's timer and links, and reports their events to the module. */
class Driver {
  /** @type {Traffic} */
  traffic = { received: 0, sent: 0, dials: 0, transport: null };
  #engine;
  #dialer;
  #secret;
  /** @type {Map<number, { dialling: AbortController, wire?: Wire }>} */
  #links = new Map();
  #timer = 0;
  #wakeAt = Infinity;

  /**
   * @param {Engine} engine
   * @param {Dialer} dialer
   * @param {Uint8Array<ArrayBuffer>} secret
   */
  constructor(engine, dialer, secret) {
    this.#engine = engine;
    this.#dialer = dialer;
    this.#secret = secret;
  }

  /**
   * @param {unknown} call
   * @param {Uint8Array} bytes
   */
  call(call, bytes = NOTHING) {
    let [{ value, error, actions, wake }, rest] = this.#engine.call(call, bytes);
    for (const action of actions) {
      const length = action.do === "send" ? action.length : 0;
      this.#act(action, rest.subarray(0, length));
      rest = rest.subarray(length);
    }
    if (wake !== null && wake < this.#wakeAt) {
      clearTimeout(this.#timer);
      this.#wakeAt = wake;
      const onTimer = () => ((this.#wakeAt = Infinity), this.#tell("wake"));
      this.#timer = setTimeout(onTimer, Math.max(1, Math.ceil(wake - performance.now())));
    }
    if (error) throw new HushnetError(...error);
    return value;
  }

  /**
   * Makes a call whose result is not needed. A failure closes all links, and the next frame throws.
   * @param {unknown} call
   * @param {Uint8Array} [bytes]
   */
  #tell(call, bytes) {
    try {
      this.call(call, bytes);
    } catch {
      for (const link of this.#links.keys()) this.#close(link, CLOSE.done, "the client has failed");
    }
  }

  /**
   * @param {Action} action
   * @param {Uint8Array<ArrayBuffer>} bytes
   */
  #act(action, bytes) {
    if (action.do === "dial") this.#dial(action.link, action.address);
    else if (action.do === "close") this.#close(action.link, action.code, action.reason);
    else {
      this.traffic.sent += bytes.length;
      this.#links.get(action.link)?.wire?.send(action.lane, bytes);
    }
  }

  /**
   * @param {number} link
   * @param {number} code
   * @param {string} reason
   */
  #close(link, code, reason) {
    const entry = this.#links.get(link);
    this.#links.delete(link);
    entry?.dialling.abort();
    entry?.wire?.close(code, reason);
  }

  /**
   * @param {number} link
   * @param {string | null} address
   */
  #dial(link, address) {
    const dialling = new AbortController();
    this.#links.set(link, { dialling });
    this.traffic.dials += 1;
    /** @type {(code: number, text: string) => void} */
    const closed = (code, text) => {
      if (!this.#links.has(link)) return;
      this.#close(link, CLOSE.done, "");
      this.#tell({ closed: [link, code, text] });
    };
    /** @param {Wire} wire */
    const opened = (wire) => {
      if (!this.#links.has(link)) return wire.close(CLOSE.done, "");
      this.#links.set(link, { dialling, wire });
      this.traffic.transport = wire.transport;
      wire.listen({
        closed,
        received: (lane, message) => {
          this.traffic.received += message.length;
          this.#tell({ received: [link, lane] }, message);
        },
      });
      wire.send("ordered", this.#secret);
      this.#tell({ opened: link });
    };
    this.#dialer
      .dial(address, dialling.signal)
      .then(opened, (error) => closed(CLOSE.timedOut, error.message));
  }
}

/**
 * Loads the module, and starts to watch. The client then reconnects automatically.
 * @param {JoinOptions} options
 * @returns {Promise<Client>}
 */
export async function join(options = {}) {
  const server = new URL(options.server ?? ".", location.href);
  const loading = Promise.all([Engine.load(options.module ?? "game.wasm"), fetchPoster(server)]);
  const [engine, info] = await loading.catch((error) => {
    if (error instanceof HushnetError) throw error;
    throw new HushnetError(
      error instanceof WebAssembly.CompileError ? "Invalid" : "Unreachable",
      error.message,
    );
  });
  const secret = secretOfTab();
  const driver = new Driver(engine, new Dialer(server, info, options.transport), secret);
  const start = [info.game, options.area ?? info.area, options.ticket ?? ""];
  const controls = String(
    driver.call({ start }, concat([secret, crypto.getRandomValues(new Uint8Array(8))])),
  );
  /** @type {string | null} */
  let outage = null;
  return {
    game: info.game,
    controls,
    ticketData: claimsOf(options.ticket ?? "")?.data ?? null,
    traffic: driver.traffic,
    get outage() {
      return outage;
    },
    frame(intent = null) {
      const frame = /** @type {Frame | string | null} */ (driver.call({ frame: intent }));
      outage = typeof frame === "string" ? frame : null;
      return typeof frame === "string" ? null : frame;
    },
    press: (key) => void driver.call({ press: key }),
    command: (command) => void driver.call({ command: command ?? null }),
    cheer: (kind) => void driver.call({ cheer: kind }),
    vote: (poll, choice) => void driver.call({ vote: [poll, choice] }),
    point: (x, y) => void driver.call({ point: [x, y] }),
    setName: (name) => void driver.call({ name }),
    setTicket: (ticket) => void driver.call({ ticket }),
    goTo: (area) => void driver.call({ goTo: area }),
    condition: (roundTrip, loss) => void driver.call({ condition: [Math.round(roundTrip), loss] }),
    leave: () => void driver.call("leave"),
  };
}
