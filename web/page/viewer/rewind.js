// Shows the past in place of the live picture: where the viewer has scrubbed to, the moment in a link,
// or a highlight that the game has asked for.

import { find, notify, write } from "./dom.js";
import { keepOption, publicLink } from "./options.js";
import { isMoving, wantsSeat } from "./status.js";
import { clock, say } from "./texts.js";

/** @import { Client, Frame, Situation, Skin } from "../types.js" */
/**
 * @typedef {object} Replay
 * @property {number} from
 * @property {number} to
 * @property {number} speed
 * @property {"scrub" | "link" | "highlight"} source
 * @property {Frame | null} frame The newest one. It is null while the replay loads.
 */

const SLOW = 0.25;
/** How far back slow motion starts if the viewer was live, in seconds. */
const SLOW_START = 5;
/** The longest replay that a client can ask for, in seconds. */
const LONGEST = 300;
/** A link's moment that is at most this many seconds ahead of the live picture counts as the present. */
const AHEAD = 5;
/** How long the slider must rest before its position is fetched, in milliseconds. */
const SETTLE = 150;

/**
 * Whether the past can be fetched. The server of a recording exits at its end.
 * @param {Situation} situation
 */
function hasServer({ show }) {
  return show !== "reconnecting" && show !== "ended";
}

export class Rewind {
  #client;
  #skin;
  /** @type {Frame | null} */
  #live = null;
  /** @type {Replay | null} */
  #replay = null;
  /** The link's moment in seconds since the area's start, until it has been asked for. */
  #moment;
  #slider = find("position", HTMLInputElement);
  #isDragging = false;
  #settling = 0;

  /**
   * @param {Client} client
   * @param {Skin} skin
   * @param {number | null} moment
   */
  constructor(client, skin, moment) {
    this.#client = client;
    this.#skin = skin;
    this.#moment = moment;
    this.#slider.onpointerdown = () => (this.#isDragging = true);
    for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (this.#isDragging = false));
    this.#slider.oninput = () => {
      clearTimeout(this.#settling);
      this.#settling = setTimeout(() => {
        this.#settling = 0;
        this.#goBack(-this.#slider.valueAsNumber, this.#replay?.speed ?? 1);
      }, SETTLE);
    };
    find("live").onclick = () => this.#stop();
    find("slow").onclick = () => {
      if (this.#replay) this.#replay.speed = this.#replay.speed < 1 ? 1 : SLOW;
      else this.#goBack(SLOW_START, SLOW);
    };
    const link = find("moment", HTMLAnchorElement);
    link.onclick = async (event) => {
      event.preventDefault();
      try {
        await navigator.clipboard.writeText(link.href);
        notify(say("momentCopied"));
      } catch {
        // A frame, or a page without HTTPS, may not use the clipboard.
        notify(link.href);
      }
    };
  }

  /**
   * @param {number} seconds
   * @param {number} speed
   */
  #goBack(seconds, speed) {
    if (!this.#live || seconds <= 0) return this.#stop();
    this.#playOn(this.#live.tick - seconds * this.#live.tickRate, speed, "scrub");
  }

  /**
   * @param {number} tick
   * @param {number} speed
   * @param {Replay["source"]} source
   */
  #playOn(tick, speed, source) {
    const from = Math.max(0, Math.floor(tick));
    this.#start({ from, to: from + LONGEST * (this.#live?.tickRate ?? 1), speed, source, frame: null });
  }

  /** @param {Replay} replay */
  #start(replay) {
    this.#client.startReplay(replay.from, replay.to);
    this.#replay = replay;
  }

  #stop() {
    if (this.#replay) this.#client.stopReplay();
    this.#replay = null;
    keepOption("t", null);
  }

  /**
   * Returns the frame to draw in place of this live one, or null to keep the picture as it is.
   * @param {Frame} live
   */
  choose(live) {
    const wanted = this.#live ? wantsSeat(this.#live.situation) : false;
    this.#live = live;
    const highlight = this.#skin.highlight?.(live);
    const { seat } = live.situation;
    const hasSteppedIn = seat === "seated" || (wantsSeat(live.situation) && !wanted);
    if (hasSteppedIn || (this.#replay?.frame && this.#replay.frame.area !== live.area)) this.#stop();
    else if (this.#moment !== null) {
      const tick = this.#moment * live.tickRate;
      if (tick < live.tick) this.#playOn(tick, 1, "link");
      else if (tick > live.tick + AHEAD * live.tickRate) notify(say("momentAhead"));
    } else if (highlight && !wantsSeat(live.situation) && !this.#replay && !document.hidden)
      this.#start({ ...highlight, source: "highlight", frame: null });
    this.#moment = null;
    return this.#replay ? this.#advance(this.#replay, live) : live;
  }

  /**
   * @param {Replay} replay
   * @param {Frame} live
   */
  #advance(replay, live) {
    const isHighlight = replay.source === "highlight";
    let frame;
    try {
      frame = this.#client.replayFrame(replay.speed);
    } catch {
      if (!isHighlight) notify(say("momentGone"));
      return (this.#stop(), live);
    }
    if (!frame && !hasServer(live.situation)) {
      if (!isHighlight) notify(say("actionFailed"));
      return (this.#stop(), live);
    }
    if (!frame) return isHighlight ? live : null;
    if (replay.source === "link" && !replay.frame && frame.tick > replay.from + live.tickRate)
      notify(say("momentGone"));
    replay.frame = frame;
    const isOver = frame.tick >= replay.to;
    const hasCaughtUp = frame.tick >= live.tick || (!isMoving(frame.situation) && !isMoving(live.situation));
    if (hasCaughtUp || (isHighlight && (isOver || !isMoving(frame.situation)))) return (this.#stop(), live);
    if (isOver) this.#playOn(frame.tick, replay.speed, "scrub");
    return frame;
  }

  /**
   * The viewer's situation, with what the picture shows in place of the live game's state.
   * @param {Situation} live
   * @returns {Situation}
   */
  situation(live) {
    const replay = this.#replay;
    if (!replay || (replay.source === "highlight" && !replay.frame)) return live;
    return { ...live, show: replay.frame?.situation.show ?? "connecting" };
  }

  /** @param {Frame} live */
  show({ tick, tickRate, area, situation }) {
    const shown = this.#replay ? (this.#replay.frame?.tick ?? this.#replay.from) : tick;
    const slider = this.#slider;
    const canStart = situation.seat !== "seated" && situation.rewind >= 1000 && hasServer(situation);
    find("rewind").inert = !canStart && !this.#replay;
    if (!this.#isDragging && !this.#settling) {
      slider.min = String(-Math.floor(situation.rewind / 1000));
      slider.valueAsNumber = Math.round((shown - tick) / tickRate);
    }
    const time = clock(-slider.valueAsNumber * 1000);
    const isLive = situation.seat !== "unavailable" && situation.delay === 0;
    const present = say(isLive ? "backToLive" : "backToPresent");
    slider.ariaValueText = slider.valueAsNumber < 0 ? say("behind", { time }) : present;
    write(find("live"), present);
    write(find("behind"), slider.valueAsNumber < 0 ? `−${time}` : "");
    find("slow").ariaPressed = String((this.#replay?.speed ?? 1) < 1);
    find("live").ariaPressed = String(!this.#replay);
    find("moment", HTMLAnchorElement).href = publicLink({ area, t: String(Math.floor(shown / tickRate)) });
  }
}
