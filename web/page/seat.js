// Tracks whether the viewer wants a seat, and shows the seat's status.

import { attempt, figure, find, notify, write } from "./dom.js";

/** @import { Client, Frame, Intent, Status } from "./types.js" */

/** @typedef {{ name: string, wantsSeat: boolean }} SeatWish */

/** The milliseconds without a key until a player has no intent. The seat is kept 3 s longer. */
const IDLE = 5000;
/** @type {Record<string, string | undefined>} */
const REASONS = {
  Passive: "You are watching again.",
  Idle: "Your seat went to the next in the queue, because you were idle.",
  TooLate: "Your connection is too slow to play.",
  QueueFull: "All seats are taken, and the queue is full.",
  Expired: "Your seat ran out while you were away.",
  Forbidden: "You can only watch here.",
  Dismissed: "The game has ended your turn.",
  Refused: "The game does not let you play now.",
  Displaced: "Your seat was reserved for somebody else.",
};

/** @param {Status} status */
export function hasSeat(status) {
  return status === "playing" || status === "stalled";
}

/** @param {Frame} frame */
function headline({ status, queuePosition }) {
  if (status === "queued")
    return queuePosition === 1 ? "You are next" : `You are number ${figure(queuePosition ?? 0)} in the queue`;
  if (status === "joining") return "Taking a seat…";
  return hasSeat(status)
    ? "You are playing"
    : matchMedia("(pointer: coarse)").matches
      ? "Tap a button to play"
      : "Press any key to play";
}

export class Seat {
  /**
   * When a key was last held, or null if no seat is wanted.
   * @type {number | null}
   */
  #activeAt = null;
  /**
   * The skin's heading for a viewer whose seat is reserved, or null for any other viewer.
   * @type {string | null}
   */
  reservation = null;
  /** Whether the viewer has stepped out or was unseated, and so takes no reserved seat unasked. */
  #hasLeft = false;
  /** @type {Status} */
  status = "watching";

  /**
   * @param {Client} client
   * @param {SeatWish} wish
   */
  constructor(client, { name, wantsSeat }) {
    if (wantsSeat) this.#activeAt = performance.now();
    const field = find("name", HTMLInputElement);
    field.value = name;
    field.oninput = () => attempt(() => client.setName(field.value.trim()));
    attempt(() => client.setName(name));
    find("seat", HTMLFormElement).onsubmit = (event) => {
      event.preventDefault();
      field.blur();
      this.#hasLeft = this.#activeAt !== null;
      this.#activeAt = this.#hasLeft ? null : performance.now();
    };
    document.addEventListener("visibilitychange", () => (this.#activeAt = null));
  }

  /** @returns {SeatWish} */
  wish() {
    return { name: find("name", HTMLInputElement).value.trim(), wantsSeat: this.#activeAt !== null };
  }

  /**
   * @param {string[]} keys
   * @returns {Intent | null}
   */
  intent(keys) {
    const now = performance.now();
    // A queued viewer keeps its intent without holding a key.
    const waits = this.#activeAt !== null && !hasSeat(this.status);
    if (keys.length > 0) this.#hasLeft = false;
    const isReserved = this.reservation !== null && !this.#hasLeft;
    if (keys.length > 0 || waits || isReserved) this.#activeAt = now;
    if (this.#activeAt !== null && now - this.#activeAt > IDLE) this.#activeAt = null;
    return this.#activeAt === null ? null : { keys };
  }

  /** @param {Frame} frame */
  follow({ status, events }) {
    this.status = status;
    for (const event of events) {
      const words = event.type === "unseated" && (event.detail || REASONS[event.reason]);
      if (!words) continue;
      notify(words);
      this.#activeAt = null;
      this.#hasLeft ||= event.reason !== "Passive" && event.reason !== "Expired";
    }
  }

  /** @param {Frame} frame */
  show(frame) {
    const reservation = frame.status === "queued" || this.#hasLeft ? null : this.reservation;
    write(find("standing"), reservation ?? headline(frame));
    write(find("step"), this.#activeAt === null ? "Play" : hasSeat(frame.status) ? "Step out" : "Cancel");
    find("name", HTMLInputElement).disabled = frame.status !== "watching" || this.reservation !== null;
  }
}
