// The netcode overlay: ticks, rollbacks, bytes and hashes. Its sliders add latency and loss.

import { find, penOf, write } from "./dom.js";
import { figure, say } from "./texts.js";

/** @import { Client, Frame, Stats } from "../types.js" */

/** How many ticks the timeline shows. */
const SPAN = 180;
/** The window over which rates are averaged, in milliseconds. */
const WINDOW = 2000;
const TRANSPORTS = { websocket: "WebSocket", webtransport: "WebTransport", segments: "HTTP" };
const COLORS = { sealed: "#3d5a80", open: "#ffd166", made: "#ff5d73", avoided: "#5fe3a1" };

/** @param {number} bytes Bytes per second. */
function rate(bytes) {
  return bytes < 1000 ? `${figure(bytes)} B/s` : `${(bytes / 1000).toFixed(1)} kB/s`;
}

export class Overlay {
  #client;
  /**
   * Recent rollbacks. A depth of 0 marks a rollback that was avoided.
   * @type {{ tick: number, depth: number }[]}
   */
  #marks = [];
  /** @type {Stats | null} */
  #last = null;
  /** @type {{ at: number, received: number, sent: number }[]} */
  #samples = [];

  /** @param {Client} client */
  constructor(client) {
    this.#client = client;
    const [panel, toggle] = [find("overlay"), find("explain")];
    toggle.onclick = () => {
      panel.hidden = !panel.hidden;
      toggle.ariaPressed = String(!panel.hidden);
      document.body.classList.toggle("explained", !panel.hidden);
      panel.scrollIntoView({ block: "nearest" });
    };
    const [latency, loss] = [find("latency", HTMLInputElement), find("loss", HTMLInputElement)];
    latency.oninput = loss.oninput = () => {
      client.condition(latency.valueAsNumber, loss.valueAsNumber / 100);
      write(find("latency-now"), `${latency.value} ms`);
      write(find("loss-now"), `${loss.value}%`);
    };
  }

  /** @param {Frame} frame */
  follow({ tick, stats }) {
    const last = this.#last ?? stats;
    this.#marks = this.#marks.filter((mark) => mark.tick > tick - SPAN && mark.tick <= tick).slice(-SPAN);
    if (stats.rollbacks > last.rollbacks)
      this.#marks.push({ tick, depth: Math.max(1, stats.resimulatedTicks - last.resimulatedTicks) });
    else if (stats.rawRollbacks > last.rawRollbacks) this.#marks.push({ tick, depth: 0 });
    this.#last = stats;
    if (!find("overlay").hidden) this.#drawTimeline(tick, stats.finalTick);
  }

  /**
   * @param {number} now
   * @param {number} finalTick
   */
  #drawTimeline(now, finalTick) {
    const canvas = find("timeline", HTMLCanvasElement);
    const pen = penOf(canvas, SPAN);
    const height = (SPAN * canvas.height) / canvas.width;
    /** @type {(color: string, tick: number, ticks: number, top: number, share: number) => void} */
    const bar = (color, tick, ticks, top, share) => {
      pen.fillStyle = color;
      pen.fillRect(tick - now + SPAN, top * height, ticks, share * height);
    };
    pen.clearRect(0, 0, SPAN, height);
    for (let tick = now - SPAN; tick < now; tick++) {
      const rise = tick % 30 === 0 ? 0.1 : 0;
      bar(tick < finalTick ? COLORS.sealed : COLORS.open, tick, 0.7, 0.6 - rise, 0.4 + rise);
    }
    for (const { tick, depth } of this.#marks) {
      if (depth === 0) bar(COLORS.avoided, tick - 1, 0.7, 0.3, 0.16);
      else {
        bar(COLORS.made, tick - 1, 0.7, 0.04, 0.42);
        bar(COLORS.made, tick - depth, depth - 0.3, 0.04, 0.08);
      }
    }
  }

  /** @param {Frame} frame */
  show({ stats, situation }) {
    const { received, sent, transport } = this.#client.traffic;
    const at = performance.now();
    this.#samples = [...this.#samples.filter((sample) => sample.at > at - WINDOW), { at, received, sent }];
    const first = this.#samples[0];
    const seconds = (at - first.at) / 1000 || 1;
    const isSeated = situation.seat === "seated";
    const counts = { count: figure(stats.checkpointsVerified), mismatches: figure(stats.hashMismatches) };
    // A watcher sends no pings.
    find("ping").hidden = !isSeated || situation.show === "reconnecting";
    const texts = {
      made: figure(stats.rollbacks),
      avoided: figure(Math.max(0, stats.rawRollbacks - stats.rollbacks)),
      received: rate((received - first.received) / seconds),
      sent: rate((sent - first.sent) / seconds),
      hash: stats.checkpointHash?.slice(0, 8) ?? "–",
      verified: say(stats.hashMismatches > 0 ? "netcodeDiffered" : "netcodeVerified", counts),
      "round-trip": `${figure(stats.roundTrip)} ms`,
      transport: say("netcodeReceived", { transport: TRANSPORTS[transport ?? "segments"] }),
      lesson: say(isSeated ? "netcodePlaying" : "netcodeWatching"),
    };
    for (const [id, text] of Object.entries(texts)) write(find(id), text);
  }
}
