// DOM helpers. None of them parses markup, so text from the network cannot inject any.

import { HushnetError } from "../hushnet.js";
import { say } from "./texts.js";

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [kind]
 * @returns {T}
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof (kind ?? HTMLElement)))
    throw new Error(`the page has no #${id} of the right kind`);
  return /** @type {T} */ (element);
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className = "", ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/**
 * @param {Element} element
 * @param {string} text
 */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Adds or removes children until a list has `count` of them. Existing children are reused.
 * @param {Element} list
 * @param {number} count
 * @param {(index: number) => HTMLElement} another
 */
export function resize(list, count, another) {
  while (list.children.length > count) list.lastElementChild?.remove();
  while (list.children.length < count) list.append(another(list.children.length));
  return /** @type {HTMLElement[]} */ ([...list.children]);
}

/**
 * Sizes a canvas to its device pixels, up to twice its CSS size, and returns its scaled 2D context.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width The canvas's width in drawing units.
 */
export function penOf(canvas, width) {
  const sharpness = Math.min(devicePixelRatio, 2);
  const [across, down] = [canvas.clientWidth, canvas.clientHeight].map((size) =>
    Math.round(size * sharpness),
  );
  if (canvas.width !== across || canvas.height !== down)
    Object.assign(canvas, { width: across, height: down });
  const pen = canvas.getContext("2d");
  if (!pen) throw new Error("this browser cannot draw");
  pen.setTransform(across / width, 0, 0, across / width, 0, 0);
  pen.imageSmoothingEnabled = false;
  return pen;
}

let noticeTimer = 0;

/**
 * Shows a notice beside the game for a few seconds.
 * @param {string} text
 */
export function notify(text) {
  const notice = find("notice");
  write(notice, text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => write(notice, ""), 5000);
}

/** How many announcements stay on the page. Screen readers read out each one as it is added. */
const ANNOUNCEMENTS = 3;

/**
 * Tells screen readers of something that others can see.
 * @param {string} text
 */
export function announce(text) {
  const announcer = find("announcer");
  announcer.append(make("span", "", `${text} `));
  if (announcer.children.length > ANNOUNCEMENTS) announcer.firstElementChild?.remove();
}

/**
 * Runs an action that the viewer has asked for, and shows any error as a notice.
 * @param {() => void} action
 */
export function attempt(action) {
  try {
    action();
  } catch (error) {
    console.warn(error);
    notify(say(error instanceof HushnetError && error.kind === "TooMany" ? "tooFast" : "actionFailed"));
  }
}
