// What the operator has set in `page.json`, and what the link asks for.

import { HushnetError } from "../hushnet.js";

/**
 * @typedef {object} Settings
 * @property {string} [server] Where the event is, if the page is hosted elsewhere.
 * @property {string} [signIn] Where a viewer gets a ticket.
 * @property {string} [joinLink] What the QR code leads to.
 * @property {string} [language] The language of the texts, such as `de`.
 * @property {Record<string, string>} [texts] Replacements for the texts in `texts.json`, by key.
 * @property {Record<string, string>} [gameTexts] Replacements for the texts of `game.js`, by text.
 */

/** The longest offset, in seconds. */
const MAX_OFFSET = 120;

/** @type {Settings} */
export const settings = {};

// Options are in the URL's fragment, which never reaches a server's log or a referrer.
export const params = new URLSearchParams(location.hash.slice(1));

/**
 * @param {string | URL} url
 * @returns {Promise<any>}
 */
export async function fetchJson(url) {
  const response = await fetch(url).catch(() => null);
  if (!response?.ok) throw new HushnetError("Unreachable", `${url} cannot be loaded`);
  return response.json().catch((error) => {
    throw new HushnetError("Invalid", `${url} is not JSON in UTF-8: ${error.message}`);
  });
}

export async function loadSettings() {
  Object.assign(settings, await fetchJson("page.json"));
}

/**
 * Sets or removes an option in the page's URL, where a reload finds it.
 * @param {string} name
 * @param {string | null} value
 */
export function keepOption(name, value) {
  if (params.get(name) === value) return;
  if (value === null) params.delete(name);
  else params.set(name, value);
  history.replaceState(null, "", `#${params}`);
}

/**
 * A link to this page for somebody else. It has no ticket and no name.
 * @param {Record<string, string>} options
 */
export function publicLink(options) {
  return `${location.origin}${location.pathname}#${new URLSearchParams(options)}`;
}

/**
 * The value of an option that has one of a few. Throws if the link has any other.
 * @template {string} T
 * @param {string} name
 * @param {T[]} values
 */
export function choiceOption(name, values) {
  const given = params.get(name)?.trim().toLowerCase();
  const value = values.find((it) => it === given);
  if (given && !value)
    throw new HushnetError("Invalid", `${name} in the link must be ${values.join(" or ")}`);
  return value;
}

/**
 * The value of an option in seconds, or null if the link lacks it. Throws if it is out of range.
 * @param {string} name
 * @param {number} most
 */
export function secondsOption(name, most = Infinity) {
  const given = params.get(name)?.trim();
  if (!given) return null;
  const seconds = /^\d+([.,]\d+)? ?s?$/.test(given) ? parseFloat(given.replace(",", ".")) : NaN;
  if (seconds <= most) return seconds;
  const range = most < Infinity ? ` up to ${most}` : "";
  throw new HushnetError("Invalid", `${name} in the link must be a number of seconds${range}, such as 7.5`);
}

/** @typedef {ReturnType<typeof readLayout>} Layout */

/** Which parts of the page the link asks for. */
export function readLayout() {
  const view = choiceOption("view", ["full", "game", "crowd", "remote"]) ?? "full";
  const offset = (secondsOption("offset", MAX_OFFSET) ?? 0) * 1000;
  if (offset > 0 && view === "full")
    throw new HushnetError("Invalid", "offset in the link needs view=game, crowd or remote");
  const hasCode = (choiceOption("qr", ["on", "off"]) ?? (view === "crowd" ? "on" : "off")) === "on";
  return { view, offset, hasCode, moment: secondsOption("t") };
}
