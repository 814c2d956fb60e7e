// Joins an event from a browser. `types.d.ts` describes the interface.

import { Dialer, fetchEventInfo } from "./dialer.js";
import { Driver } from "./driver.js";
import { Engine, HushnetError } from "./engine.js";
import { Renewer, claimsOf, renewalAt, requirePrivate, rightsOf } from "./tickets.js";
import { concat } from "./wires.js";

export { HushnetError };

/** @import { Client, Frame, JoinOptions, Situation } from "./types.js" */

const SECRET_BYTES = 32;
/** The least time between two calls of `whileHidden`, in milliseconds. */
const HIDDEN_INTERVAL = 500;

/**
 * The situation of a client that has no picture.
 * @param {"connecting" | "reconnecting" | "refused"} show
 * @param {Error | null} error
 * @returns {Situation}
 */
export function noPicture(show, error = null) {
  const seat = /** @type {const} */ ({ seat: "unavailable", queuePosition: null, idleLimit: null });
  return { show, error, resumesIn: null, ...seat, mayPlay: false, mayVote: false, delay: 0, rewind: 0 };
}

/**
 * Returns a function that calls `callback` soon, if the page is hidden. Browsers may hold back a
 * repeating timer for a minute there, but not one that is set when a message arrives.
 * @param {() => void} callback
 */
function whenHidden(callback) {
  let isDue = false;
  return () => {
    if (isDue || !document.hidden) return;
    isDue = true;
    setTimeout(() => ((isDue = false), document.hidden && callback()), HIDDEN_INTERVAL);
  };
}

/** The secret that identifies this browser, in all its tabs. */
function secretOfBrowser() {
  const fresh = crypto.getRandomValues(new Uint8Array(SECRET_BYTES));
  try {
    const kept = Uint8Array.from(JSON.parse(localStorage.getItem("hushnet-secret") ?? "[]"));
    if (kept.length === SECRET_BYTES) return kept;
    localStorage.setItem("hushnet-secret", JSON.stringify([...fresh]));
  } catch {
    // Without storage, the page gets a new identity on each load.
  }
  return fresh;
}

/**
 * Loads the module, and starts to watch. The client then reconnects automatically.
 * @param {JoinOptions} options
 * @returns {Promise<Client>}
 */
export async function join(options = {}) {
  const server = new URL(options.server ?? ".", location.href);
  if (options.ticket) requirePrivate(server);
  let rights = rightsOf(options.ticket ?? "");
  const loading = Promise.all([Engine.load(options.module ?? "game.wasm"), fetchEventInfo(server)]);
  const [engine, info] = await loading.catch((error) => {
    if (error instanceof HushnetError) throw error;
    throw new HushnetError(
      error instanceof WebAssembly.CompileError ? "Invalid" : "Unreachable",
      error.message,
    );
  });
  const { transport, ticket = "" } = options;
  const [secret, dialer] = [secretOfBrowser(), new Dialer(server, info, transport)];
  if (ticket) requirePrivate(dialer.cache);
  const driver = new Driver(engine, dialer, secret);
  if (options.whileHidden) driver.onActivity = whenHidden(options.whileHidden);
  const feed =
    transport === "segments" ? "segments" : info.cdn && !transport ? "preferSegments" : "preferLink";
  /** @param {string} next */
  const setTicket = (next) => {
    driver.call({ ticket: next });
    rights = rightsOf(next);
    renewer?.schedule(next);
    options.onTicket?.(next);
  };
  const renew = ticket && (options.renewTicket ?? (info.renewal && renewalAt(new URL(info.renewal))));
  const renewer = renew ? new Renewer(renew, setTicket) : null;
  const start = { game: info.game, area: options.area ?? info.area, ticket, feed };
  const controls = String(
    driver.call({ start }, concat([secret, crypto.getRandomValues(new Uint8Array(8))])),
  );
  renewer?.schedule(ticket);
  /** @param {Frame | null} frame */
  const withRights = (frame) => (frame && Object.assign(frame.situation, rights), frame);
  /** @type {string | null} */
  let outage = null;
  let situation = noPicture("connecting");
  return {
    game: info.game,
    controls,
    ticketData: claimsOf(ticket)?.data ?? null,
    traffic: driver.traffic,
    get outage() {
      return outage;
    },
    get situation() {
      return situation;
    },
    frame(intent = null) {
      try {
        const reply = /** @type {Frame | string | null} */ (driver.call({ frame: intent }));
        outage = typeof reply === "string" ? reply : null;
        const frame = typeof reply === "string" ? null : withRights(reply);
        situation = frame?.situation ?? noPicture(outage ? "reconnecting" : "connecting");
        return frame;
      } catch (error) {
        // A bad intent fails only its own call.
        if (error instanceof HushnetError && !["Invalid", "TooLarge"].includes(error.kind))
          situation = noPicture("refused", error);
        throw error;
      }
    },
    stepIn: () => void driver.call({ seat: true }),
    stepOut: () => void driver.call({ seat: false }),
    press: (key) => void driver.call({ press: key }),
    command: (command) => void driver.call({ command: command ?? null }),
    cheer: (kind) => void driver.call({ cheer: kind }),
    vote: (poll, choice) => void driver.call({ vote: [poll, choice] }),
    point: (x, y) => void driver.call({ point: [x, y] }),
    setName: (name) => void driver.call({ name }),
    setTicket,
    startReplay: (from, to) =>
      void driver.call({ startReplay: [Math.max(0, Math.floor(from)), Math.floor(to)] }),
    replayFrame: (speed = 1) => withRights(/** @type {Frame | null} */ (driver.call({ replayFrame: speed }))),
    stopReplay: () => void driver.call("stopReplay"),
    goTo: (area) => void driver.call({ goTo: area }),
    qrCode: (text) => /** @type {boolean[][]} */ (driver.call({ qrCode: text })),
    condition: (roundTrip, loss) => void driver.call({ condition: [Math.round(roundTrip), loss] }),
    leave() {
      renewer?.stop();
      driver.call("leave");
    },
  };
}
