// Draws what surrounds the pitch: the stands, the scoreboard and announcements.

import { COLORS, FIELD, HEIGHT, WIDTH, disc } from "./pitch.js";

/** @import { Frame } from "./types.js" */
/** @import { Picture } from "./pitch.js" */

const FANS_PER_ROW = 80;
/** How long a team's fans jump after a cheer, in milliseconds. */
const JUMPING = 900;

/** Each team's last total of cheers, and when it last rose. */
const cheering = COLORS.map(() => ({ total: 0, at: -Infinity }));

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {[x: number, y: number, maxWidth: number]} place
 * @param {{ size: number, color: string, align?: CanvasTextAlign }} style
 */
function write(pen, text, place, { size, color, align = "center" }) {
  Object.assign(pen, { font: `700 ${size}px system-ui, sans-serif`, fillStyle: color, textAlign: align });
  pen.fillText(text, ...place);
}

/**
 * The fans wear the teams' colors in proportion to the votes, and jump when their side cheers.
 * @param {CanvasRenderingContext2D} pen
 * @param {Frame<Picture>} frame
 * @param {number} now
 * @param {number} animated The time that the fans' jumps follow.
 */
export function drawStands(pen, { polls, sideCheers }, now, animated) {
  const [home = 0, away = 0] = polls.find((poll) => poll.picksSide)?.votes ?? [];
  const homeShare = (home + 1) / (home + away + 2);
  cheering.forEach((team, side) => {
    const total = sideCheers[side]?.[0] ?? 0;
    if (total > team.total) Object.assign(team, { total, at: now });
  });
  pen.fillStyle = "#0d1220";
  pen.fillRect(0, 0, WIDTH, FIELD.top);
  pen.fillRect(0, FIELD.bottom, WIDTH, HEIGHT - FIELD.bottom);
  [FIELD.top - 22, FIELD.top - 9, FIELD.bottom + 14, FIELD.bottom + 28].forEach((y, row) => {
    for (let fan = 0; fan < FANS_PER_ROW; fan += 1) {
      const across = (fan + 0.25 + (row % 2) / 2) / FANS_PER_ROW;
      const side = across < homeShare ? 0 : 1;
      const height = now - cheering[side].at < JUMPING ? 5 : 0.8;
      const jump = height * Math.abs(Math.sin(animated / 160 + fan * 1.7 + row));
      const shade = ["ff", "b0", "d8", "88"][(fan * fan + row * 3 + (fan >> 2)) % 4];
      disc(pen, [across * WIDTH, y - jump, 4.2], COLORS[side] + shade);
    }
  });
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Picture} view
 */
export function drawScoreboard(pen, { teams, score, phase, round, rounds, secondsLeft }) {
  const middle = WIDTH / 2;
  const clock = `${Math.floor(secondsLeft / 60)}:${String(secondsLeft % 60).padStart(2, "0")}`;
  const label = { round: `Round ${round} of ${rounds}`, break: "Break: the audience's turn", over: "" }[
    phase
  ];
  write(pen, `${score[0]} : ${score[1]}`, [middle, 38, 120], { size: 32, color: "#fff" });
  write(pen, teams[0], [middle - 72, 36, 200], { size: 22, color: COLORS[0], align: "right" });
  write(pen, teams[1], [middle + 72, 36, 200], { size: 22, color: COLORS[1], align: "left" });
  write(pen, label, [16, 34, 190], { size: 15, color: "#a9b4d0", align: "left" });
  if (phase !== "over") write(pen, clock, [WIDTH - 16, 36, 120], { size: 24, color: "#fff", align: "right" });
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} headline
 * @param {string} detail
 * @param {string} color
 */
export function drawBanner(pen, headline, detail, color) {
  pen.fillStyle = "#0d1220c8";
  pen.fillRect(0, FIELD.top + 26, WIDTH, 92);
  write(pen, headline, [WIDTH / 2, FIELD.top + 76, WIDTH - 40], { size: 44, color });
  write(pen, detail, [WIDTH / 2, FIELD.top + 104, WIDTH - 40], { size: 18, color: "#fff" });
}

/**
 * Writes one line over the lower stand, where it hides nothing of the match.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 */
export function drawNews(pen, text) {
  pen.fillStyle = "#0d1220";
  pen.fillRect(0, FIELD.bottom, WIDTH, HEIGHT - FIELD.bottom);
  write(pen, text, [WIDTH / 2, HEIGHT - 11, WIDTH - 20], { size: 28, color: "#ffd45e" });
}
