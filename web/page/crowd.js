// The audience's panels beside the game: votes, cheers and scores. Also the viewer's pointer.

import { attempt, figure, find, make, notify, resize, write } from "./dom.js";

/** @import { Client, Frame, Poll, Skin } from "./types.js" */

const MAX_SCORES = 8;
/** @type {Record<string, string | undefined>} */
const REFUSALS = {
  Closed: "That poll has closed.",
  Full: "That poll is full.",
  AddressLimit: "Too many have voted from your network.",
  Forbidden: "Your ticket does not allow voting.",
};

export class Crowd {
  #client;
  #skin;
  /** @type {Poll[]} */
  #polls = [];
  /**
   * The viewer's counted choice in each open poll of the current area, by poll id.
   * @type {Map<string, number>}
   */
  #chosen = new Map();
  #area = "";
  /**
   * Where the viewer points, while a mouse or a finger is over the picture.
   * @type {[number, number] | null}
   */
  #pointer = null;

  /**
   * @param {Client} client
   * @param {Skin} skin
   */
  constructor(client, skin) {
    this.#client = client;
    this.#skin = skin;
    resize(find("cheers"), skin.cheers?.length ?? 0, (kind) => {
      const button = make("button", "cheer", make("span", "", skin.cheers?.[kind] ?? ""), make("b"));
      button.onclick = () => attempt(() => client.cheer(kind));
      return button;
    });
    if (!skin.pointing) return;
    const picture = find("picture");
    picture.style.touchAction = "none";
    picture.onpointermove = picture.onpointerdown = ({ offsetX, offsetY }) => {
      this.#pointer = [offsetX / picture.clientWidth, offsetY / picture.clientHeight];
    };
    picture.onpointerleave = () => (this.#pointer = null);
  }

  /**
   * Handles C as a cheer, and a digit as a vote. Returns whether the key was used.
   * @param {string} key
   */
  press(key) {
    const choice = "123456789".indexOf(key);
    if (key === "c" && this.#skin.cheers?.length) attempt(() => this.#client.cheer(0));
    else if (choice >= 0 && choice < this.#polls[0]?.votes.length) this.#vote(0, choice);
    else return false;
    return true;
  }

  /**
   * @param {number} index
   * @param {number} choice
   */
  #vote(index, choice) {
    const poll = this.#polls[index];
    if (poll && (poll.revocable || !this.#chosen.has(poll.id)))
      attempt(() => this.#client.vote(poll.id, choice));
  }

  /** @param {Frame} frame */
  follow({ events, polls, area }) {
    if (this.#pointer) this.#client.point(...this.#pointer);
    for (const id of this.#chosen.keys()) {
      if (area !== this.#area || !polls.some((poll) => poll.id === id)) this.#chosen.delete(id);
    }
    [this.#polls, this.#area] = [polls, area];
    for (const event of events) {
      if (event.type === "revoked") this.#chosen.clear();
      if (event.type !== "voted") continue;
      if (event.outcome === "Counted") this.#chosen.set(event.poll, event.choice);
      else notify(REFUSALS[event.outcome] ?? "That vote was not counted.");
    }
  }

  /** @param {Frame} frame */
  show(frame) {
    write(find("audience"), `${figure(frame.audience)} watching`);
    [...find("cheers").children].forEach((button, kind) =>
      write(button.children[1], figure(frame.cheers[kind])),
    );
    const panels = resize(find("polls"), frame.polls.length, () =>
      make("section", "panel", make("h2"), make("div", "choices")),
    );
    panels.forEach((panel, index) => this.#showPoll(frame, panel, index));
    this.#showScores(frame);
  }

  /**
   * @param {Frame} frame
   * @param {HTMLElement} panel
   * @param {number} index
   */
  #showPoll(frame, panel, index) {
    const poll = frame.polls[index];
    const ballot = this.#skin.ballot?.(frame, poll);
    const total = poll.votes.reduce((sum, count) => sum + count, 0);
    write(panel.children[0], ballot?.question ?? "Vote");
    const buttons = resize(panel.children[1], poll.votes.length, (choice) => {
      const button = make("button", "choice", make("span"), make("b"));
      button.onclick = () => this.#vote(index, choice);
      return button;
    });
    buttons.forEach((button, choice) => {
      write(button.children[0], ballot?.choices[choice] ?? `Choice ${choice + 1}`);
      write(button.children[1], poll.sealed ? "" : figure(poll.votes[choice]));
      button.style.setProperty("--share", `${Math.round((100 * poll.votes[choice]) / (total || 1))}%`);
      button.ariaPressed = String(this.#chosen.get(poll.id) === choice);
    });
  }

  /**
   * Shows the top scores, and the viewer's own score at any rank.
   * @param {Frame} frame
   */
  #showScores(frame) {
    const all = (this.#skin.scores?.(frame) ?? []).sort((a, b) => b.points - a.points);
    const shown = all.filter((score, place) => place < MAX_SCORES || score.own);
    find("board").hidden = shown.length === 0;
    resize(find("scores"), shown.length, () => make("li", "", make("i"), make("bdi"), make("b"))).forEach(
      (row, at) => {
        const { name, points, color, own } = shown[at];
        row.style.setProperty("--color", color);
        row.classList.toggle("own", own);
        write(row.children[0], String(all.indexOf(shown[at]) + 1));
        write(row.children[1], name);
        write(row.children[2], figure(points));
      },
    );
  }
}
