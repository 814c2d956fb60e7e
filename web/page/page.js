// The stock page: joins the event, and runs the loop.

import { Controls } from "./controls.js";
import { Crowd } from "./crowd.js";
import { attempt, find, notify, penOf, write } from "./dom.js";
import makeSkin from "./game.js";
import { HushnetError, join } from "./hushnet.js";
import { Overlay } from "./overlay.js";
import { Seat, hasSeat } from "./seat.js";
import { earlierWish, finishUpgrade, reloadSoon } from "./upgrade.js";

/** @import { SeatWish } from "./seat.js" */
/** @import { Client, Frame, Skin, Status, Transport } from "./types.js" */

/** The time between updates of the panels, in milliseconds. */
const PANELS = 100;
/** The time between attempts to load, in milliseconds. */
const RETRY = 2000;
/** The same for an area that the backend may not have created yet. */
const RETRY_AREA = 10_000;
/** @type {Transport[]} */
const TRANSPORTS = ["webtransport", "websocket", "segments"];
/** @type {Partial<Record<Status, string>>} */
const HEADLINES = { reconnecting: "Reconnecting…", paused: "The show is paused" };

// Options are in the URL's fragment, which never reaches a server's log or a referrer.
const params = new URLSearchParams(location.hash.slice(1));

/**
 * Shows the connection state. A headline that is not empty also covers the game.
 * @param {string} state
 * @param {string} headline
 * @param {string} detail
 */
function showState(state, headline, detail = "") {
  if (document.body.dataset.state !== state) document.body.dataset.state = state;
  write(find("state"), state);
  write(find("headline"), headline);
  write(find("detail"), detail);
  find("curtain").hidden = headline === "";
}

/**
 * @param {unknown} error
 * @param {SeatWish} [wish]
 */
function fail(error, wish) {
  if (error instanceof HushnetError && error.kind === "Incompatible" && reloadSoon(wish))
    return showState("reconnecting", "Updating…", error.message);
  if (error instanceof HushnetError && error.kind === "NoSuchArea") {
    setTimeout(() => location.reload(), RETRY_AREA);
    return showState("waiting", "Nothing is on here yet", `${error.message}. This page will try again.`);
  }
  showState("stopped", "This cannot go on", error instanceof Error ? error.message : String(error));
  find("reload").hidden = false;
}

/** @param {Frame} frame */
function showStatus({ status, startsIn }) {
  const seconds = Math.ceil((startsIn ?? 0) / 1000);
  const countdown = `Starts in ${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  const headline = status === "starting" ? countdown : HEADLINES[status];
  showState(headline ? status : "live", headline ?? "");
}

/** Returns a getter for the audio context, which a browser allows only after a user gesture. */
function offerSound() {
  /** @type {AudioContext | null} */
  let audio = null;
  const toggle = find("sound");
  toggle.onclick = () => (toggle.ariaPressed = String(toggle.ariaPressed !== "true"));
  for (const gesture of ["keydown", "click"])
    addEventListener(gesture, () => (audio ??= new AudioContext()).resume());
  return () => (toggle.ariaPressed === "true" && audio?.state === "running" ? audio : null);
}

/** @param {Client} client */
function run(client) {
  /** @type {Skin<any>} */
  const skin = makeSkin(client);
  const [seat, crowd, overlay] = [
    new Seat(client, earlierWish ?? { name: params.get("name") ?? "", wantsSeat: false }),
    new Crowd(client, skin),
    new Overlay(client),
  ];
  const controls = new Controls(skin.buttons, (key) => {
    if (crowd.press(key)) return false;
    if (hasSeat(seat.status)) attempt(() => client.press(key));
    return true;
  });
  const [canvas, audio] = [find("picture", HTMLCanvasElement), offerSound()];
  document.title = skin.title;
  write(find("title"), skin.title);
  write(find("keys"), skin.controls ?? client.controls);
  document.body.style.setProperty("--aspect", String(skin.width / skin.height));
  canvas.onclick = ({ offsetX, offsetY }) => {
    const scale = skin.width / canvas.clientWidth;
    attempt(() => skin.point?.(offsetX * scale, offsetY * scale));
  };

  let shownAt = -Infinity;
  /** @param {number} now */
  const step = (now) => {
    const frame = client.frame(seat.intent(controls.take()));
    if (!frame) return client.outage && showState("reconnecting", "Reconnecting…", client.outage);
    finishUpgrade();
    // Expose the client and the frame for debugging in the browser's console.
    Object.assign(globalThis, { hushnet: { client, frame } });
    skin.draw(penOf(canvas, skin.width), frame, audio());
    seat.reservation = skin.reservation?.(frame) ?? null;
    for (const panel of [seat, crowd, overlay]) panel.follow(frame);
    if (frame.events.some(({ type }) => type === "revoked"))
      notify("The servers have lost the last few moments. The game goes on from before them.");
    if (now - shownAt < PANELS) return;
    shownAt = now;
    showStatus(frame);
    for (const panel of [seat, crowd, overlay]) panel.show(frame);
  };
  /** @param {number} now */
  const loop = (now) => {
    try {
      step(now);
      requestAnimationFrame(loop);
    } catch (error) {
      fail(error, seat.wish());
      client.leave();
    }
  };
  requestAnimationFrame(loop);
  addEventListener("pagehide", () => client.leave());
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
}

/**
 * Puts a renewed ticket into the page's URL, where a reload finds it.
 * @param {string} ticket
 */
function keepTicket(ticket) {
  params.set("ticket", ticket);
  history.replaceState(null, "", `#${params}`);
}

async function start() {
  const [area, ticket, wanted] = ["area", "ticket", "transport"].map((name) => params.get(name) ?? undefined);
  const transport = TRANSPORTS.find((name) => name === wanted);
  try {
    const module = new URL("game.wasm", import.meta.url);
    run(await join({ module, area, ticket, transport, onTicket: keepTicket }));
  } catch (error) {
    if (!(error instanceof HushnetError) || error.kind !== "Unreachable") return fail(error);
    showState("reconnecting", "Reconnecting…", error.message);
    setTimeout(start, RETRY);
  }
}

find("reload").onclick = () => location.reload();
addEventListener("hashchange", () => location.reload());
start();
