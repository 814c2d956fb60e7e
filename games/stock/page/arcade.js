// Sprocket Yard on a canvas. `games/arcade/src/scene.rs` describes each frame.

import { BACKDROP, CHUTE, GROUND, HEIGHT, TILE, WIDTH } from "./backdrop.js";
import { SHIRTS, box, label, noise, pick, shortName, stand } from "./pixels.js";
import { play } from "./sounds.js";
import { COGS, COIN, CRAWLERS, FANS, GIRDER, PRIZES, RUNNERS } from "./sprites.js";

/** @import { Pen } from "./pixels.js" */
/** @import { Frame, Skin } from "./types.js" */
/** @typedef {[x: number, y: number]} Place */
/**
 * @typedef {object} Runner
 * @property {string} id
 * @property {string} name
 * @property {number} shirt
 * @property {number} score
 * @property {Place} at
 * @property {number} facing
 * @property {"stand" | "run" | "jump" | "frozen"} pose
 * @property {boolean} shielded
 * @property {boolean} away
 * @property {"Wave" | "Cheer" | null} emote
 */
/**
 * @typedef {object} Yard
 * @property {number} age
 * @property {[cell: Place, isPrize: boolean][] | null} level
 * @property {[cell: Place, ticks: number][]} dents
 * @property {Runner[]} runners
 * @property {[Place, heading: number, flipped: number][]} crawlers
 * @property {[Place, kind: "coin" | "cog" | "rolling", life: number][]} loot
 * @property {[name: string, player: string][]} sounds
 * @property {string | null} wave
 * @property {string[]} choices
 * @property {number} cheersPerCoin
 */
/** @typedef {{ at: Place, born: number, color: string, words: string }} Burst */

/** If it matches, nothing blinks, and only the game itself moves. */
const REDUCED_MOTION = matchMedia("(prefers-reduced-motion: reduce)");
const CHUTE_ROW = 6;
const BURST_TICKS = 40;
/** @type {Record<string, [color: string, words: string] | undefined>} */
const BURSTS = {
  coin: ["#ffe95e", "+25"],
  kick: ["#8ee84a", "+100"],
  flip: ["#fff", "+10"],
  freeze: ["#9fe8ff", "brr!"],
};
const EMOTES = { Wave: "hi!", Cheer: "\\o/" };
/** How many fans fit in each of the stand's two rows. */
const FANS_IN_A_ROW = 45;

/**
 * Calls `draw` with a position in pixels, and again on the other side if it is near an edge.
 * @param {Place} at In tiles.
 * @param {(x: number, y: number) => void} draw
 */
function around([column, row], draw) {
  const [x, y] = [column * TILE, row * TILE];
  draw(x, y);
  if (x < 2 * TILE || x > WIDTH - 2 * TILE) draw(x < WIDTH / 2 ? x + WIDTH : x - WIDTH, y);
}

/**
 * @param {Pen} pen
 * @param {NonNullable<Yard["level"]>} level
 * @param {Yard} yard
 */
function drawLevel(pen, level, { dents }) {
  for (const [[column, row], isPrize] of level) {
    if (row * TILE >= GROUND) continue;
    const dent = dents.find(([cell]) => cell[0] === column && cell[1] === row);
    const lift = dent && dent[1] < 10 ? 5 * Math.sin((dent[1] / 10) * Math.PI) : 0;
    pen.drawImage(isPrize ? PRIZES[dent ? "empty" : "full"] : GIRDER, column * TILE, row * TILE - lift);
  }
}

/**
 * @param {Pen} pen
 * @param {Yard} yard
 */
function drawThings(pen, { loot, crawlers, age, wave }) {
  for (const [at, kind, life] of loot) {
    if (life < 90 && age % 10 < 4 && !REDUCED_MOTION.matches) continue;
    around(at, (x, y) => {
      if (kind === "coin") stand(pen, COIN, x, y - 1, 0.25 + 0.75 * Math.abs(Math.cos(age / 9)));
      else stand(pen, COGS[kind], x, y, kind === "rolling" && age % 8 < 4 ? -1 : 1);
    });
  }
  for (const [at, heading, flipped] of crawlers) {
    const wakes = flipped < 90 && (age % 12 < 6 || REDUCED_MOTION.matches);
    const looks = CRAWLERS[flipped && !wakes ? "flipped" : wave === "sprinters" ? "fast" : "upright"];
    around(at, (x, y) => stand(pen, looks[Math.floor(age / 7) % 2], x, y, heading, flipped ? -1 : 1));
  }
  stand(pen, CHUTE, CHUTE.width / 2, CHUTE_ROW * TILE);
  stand(pen, CHUTE, WIDTH - CHUTE.width / 2, CHUTE_ROW * TILE, -1);
}

/**
 * @param {Pen} pen
 * @param {Runner} runner
 * @param {Frame<Yard>} frame
 */
