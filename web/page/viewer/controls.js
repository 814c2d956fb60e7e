// Keyboard, gamepad and touch input. All three are reduced to key names.

import { find, make } from "./dom.js";
import { gameText } from "./texts.js";

/** @import { Skin } from "../types.js" */

/** @type {NonNullable<Skin["buttons"]>} */
const BUTTONS = [
  [
    ["ArrowLeft", "←"],
    ["ArrowUp", "↑"],
    ["ArrowDown", "↓"],
    ["ArrowRight", "→"],
  ],
  [[" ", "●"]],
];
/** The key that each button of a standard gamepad stands for. */
const PAD = { 0: " ", 1: " ", 9: "Enter", 12: "ArrowUp", 13: "ArrowDown", 14: "ArrowLeft", 15: "ArrowRight" };
const DEAD_ZONE = 0.5;

function gamepads() {
  try {
    return navigator.getGamepads().filter((pad) => pad !== null);
  } catch {
    // A page without HTTPS has no gamepads, and neither has a frame that was not allowed them.
    return [];
  }
}

function keysOfPads() {
  return gamepads().flatMap(({ buttons, axes: [across = 0, down = 0] }) => [
    ...Object.entries(PAD).flatMap(([index, key]) => (buttons[Number(index)]?.pressed ? [key] : [])),
    ...(Math.abs(across) > DEAD_ZONE ? [across < 0 ? "ArrowLeft" : "ArrowRight"] : []),
    ...(Math.abs(down) > DEAD_ZONE ? [down < 0 ? "ArrowUp" : "ArrowDown"] : []),
  ]);
}

/**
 * Whether a key press is meant for the game, rather than for the browser or the focused element.
 * @param {KeyboardEvent} event
 */
function isForGame({ key, target, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey || !(target instanceof Element) || target.matches("input, select"))
    return false;
  if (key === " " || key === "Enter") return !target.matches("button, a");
  return key.length === 1 || key.startsWith("Arrow");
}

export class Controls {
  /**
   * The held keys, by physical key code or by touch pointer id.
   * @type {Map<string | number, string>}
   */
  #held = new Map();
  /**
   * The keys pressed since the last frame, so that a short tap is not missed.
   * @type {Set<string>}
   */
  #tapped = new Set();
  #pressed;

  /**
   * @param {Skin["buttons"]} buttons
   * @param {(key: string) => boolean} pressed Returns whether the game gets the pressed key.
   */
  constructor(buttons = BUTTONS, pressed) {
    this.#pressed = pressed;
    addEventListener("keydown", (event) => {
      if (!isForGame(event)) return;
      event.preventDefault();
      if (!event.repeat) this.#hold(event.code, event.key);
      // The space bar must go to the game next, and not press a button that has the focus.
      if (this.#held.has(event.code)) find("picture").focus({ preventScroll: true });
    });
    addEventListener("keyup", ({ code }) => this.#held.delete(code));
    addEventListener("blur", () => this.#held.clear());
    addEventListener("pointerup", ({ pointerId }) => this.#held.delete(pointerId));
    addEventListener("pointercancel", ({ pointerId }) => this.#held.delete(pointerId));
    // Unfocus a control that a mouse or a finger has used, so that the keys go to the game again.
    addEventListener("click", ({ detail, target }) => {
      const control = target instanceof Element && target.closest("button, a, [type=range]");
      if (detail > 0 && control instanceof HTMLElement) control.blur();
    });
    find("pad").append(
      ...buttons.map((group) => make("div", "", ...group.map(([key, label]) => this.#button(key, label)))),
    );
  }

  /**
   * @param {string} key
   * @param {string} label
   */
  #button(key, label) {
    const button = make("button", "", gameText(label));
    button.tabIndex = -1;
    Object.assign(button.dataset, { key });
    button.onpointerdown = ({ pointerId }) => {
      // This lets a thumb slide from one button to the next.
      button.releasePointerCapture(pointerId);
      this.#hold(pointerId, key);
    };
    button.onpointerenter = ({ pointerId }) => this.#held.has(pointerId) && this.#hold(pointerId, key);
    button.oncontextmenu = (event) => event.preventDefault();
    return button;
  }

  /**
   * @param {string | number} by
   * @param {string} key
   */
  #hold(by, key) {
    if (this.#held.get(by) === key || !this.#pressed(key)) return;
    this.#held.set(by, key);
    this.#tapped.add(key);
  }

  /** Returns the keys that count as held in this frame. */
  take() {
    const keys = [...new Set([...this.#held.values(), ...this.#tapped, ...keysOfPads()])];
    this.#tapped.clear();
    return keys;
  }
}
