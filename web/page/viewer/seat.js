// Steps the viewer in and out: by the button, by the controls, and after a time with neither.

import { attempt, find, notify } from "./dom.js";
import { recall, remember } from "./memory.js";
import { isMoving, wantsSeat } from "./status.js";
import { gameText, say, sayIfAny } from "./texts.js";

/** @import { Client, Frame, Intent, Situation, Skin } from "../types.js" */

// All times are in milliseconds.
/** How long an idle player keeps its seat, unless the host allows less. */
const IDLE = 12_000;
/** How long before that the player is warned. */
const WARNING = 5000;
/** How long a player keeps its seat once it has hidden the page. */
const HIDDEN = 3000;
/** How long a seat waits for a viewer whose turn has come while the page was hidden. */
const TURN = 20_000;
/** How long after an unload the next page still asks for the seat again. */
const RELOAD = 120_000;

/** @param {Situation} situation */
function canStepIn({ seat, mayPlay }) {
  return seat === "watching" && mayPlay;
}

export class Seat {
  #client;
  #skin;
  #onTurn;
  /** @type {string[]} */
  #keys = [];
  /** When the page steps out, unless the player is active before. */
  #leaveAt = Infinity;
  #wasQueued = false;
  /** Whether the viewer has stepped out or was unseated, and so takes no reserved seat unasked. */
  #hasLeft = false;
  /** Whether the last frame had a seat, or the wish for one. */
  isWanted = false;
  /** @type {import("./status.js").Extras} */
  extras = {};

  /**
   * @param {Client} client
   * @param {Skin} skin
   * @param {() => void} onTurn Called when a queued viewer gets a seat.
   */
  constructor(client, skin, onTurn) {
    this.#client = client;
    this.#skin = skin;
    this.#onTurn = onTurn;
    if (Date.now() < recall("sessionStorage", "seat-until")) this.#choose(true);
    find("seat", HTMLFormElement).onsubmit = (event) => {
      event.preventDefault();
      this.#choose(!this.isWanted);
      // The space bar must go to the game next, and not press the button again.
      if (this.isWanted) find("picture").focus({ preventScroll: true });
    };
    addEventListener("keydown", ({ key }) => key === "Escape" && this.isWanted && this.#choose(false));
    document.addEventListener("visibilitychange", () => {
      this.#leaveAt = performance.now() + (document.hidden ? HIDDEN : this.#idleLimit());
    });
  }

  /** Makes the next page in this tab ask for a seat. */
  keepOverReload() {
    remember("sessionStorage", "seat-until", Date.now() + RELOAD);
  }

  /** @param {boolean} wanted */
  #choose(wanted) {
    // A notice about the seat would no longer be true.
    notify("");
    attempt(() => (wanted ? this.#client.stepIn() : this.#client.stepOut()));
    [this.isWanted, this.#hasLeft] = [wanted, !wanted];
  }

  #idleLimit() {
    return Math.min(IDLE, this.#client.situation.idleLimit ?? IDLE);
  }

  /**
   * A key that goes down asks for a seat. One that is merely still held does not.
   * @param {string[]} keys
   * @returns {Intent | null}
   */
  intent(keys) {
    const isPressed = keys.some((key) => !this.#keys.includes(key));
    this.#keys = keys;
    if (isPressed && canStepIn(this.#client.situation)) this.#choose(true);
    return this.isWanted ? { keys } : null;
  }

  /**
   * @param {Frame} frame
   * @param {number} now
   */
  follow(frame, now) {
    const { situation, events } = frame;
    if (this.#leaveAt === Infinity) remember("sessionStorage", "seat-until", 0);
    this.isWanted = wantsSeat(situation);
    for (const event of events) {
      if (event.type !== "unseated") continue;
      const words = gameText(event.detail) || sayIfAny(`unseated${event.reason}`);
      if (words) notify(words);
      this.#hasLeft ||= !["Passive", "Expired", "Moved"].includes(event.reason);
    }
    const heading = this.#skin.reservation?.(frame) ?? null;
    if (heading !== null && canStepIn(situation) && !this.#hasLeft) this.#choose(true);

    const [isSeated, limit] = [situation.seat === "seated", this.#idleLimit()];
    const isActive = this.#keys.length > 0 || heading !== null || this.#skin.isBusy?.(frame);
    if (!isSeated || !isMoving(situation) || isActive || this.#leaveAt === Infinity)
      this.#leaveAt = now + limit;
    if (isSeated && this.#wasQueued) {
      this.#leaveAt = now + (document.hidden ? TURN : limit);
      this.#onTurn();
    }
    this.#wasQueued = situation.seat === "queued" || (this.#wasQueued && situation.seat === "joining");
    if (now > this.#leaveAt) {
      this.#choose(false);
      notify(say("leftIdle"));
    }
    const isIdle = isSeated && now > this.#leaveAt - Math.min(WARNING, limit / 2);
    this.extras = { reservation: heading && gameText(heading), isIdle };
  }
}
