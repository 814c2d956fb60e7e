// What the operator has set in `page.json`, and what the link asks for.

import { HushnetError } from "../hushnet.js";
import { recall, remember } from "./memory.js";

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
const query = new URLSearchParams(location.search);

/** A mistake in the link's options. */
export class LinkError extends Error {}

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

/** Keeps the link's options in this tab, for when the viewer comes back from signing in. */
export function keepOverSignIn() {
  const kept = [...params].filter(([name]) => name !== "ticket");
  remember("sessionStorage", "options", kept);
}

/** Adds the options that the link had before the viewer signed in, and those of a view that follow a `?`. */
export function gatherOptions() {
  if (query.has("ticket") && !params.has("ticket"))
    throw new LinkError("ticket in the link must follow # and not ?, which keeps it out of servers' logs");
  const more = [...query].filter(([name]) => ["view", "offset", "qr"].includes(name));
  if (params.has("ticket")) {
    more.push(...(recall("sessionStorage", "options") || []));
    remember("sessionStorage", "options", []);
  }
  for (const [name, value] of more) if (!params.has(name)) keepOption(name, value);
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
  if (given && !value) throw new LinkError(`${name} in the link must be ${values.join(" or ")}`);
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
  // Minutes may be written as in 1m30s or 1:30.
  const [, minutes = "0", rest = ""] = /^(?:(\d+)[m:] ?)?(\d+(?:[.,]\d+)?) ?s?$/.exec(given) ?? [];
  const seconds = Number(minutes) * 60 + parseFloat(rest.replace(",", "."));
  if (seconds <= most) return seconds;
  const range = most < Infinity ? ` up to ${most}` : "";
  throw new LinkError(`${name} in the link must be a number of seconds${range}, such as 7.5`);
}

/** @typedef {ReturnType<typeof readLayout>} Layout */

/** Which parts of the page the link asks for. */
export function readLayout() {
  const view = choiceOption("view", ["full", "game", "crowd", "remote"]) ?? "full";
  const offset = (secondsOption("offset", MAX_OFFSET) ?? 0) * 1000;
  if (offset > 0 && view === "full")
    throw new LinkError("offset in the link needs view=game, crowd or remote");
  const hasCode = (choiceOption("qr", ["on", "off"]) ?? (view === "crowd" ? "on" : "off")) === "on";
  return { view, offset, hasCode, moment: secondsOption("t") };
}
