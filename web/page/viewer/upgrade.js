// Reloads the page when its server runs another version of the game.

import { recall, remember } from "./memory.js";

/** A page that still does not fit after this many reloads stays as it is, and shows the error. */
const MAX_RELOADS = 6;
/** The longest wait before the first reload, in milliseconds. It doubles with each further one. */
const SPREAD = 1000;

let reloads = Number(recall("sessionStorage", "reloads"));

/** Notes that this page fits its server. */
export function finishUpgrade() {
  if (reloads > 0) remember("sessionStorage", "reloads", (reloads = 0));
}

/**
 * Schedules a reload, and returns whether it has. The wait is random, so that an audience does not
 * reload all at once.
 */
export function reloadSoon() {
  // With no storage the reloads cannot be counted, and might never end.
  if (reloads >= MAX_RELOADS || !remember("sessionStorage", "reloads", reloads + 1)) return false;
  setTimeout(() => location.reload(), Math.random() * SPREAD * 2 ** reloads);
  return true;
}
