// The page's texts and numbers, in the operator's language.

import { fetchJson, settings } from "./options.js";

/** @typedef {keyof typeof import("./texts.json")} TextKey */

/** @type {Record<string, string | undefined>} */
let texts = {};
/** @type {Map<string, string>} */
let gameTexts = new Map();
let numbers = new Intl.NumberFormat("en");

/** Loads the stock texts, and labels the elements that name one. */
export async function loadTexts() {
  if (!texts.play) texts = await fetchJson(new URL("texts.json", import.meta.url));
  labelElements();
}

/** Applies the operator's replacements. */
export function translate() {
  Object.assign(texts, settings.texts);
  gameTexts = new Map(
    Object.entries(settings.gameTexts ?? {}).map(([text, own]) => [text.toLowerCase(), own]),
  );
  document.documentElement.lang = settings.language ?? "en";
  numbers = new Intl.NumberFormat(document.documentElement.lang);
  labelElements();
}

function labelElements() {
  for (const element of document.querySelectorAll("[data-text]"))
    element.textContent = sayIfAny(element.getAttribute("data-text") ?? "");
  for (const element of document.querySelectorAll("[data-label]"))
    element.setAttribute("aria-label", sayIfAny(element.getAttribute("data-label") ?? ""));
}

/**
 * @param {TextKey} key
 * @param {Record<string, string>} values What to put in place of the names in braces.
 */
export function say(key, values = {}) {
  return sayIfAny(key).replace(/\{(\w+)\}/g, (whole, name) => values[name] ?? whole);
}

/**
 * The text with this key, or an empty one if there is none.
 * @param {string} key
 */
export function sayIfAny(key) {
  return texts[key] ?? "";
}

/**
 * A text of the game's skin, or the operator's replacement for it.
 * @param {string} text
 */
export function gameText(text) {
  return gameTexts.get(text.toLowerCase()) ?? text;
}

/** @param {number} count */
export function figure(count) {
  return numbers.format(Math.round(count));
}

/**
 * Formats a time as 0:07, 12:30 or 2:59:59.
 * @param {number} milliseconds
 */
export function clock(milliseconds) {
  const all = Math.ceil(milliseconds / 1000);
  const [hours, minutes, seconds] = [Math.floor(all / 3600), Math.floor(all / 60) % 60, all % 60];
  const parts = hours > 0 ? [hours, minutes, seconds] : [minutes, seconds];
  return parts.map((part, at) => String(part).padStart(at > 0 ? 2 : 1, "0")).join(":");
}
