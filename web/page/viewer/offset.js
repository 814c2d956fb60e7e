// Holds frames back, so that a view matches the delay of a video.

/** @template Frame */
export class Offset {
  #milliseconds;
  /** @type {{ dueAt: number, frame: Frame }[]} */
  #waiting = [];

  /** @param {number} milliseconds */
  constructor(milliseconds) {
    this.#milliseconds = milliseconds;
  }

  /**
   * Takes the newest frame, and returns those that are due, oldest first.
   * @param {Frame} frame
   * @param {number} now
   */
  pass(frame, now) {
    this.#waiting.push({ dueAt: now + this.#milliseconds, frame });
    const early = this.#waiting.findIndex(({ dueAt }) => dueAt > now);
    return this.#waiting.splice(0, early < 0 ? Infinity : early).map((it) => it.frame);
  }

  /**
   * The milliseconds until the next frame is due.
   * @param {number} now
   */
  wait(now) {
    return (this.#waiting[0]?.dueAt ?? now) - now;
  }
}
