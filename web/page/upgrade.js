// Reloads the page when its server runs another version of the game, and carries the viewer's name
// and wish to play over to the new page.

/** @import { SeatWish } from "./seat.js" */
/** @typedef {{ reloads: number, wish?: SeatWish }} Upgrade */

const KEY = "hushnet-upgrade";
/** A page that still does not fit after this many reloads stays as it is, and shows the error. */
const MAX_RELOADS = 6;
/** The longest wait before the first reload, in milliseconds. It doubles with each further one. */
const SPREAD = 1000;

/** @returns {Upgrade} */
function load() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY) ?? "");
  } catch {
    return { reloads: 0 };
  }
}

let upgrade = load();

/** What the viewer was doing before the page reloaded itself, if it did. */
export const earlierWish = upgrade.wish;

/** Notes that this page fits its server. */
export function finishUpgrade() {
  if (upgrade.reloads > 0) sessionStorage.removeItem(KEY);
  upgrade = { reloads: 0 };
}

/**
 * Schedules a reload, and returns whether it has. The wait is random, so that an audience does not
 * reload all at once.
 * @param {SeatWish | undefined} wish
 */
export function reloadSoon(wish = earlierWish) {
  if (upgrade.reloads >= MAX_RELOADS) return false;
  try {
    sessionStorage.setItem(KEY, JSON.stringify({ reloads: upgrade.reloads + 1, wish }));
  } catch {
    // With no storage the reloads cannot be counted, and might never end.
    return false;
  }
  setTimeout(() => location.reload(), Math.random() * SPREAD * 2 ** upgrade.reloads);
  return true;
}
