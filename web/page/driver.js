// Carries out the module's actions: its timer, its links and its HTTP requests.

import { HushnetError } from "./engine.js";
import { CLOSE, drain } from "./wires.js";

/** @import { Dialer } from "./dialer.js" */
/** @import { Action, Engine } from "./engine.js" */
/** @import { Traffic } from "./types.js" */
/** @import { Wire } from "./wires.js" */

const NOTHING = new Uint8Array();
/** The most characters of an error's body that are read. */
const ERROR_LENGTH = 4096;

export class Driver {
  /** @type {Traffic} */
  traffic = { received: 0, sent: 0, dials: 0, transport: null };
  /** Called after the module has been given a message, or has been woken. */
  onActivity = () => {};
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
      const length = action.length ?? 0;
      this.#act(action, rest.subarray(0, length));
      rest = rest.subarray(length);
    }
    if (wake !== null && wake < this.#wakeAt) {
      clearTimeout(this.#timer);
      this.#wakeAt = wake;
      const onTimer = () => ((this.#wakeAt = Infinity), this.#tell("wake"));
      this.#timer = setTimeout(onTimer, Math.max(1, Math.ceil(wake - performance.now())));
    }
    if (error) throw HushnetError.of(error);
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
    this.onActivity();
  }

  /**
   * @param {Action} action
   * @param {Uint8Array<ArrayBuffer>} bytes
   */
  #act(action, bytes) {
    if (action.do === "dial") this.#dial(action.link, action.address);
    else if (action.do === "fetch")
      this.#fetch(action.link, action.path, action.length === null ? null : bytes);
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
   * Makes a GET, or a POST if there is a body, and reports its response as it would a link's messages.
   * @param {number} link
   * @param {string} path
   * @param {Uint8Array<ArrayBuffer> | null} body
   */
  async #fetch(link, path, body) {
    const dialling = new AbortController();
    this.#links.set(link, { dialling });
    this.traffic.sent += body?.length ?? 0;
    /** @type {unknown} */
    let ending = { closed: [link, CLOSE.done, ""] };
    const url = new URL(path, body ? this.#dialer.server : this.#dialer.cache);
    try {
      const method = body ? "POST" : "GET";
      const response = await fetch(url, { method, body, signal: dialling.signal });
      if (response.status !== 200) {
        ending = { refused: [link, response.status, (await response.text()).slice(0, ERROR_LENGTH)] };
      } else if (response.body) {
        if (![...this.#links.values()].some(({ wire }) => wire)) this.traffic.transport = "segments";
        await drain(response.body, (chunk) => {
          this.traffic.received += chunk.length;
          this.#tell({ received: [link, "ordered"] }, chunk);
        });
      }
    } catch {
      ending = { closed: [link, CLOSE.timedOut, `${url.host} does not answer`] };
    }
    if (this.#links.delete(link)) this.#tell(ending);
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
      this.#close(link, code === CLOSE.timedOut ? code : CLOSE.done, "");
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
