// Takes each frame from the client, and hands it to the picture and the panels.

import makeSkin from "../game.js";
import { Controls } from "./controls.js";
import { Crowd } from "./crowd.js";
import { attempt, find, notify, penOf, write } from "./dom.js";
import { showInvite } from "./invite.js";
import { offerName } from "./name.js";
import { Offset } from "./offset.js";
import { keepOption } from "./options.js";
import { Overlay } from "./overlay.js";
import { Rewind } from "./rewind.js";
import { showScores } from "./scores.js";
import { Seat } from "./seat.js";
import { Sound } from "./sound.js";
import { showSituation } from "./status.js";
import { gameText, say } from "./texts.js";
import { finishUpgrade } from "./upgrade.js";

/** @import { Layout } from "./options.js" */
/** @import { Client, Frame, Situation, Skin } from "../types.js" */
/**
 * @typedef {object} Moment
 * @property {Frame | null} picture What to draw. It is null while a replay loads.
 * @property {Frame} live
 * @property {Situation} situation
 */

/** The longest time between updates of the panels, in milliseconds. */
const PANELS = 100;

export class Loop {
  #client;
  #layout;
  /** @type {Skin<any>} */
  #skin;
  #canvas = find("picture", HTMLCanvasElement);
  #areas = find("area", HTMLSelectElement);
  #sound;
  #crowd;
  #overlay;
  #rewind;
  /** @type {Offset<Moment>} */
  #offset;
  /** Only the full view lets a viewer play. */
  seat;
  #controls;
  /** @type {Frame | null} */
  #live = null;
  /**
   * The newest moment that has passed the offset.
   * @type {Moment & { picture: Frame } | null}
   */
  #shown = null;
  #shownAt = -Infinity;

  /**
   * @param {Client} client
   * @param {Layout} layout
   */
  constructor(client, layout) {
    const [skin, plays] = [makeSkin(client), layout.view === "full"];
    this.#client = client;
    this.#layout = layout;
    this.#skin = skin;
    this.#sound = new Sound(layout.view === "game");
    this.#crowd = new Crowd(client, skin, layout.offset);
    this.#overlay = new Overlay(client);
    this.#rewind = plays || layout.view === "game" ? new Rewind(client, skin, layout.moment) : null;
    this.#offset = new Offset(layout.offset);
    if (plays) offerName(client);
    this.seat = plays ? new Seat(client, skin, () => this.#tellTurn()) : null;
    this.#controls = new Controls(skin.buttons, (key) => {
      if (this.#crowd.press(key) || !plays) return false;
      if (client.situation.seat === "seated") attempt(() => client.press(key));
      return true;
    });
    const title = (document.title = gameText(skin.title));
    document.addEventListener("visibilitychange", () => (document.title = title));
    write(find("title"), title);
    write(find("goal"), gameText(skin.goal ?? ""));
    write(find("keys"), gameText(skin.controls ?? client.controls));
    document.body.style.setProperty("--aspect", String(skin.width / skin.height));
    this.#canvas.onclick = ({ offsetX, offsetY }) => {
      const scale = skin.width / this.#canvas.clientWidth;
      if (plays) attempt(() => skin.point?.(offsetX * scale, offsetY * scale));
    };
    this.#areas.onchange = () => attempt(() => client.goTo(this.#areas.value));
  }

  #tellTurn() {
    notify(say("yourTurn"));
    this.#sound.chime();
    if (document.hidden) document.title = say("yourTurn");
  }

  /** @param {number} now */
  step(now) {
    const client = this.#client;
    const live = client.frame(this.seat?.intent(this.#controls.take()));
    if (!live) return showSituation(client.situation);
    this.#follow(live, now);
    // A skin may rely on the first frame, so that is drawn even if a replay takes its place.
    if (!this.#live && this.#layout.moment !== null) this.#draw(live);
    const previous = this.#live?.situation;
    this.#live = live;
    const picture = this.#rewind ? this.#rewind.choose(live) : live;
    const situation = this.#rewind?.situation(live.situation) ?? live.situation;
    for (const due of this.#offset.pass({ picture, live, situation }, now)) {
      if (due.picture) this.#draw(due.picture);
      this.#shown = { ...due, picture: due.picture ?? this.#shown?.picture ?? due.live };
    }
    // Expose the client and the frames for debugging in the browser's console.
    Object.assign(globalThis, { hushnet: { client, frame: live, picture: this.#shown?.picture } });
    const isNews = previous?.seat !== live.situation.seat || previous?.show !== live.situation.show;
    if (isNews || now >= this.#shownAt + PANELS) this.#showPanels(live, now);
  }

  /**
   * Reacts to what has just happened, however far back the picture is.
   * @param {Frame} live
   * @param {number} now
   */
  #follow(live, now) {
    if (!this.#live) {
      finishUpgrade();
      document.body.dataset.picture = "";
      if (this.#layout.hasCode) showInvite(this.#client, live.area);
      this.#areas.append(...(this.#skin.areas?.(live) ?? []).map((area) => new Option(area)));
      this.#areas.hidden = this.#areas.length === 0;
    } else if (live.area !== this.#live.area) keepOption("area", live.area);
    const hasStayed = live.events.some(({ type }) => type === "moveFailed");
    if (hasStayed || live.area !== this.#live?.area) this.#areas.value = live.area;
    if (hasStayed) notify(say("moveFailed"));
    if (live.events.some(({ type }) => type === "revoked")) notify(say("revoked"));
    this.seat?.follow(live, now);
    this.#crowd.follow(live);
    this.#overlay.follow(live);
  }

  /** @param {Frame} frame */
  #draw(frame) {
    if (this.#layout.view === "crowd" || this.#layout.view === "remote") return;
    this.#skin.draw(penOf(this.#canvas, this.#skin.width), frame, document.hidden ? null : this.#sound.audio);
  }

  /**
   * @param {Frame} live
   * @param {number} now
   */
  #showPanels(live, now) {
    this.#shownAt = now;
    if (!this.#shown)
      return showSituation({
        ...live.situation,
        show: "heldBack",
        delay: this.#layout.offset,
        resumesIn: this.#offset.wait(now),
      });
    showSituation(this.#shown.situation, this.seat?.extras);
    this.#crowd.show(this.#shown.live);
    this.#rewind?.show(live);
    this.#overlay.show(live);
    showScores(this.#skin.scores?.(this.#shown.picture) ?? []);
  }
}
