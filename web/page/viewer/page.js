// The stock page: joins the event, runs the loop, and deals with its end.

import { HushnetError, join, noPicture } from "../hushnet.js";
import { find } from "./dom.js";
import { Loop } from "./loop.js";
import {
  choiceOption,
  gatherOptions,
  keepOption,
  keepOverSignIn,
  loadSettings,
  params,
  readLayout,
  settings,
} from "./options.js";
import { showSituation } from "./status.js";
import { loadTexts, translate } from "./texts.js";
import { reloadSoon } from "./upgrade.js";

/** @import { Client } from "../types.js" */

/** The time between attempts to load, in milliseconds. */
const RETRY = 2000;
/** The same for an area that the backend may not have created yet. */
const RETRY_AREA = 10_000;

/** @type {{ client: Client, loop: Loop } | null} */
let running = null;

/** @param {unknown} thrown */
function fail(thrown) {
  const error = thrown instanceof Error ? thrown : new Error(String(thrown));
  const kind = error instanceof HushnetError ? error.kind : "";
  const isUpdating = kind === "Incompatible" && reloadSoon();
  if (isUpdating && running?.loop.seat?.isWanted) running.loop.seat.keepOverReload();
  if (kind === "NoSuchArea") setTimeout(() => location.reload(), RETRY_AREA);
  console.warn(error);
  delete document.body.dataset.picture;
  showSituation(noPicture(isUpdating ? "connecting" : "refused", error), { isUpdating });
  const client = running?.client;
  running = null;
  // A module that has panicked has no links left, and refuses every call.
  if (kind !== "Game") client?.leave();
}

function step() {
  try {
    running?.loop.step(performance.now());
  } catch (error) {
    fail(error);
  }
}

function animate() {
  step();
  if (running) requestAnimationFrame(animate);
}

async function start() {
  try {
    const [texts, operators] = [loadTexts(), loadSettings()];
    await texts.finally(() => operators);
    translate();
    gatherOptions();
    const layout = readLayout();
    document.documentElement.dataset.view = layout.view;
    if (!document.body.dataset.seat) showSituation(noPicture("connecting"));
    const client = await join({
      server: settings.server?.replace(/\/?$/, "/"),
      module: new URL("../game.wasm", import.meta.url),
      area: params.get("area") ?? undefined,
      ticket: params.get("ticket") ?? undefined,
      transport: choiceOption("transport", ["webtransport", "websocket", "segments"]),
      onTicket: (ticket) => keepOption("ticket", ticket),
      whileHidden: step,
    });
    running = { client, loop: new Loop(client, layout) };
    requestAnimationFrame(animate);
  } catch (error) {
    if (!(error instanceof HushnetError) || error.kind !== "Unreachable") return fail(error);
    console.warn(error);
    // The host of a page that is not beside its event has no `event.json`.
    const isMisplaced = !settings.server && error.message.endsWith("event.json answers 404");
    const cause = isMisplaced ? `${error.message}: set "server" in page.json` : undefined;
    showSituation(noPicture("reconnecting"), { cause });
    setTimeout(start, RETRY);
  }
}

find("reload").onclick = () => location.reload();
find("sign-in").onclick = keepOverSignIn;
addEventListener("hashchange", () => location.reload());
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
addEventListener("pagehide", () => {
  // The host keeps the place of a link that is lost, but not of a client that says goodbye.
  if (running?.client.situation.seat === "queued") running.loop.seat?.keepOverReload();
  else running?.client.leave();
  running = null;
});
start();