function drawRunner(
  pen,
  { id, name, shirt, at, facing, pose, shielded, away, emote },
  { me, view: { age } },
) {
  const poses = RUNNERS[shirt % RUNNERS.length];
  const image =
    pose === "run" ? poses.run[Math.floor(age / 5) % 2] : poses[pose === "jump" ? "jump" : "stand"];
  // Names stay readable on a phone.
  const size = pen.canvas.clientWidth < 600 ? 10 : 7;
  around(at, (x, y) => {
    pen.globalAlpha =
      away || (shielded && pose !== "frozen" && (age % 12 < 6 || REDUCED_MOTION.matches)) ? 0.5 : 1;
    stand(pen, image, x, y, facing * 1.2, 1.2);
    pen.globalAlpha = 1;
    if (pose === "frozen") {
      box(pen, "#9fe8ff99", x - 9, y - 19, 18, 19);
      box(pen, "#ffffffcc", x - 7, y - 17, 2, 8);
    }
    if (id === me)
      for (const row of [0, 1, 2]) box(pen, "#fff", x - 3 + row, y - 25 - size + row, 6 - 2 * row, 1);
    label(
      pen,
      emote ? EMOTES[emote] : shortName(name),
      id === me ? "#fff" : SHIRTS[shirt % SHIRTS.length],
      x,
      y - 19 - size / 2,
      size,
    );
  });
}

/**
 * @param {Pen} pen
 * @param {Burst} burst
 * @param {number} age
 */
function drawBurst(pen, { at: [column, row], born, color, words }, age) {
  const [x, y, ticks] = [column * TILE, row * TILE - 10, age - born];
  pen.globalAlpha = Math.min(1, 2 - (2 * ticks) / BURST_TICKS);
  for (let spark = 0; spark < 10 && !REDUCED_MOTION.matches; spark++) {
    const [angle, speed] = [noise(spark, born) * 2 * Math.PI, 0.4 + noise(born, spark) * 0.6];
    box(
      pen,
      color,
      x + Math.cos(angle) * speed * ticks,
      y + Math.sin(angle) * speed * ticks + ticks ** 2 / 90,
      2,
      2,
    );
  }
  label(pen, words, color, x, y - 22 - ticks / 3, 9);
  pen.globalAlpha = 1;
}

/**
 * Draws one fan for each watcher, until the stand is full.
 * @param {Pen} pen
 * @param {Frame<Yard>} frame
 * @param {number} excitement From 0 to 1.
 */
function drawStand(pen, { audience, view: { age } }, excitement) {
  for (let seat = 0; seat < 2 * FANS_IN_A_ROW; seat++) {
    if ((seat * 37) % (2 * FANS_IN_A_ROW) >= audience) continue;
    const [row, cheers] = [Math.floor(seat / FANS_IN_A_ROW), noise(seat, 5) < 0.05 + excitement];
    const hop = cheers && !REDUCED_MOTION.matches ? 3 * Math.abs(Math.sin(age / 8 + seat)) : 0;
    const x = (seat % FANS_IN_A_ROW) * 10 + row * 5 + 2;
    stand(pen, pick(FANS, noise(seat))[Number(cheers)], x, GROUND + 35 + row * 15 - hop, 1.2, 1.5);
  }
}

/**
 * @param {Pen} pen
 * @param {Frame<Yard>} frame
 */
function drawSigns(pen, { cheers, view: { wave, cheersPerCoin } }) {
  label(
    pen,
    wave ? `${wave.toUpperCase()} WAVE` : "CALM WAVE",
    wave ? "#ffe95e" : "#b9b2e8",
    WIDTH / 2,
    11,
    11,
  );
  box(pen, "#ffffff22", WIDTH / 2 - 34, 22, 60, 4);
  box(pen, "#ff7ad9", WIDTH / 2 - 34, 22, (60 * (cheers[0] % cheersPerCoin)) / cheersPerCoin, 4);
  stand(pen, COIN, WIDTH / 2 + 33, 28, 0.8, 0.8);
}

/** @returns {Skin<Yard>} */
export function arcade() {
  /** @type {NonNullable<Yard["level"]>} */
  let level = [];
  /** @type {Burst[]} */
  let bursts = [];
  let [excitement, cheered] = [0, Infinity];
  return {
    title: "Sprocket Yard",
    width: WIDTH,
    height: HEIGHT,
    goal: "Bump a crawler from below, then kick it.",
    controls: "← → run · space jump · H Y emote\nC cheer · 1 2 3 vote · Esc step out",
    buttons: [
      [
        ["ArrowLeft", "←"],
        ["ArrowRight", "→"],
      ],
      [
        ["h", "hi"],
        [" ", "Jump"],
      ],
    ],
    cheers: ["Cheer for coins"],
    ballot: ({ view }) => ({
      question: "Vote on the next wave",
      choices: view.choices.map((choice) => choice[0].toUpperCase() + choice.slice(1)),
    }),
    scores: ({ view, me }) =>
      view.runners.map(({ id, name, score, shirt }) => ({
        name: name || "guest",
        points: score,
        color: SHIRTS[shirt % SHIRTS.length],
        own: id === me,
      })),
    draw(pen, frame, audio) {
      const { view, me, cheers } = frame;
      level = view.level ?? level;
      excitement = Math.min(1, excitement * 0.985 + 0.2 * Math.max(0, cheers[0] - cheered));
      cheered = cheers[0];
      bursts = bursts.filter(({ born }) => view.age >= born && view.age < born + BURST_TICKS);
      for (const [name, player] of view.sounds) {
        if (audio) play(audio, name, player === me ? 1 : 0.3);
        const [burst, at] = [BURSTS[name], view.runners.find(({ id }) => id === player)?.at];
        if (burst && at) bursts.push({ at, born: view.age, color: burst[0], words: burst[1] });
      }
      pen.drawImage(BACKDROP, 0, 0);
      drawSigns(pen, frame);
      drawLevel(pen, level, view);
      drawThings(pen, view);
      for (const runner of view.runners) drawRunner(pen, runner, frame);
      for (const burst of bursts) drawBurst(pen, burst, view.age);
      drawStand(pen, frame, excitement);
    },
  };
}
