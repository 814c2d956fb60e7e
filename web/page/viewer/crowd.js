// The audience's controls: votes, cheers and the pointer.

import { announce, attempt, find, make, notify, resize, write } from "./dom.js";
import { recall, remember } from "./memory.js";
import { isCutOff } from "./status.js";
import { clock, figure, gameText, say, sayIfAny } from "./texts.js";

/** @import { Client, Frame, Poll, Skin } from "../types.js" */
/**
 * @typedef {object} Vote
 * @property {string} area
 * @property {string} poll
 * @property {number} choice
 * @property {number} tick When it was cast. An event that has started anew may use the poll's id again.
 * @property {"sent" | "counted" | "closed"} state
 */

export class Crowd {
  #client;
  #skin;
  #offset;
  /**
   * The polls on the screen.
   * @type {Poll[]}
   */
  #polls = [];
  /**
   * The viewer's votes in the polls that are open.
   * @type {Vote[]}
   */
  #votes = recall("sessionStorage", "votes") ?? [];
  /** @type {Frame | null} */
  #live = null;
  /**
   * Where the viewer points, while a mouse or a finger is over the picture.
   * @type {[number, number] | null}
   */
  #pointer = null;

  /**
   * @param {Client} client
   * @param {Skin} skin
   * @param {number} offset How long the frames that are shown have been held back, in milliseconds.
   */
  constructor(client, skin, offset) {
    this.#client = client;
    this.#skin = skin;
    this.#offset = offset;
    resize(find("cheers"), skin.cheers?.length ?? 0, (kind) => {
      const button = make(
        "button",
        "cheer",
        make("span", "", gameText(skin.cheers?.[kind] ?? "")),
        make("b"),
      );
      button.onclick = () => attempt(() => client.cheer(kind));
      return button;
    });
    if (!skin.pointing) return;
    const picture = find("picture");
    document.body.dataset.pointing = "";
    picture.onpointermove = picture.onpointerdown = ({ offsetX, offsetY }) => {
      this.#pointer = [offsetX / picture.clientWidth, offsetY / picture.clientHeight];
    };
    picture.onpointerleave = () => (this.#pointer = null);
  }

  /**
   * Handles C as a cheer, and a digit as a vote. Returns whether the key is one of those.
   * @param {string} key
   */
  press(key) {
    const choice = key.length === 1 ? "123456789".indexOf(key) : -1;
    const isOffered = this.#live?.polls.some((poll) => choice >= 0 && choice < poll.votes.length);
    const isCheer = key.toLowerCase() === "c" && this.#skin.cheers?.length;
    if (!isCheer && !isOffered) return false;
    if (this.#live && !this.#live.situation.mayVote) notify(say("voteForbidden"));
    else if (isCheer) attempt(() => this.#client.cheer(0));
    else this.#vote(0, choice);
    return true;
  }

  /** @param {string} poll */
  #voteIn(poll) {
    return this.#votes.find((vote) => vote.poll === poll);
  }

  /**
   * @param {number} index
   * @param {number} choice
   */
  #vote(index, choice) {
    const [poll, live] = [this.#polls[index], this.#live];
    if (!live || !poll || choice >= poll.votes.length || (!poll.revocable && this.#voteIn(poll.id))) return;
    attempt(() => {
      this.#client.vote(poll.id, choice);
      const others = this.#votes.filter((vote) => vote.poll !== poll.id);
      this.#keep([...others, { area: live.area, poll: poll.id, choice, tick: live.tick, state: "sent" }]);
      if (live.situation.delay > 0 || isCutOff(live.situation)) notify(say("voteSent"));
    });
  }

  /** @param {Vote[]} votes */
  #keep(votes) {
    remember("sessionStorage", "votes", (this.#votes = votes));
  }

  /** @param {Frame} live */
  follow(live) {
    const { events, polls, area, tick, tickRate, situation } = live;
    if (this.#pointer && situation.seat !== "unavailable") this.#client.point(...this.#pointer);
    const isOpen = (/** @type {Vote} */ vote) =>
      vote.area === area && polls.some(({ id }) => id === vote.poll);
    if (!this.#live) {
      // After a reload the picture may be further back than it was, by the delay and a few seconds.
      const newest = tick + (situation.delay / 1000 + 5) * tickRate;
      this.#keep(this.#votes.filter((vote) => isOpen(vote) && vote.tick <= newest));
      // The receipts say which choices count, and the client learns its side again.
      for (const { poll, choice } of this.#votes) attempt(() => this.#client.vote(poll, choice));
    }
    this.#live = live;
    if (events.some(({ type }) => type === "revoked")) this.#keep([]);
    for (const event of events) {
      if (event.type === "voted") this.#takeReceipt(event.poll, event.choice, event.outcome);
    }
    const isNeeded = (/** @type {Vote} */ vote) =>
      isOpen(vote) || (vote.area === area && this.#polls.some(({ id }) => id === vote.poll));
    if (!this.#votes.every(isNeeded)) this.#keep(this.#votes.filter(isNeeded));
  }

  /**
   * @param {string} poll
   * @param {number} choice
   * @param {string} outcome
   */
  #takeReceipt(poll, choice, outcome) {
    const state = outcome === "Counted" ? "counted" : outcome === "Closed" ? "closed" : null;
    if (state === "counted") announce(say("voteCounted"));
    else notify(sayIfAny(`vote${outcome}`) || say("voteLost"));
    this.#keep(
      this.#votes.flatMap((vote) => (vote.poll !== poll ? vote : state ? { ...vote, choice, state } : [])),
    );
  }

  /** @param {Frame} frame */
  show(frame) {
    write(find("audience"), say("audience", { count: figure(frame.audience) }));
    [...find("cheers").children].forEach((button, kind) => {
      write(button.children[1], figure(frame.cheers[kind]));
      button.toggleAttribute("disabled", !frame.situation.mayVote);
    });
    const known = this.#polls;
    this.#polls = frame.polls.filter(
      ({ id, closesIn }) => (closesIn ?? Infinity) > this.#offset && this.#voteIn(id)?.state !== "closed",
    );
    const isTooLate = frame.polls.length > 0 && this.#polls.length === 0;
    find("polls").dataset.empty =
      isTooLate && frame.situation.seat !== "unavailable" ? say("pollsTooLate") : "";
    const panels = resize(find("polls"), this.#polls.length, () =>
      make("section", "panel", make("h2", "", make("span"), make("time")), make("div", "choices")),
    );
    panels.forEach((panel, index) => {
      const question = this.#showPoll(frame, panel, index);
      if (known.every(({ id }) => id !== this.#polls[index].id)) announce(question);
    });
  }

  /**
   * Returns the poll's question.
   * @param {Frame} frame
   * @param {HTMLElement} panel
   * @param {number} index
   */
  #showPoll(frame, panel, index) {
    const poll = this.#polls[index];
    const [ballot, own] = [this.#skin.ballot?.(frame, poll), this.#voteIn(poll.id)];
    const total = poll.votes.reduce((sum, count) => sum + count, 0);
    const [[heading, time], question] = [
      panel.children[0].children,
      ballot ? gameText(ballot.question) : say("vote"),
    ];
    write(heading, question);
    write(time, poll.closesIn === null ? "" : clock(poll.closesIn - this.#offset));
    const buttons = resize(panel.children[1], poll.votes.length, (choice) => {
      const button = make("button", "choice", make("span"), make("b"));
      button.onclick = () => this.#vote(index, choice);
      return button;
    });
    buttons.forEach((button, choice) => {
      write(
        button.children[0],
        gameText(ballot?.choices[choice] ?? say("choice", { number: figure(choice + 1) })),
      );
      write(button.children[1], poll.sealed ? "" : figure(poll.votes[choice]));
      button.style.setProperty("--share", `${Math.round((100 * poll.votes[choice]) / (total || 1))}%`);
      button.toggleAttribute("disabled", !frame.situation.mayVote);
      button.ariaPressed = own?.choice !== choice ? "false" : own.state === "counted" ? "true" : "mixed";
    });
    return question;
  }
}
