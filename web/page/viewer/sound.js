// The Sound button, and the audio context, which a browser allows only after a user gesture.

import { find } from "./dom.js";
import { recall, remember } from "./memory.js";

export class Sound {
  /** @type {AudioContext | null} */
  #context = null;
  #isOn;

  /** @param {boolean} isForBroadcast A broadcaster's browser source needs no gesture, and has no button. */
  constructor(isForBroadcast) {
    const toggle = find("sound");
    this.#isOn = isForBroadcast || recall("localStorage", "muted") !== true;
    toggle.ariaPressed = String(this.#isOn);
    toggle.onclick = () => {
      toggle.ariaPressed = String((this.#isOn = !this.#isOn));
      remember("localStorage", "muted", !this.#isOn);
    };
    // A machine with no sound device refuses, and the page then stays silent.
    const start = () => (this.#context ??= new AudioContext()).resume().catch(() => {});
    for (const gesture of ["keydown", "click"]) addEventListener(gesture, start);
    if (isForBroadcast) start();
  }

  /** The context, while sounds may be played. */
  get audio() {
    return this.#isOn && this.#context?.state === "running" ? this.#context : null;
  }

  /** Plays a short tone. */
  chime() {
    const { audio } = this;
    if (!audio) return;
    const oscillator = new OscillatorNode(audio, { frequency: 880 });
    oscillator.connect(new GainNode(audio, { gain: 0.15 })).connect(audio.destination);
    oscillator.start();
    oscillator.stop(audio.currentTime + 0.3);
  }
}
