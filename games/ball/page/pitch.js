// Draws the pitch, the wind, the players and the ball.

/** @import { Frame } from "./types.js" */
/**
 * What `src/scene.rs` returns.
 * @typedef {object} Picture
 * @property {[number, number]} size
 * @property {number} goal
 * @property {[x: number, y: number, radius: number][]} bumpers
 * @property {string[]} teams
 * @property {[number, number]} score
 * @property {"round" | "break" | "over"} phase
 * @property {number} round
 * @property {number} rounds
 * @property {number} secondsLeft
 * @property {[number, number]} ball
 * @property {{ id: string, name: string, team: number, role: string, at: [number, number] }[]} players
 * @property {[number, number]} wind
 * @property {{ question: string, choices: string[], secondsLeft: number | null, answer: number | null, winners: string[] | null } | null} quiz
 * @property {("Whistle" | { Kick: string } | { Goal: number })[]} effects
 */

export const [WIDTH, HEIGHT] = [960, 600];
export const COLORS = ["#ff5d5d", "#4db2ff"];
/** The part of the picture that shows the pitch. */
export const FIELD = { top: 84, bottom: 560 };
const [BALL_RADIUS, PLAYER_RADIUS, GOAL_DEPTH] = [0.4, 0.6, 1.4];
/** The fewest pixels for a metre. A larger arena scrolls with the ball. */
const LEAST_SCALE = 24;
const STREAKS = 36;
const TRAIL = 12;

/** @type {[number, number][]} */
const trail = [];

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {number[]} circle Its x, y and radius.
 * @param {string} color
 */
export function disc(pen, [x, y, radius], color) {
  pen.fillStyle = color;
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Picture} view
 */
function drawGrass(pen, { size: [width, height], goal, bumpers }) {
  const stripes = 2 * Math.round(width / 4);
  for (let stripe = 0; stripe < stripes; stripe += 1) {
    pen.fillStyle = stripe % 2 ? "#1f7a46" : "#23864d";
    pen.fillRect(width * (stripe / stripes - 0.5), -height / 2, width / stripes + 0.02, height);
  }
  Object.assign(pen, { strokeStyle: "#ffffffb0", lineWidth: 0.08 });
  pen.beginPath();
  pen.arc(0, 0, 2, 0, 2 * Math.PI);
  pen.moveTo(0, -height / 2);
  pen.lineTo(0, height / 2);
  pen.rect(-width / 2, -height / 2, width, height);
  [-1, 1].forEach((side, team) => {
    pen.rect((side * width) / 2, -goal / 2 - 1, -side * 2.6, goal + 2);
    pen.rect((side * width) / 2, -goal / 2, side * GOAL_DEPTH, goal);
    pen.fillStyle = `${COLORS[team]}70`;
    pen.fillRect((side * width) / 2, -goal / 2, side * GOAL_DEPTH, goal);
  });
  pen.stroke();
  for (const [x, y, radius] of bumpers) {
    disc(pen, [x, y, radius], "#ffd45e");
    disc(pen, [x, y, radius * 0.62], "#c98a1b");
  }
}

/**
 * Shows where the audience points, and the wind that this makes.
 * @param {CanvasRenderingContext2D} pen
 * @param {Frame<Picture>} frame
 * @param {number} now
 */
function drawWind(pen, { pointers: { heat, columns, rows }, view: { wind } }, now) {
  const [across, down] = [WIDTH / columns, HEIGHT / rows];
  heat.forEach((level, cell) => {
    const centre = [((cell % columns) + 0.5) * across, (Math.floor(cell / columns) + 0.5) * down];
    if (level > 0) disc(pen, [...centre, 8 + level * 1.2], `rgb(255 255 255 / ${4 + level}%)`);
  });
  if (wind[0] === 0 && wind[1] === 0) return;
  /** @type {(start: number, speed: number, length: number) => number} */
  const drift = (start, speed, length) => (((start + (speed * now) / 16) % length) + length) % length;
  Object.assign(pen, { strokeStyle: "#ffffff50", lineWidth: 1.5 });
  pen.beginPath();
  for (let streak = 0; streak < STREAKS; streak += 1) {
    const [x, y] = [drift(streak * 397, wind[0], WIDTH), drift(streak * streak * 53, wind[1], HEIGHT)];
    pen.moveTo(x, y);
    pen.lineTo(x + 7 * wind[0], y + 7 * wind[1]);
  }
  pen.stroke();
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Frame<Picture>} frame
 */
function drawDiscs(pen, { view: { ball, players }, me }) {
  const [last] = trail;
  if (last && Math.hypot(last[0] - ball[0], last[1] - ball[1]) > 2.5) trail.length = 0;
  trail.unshift(ball);
  trail.splice(TRAIL);
  trail.forEach((at, age) => disc(pen, [...at, BALL_RADIUS * (1 - age / TRAIL)], "#ffffff22"));
  for (const { id, team, role, at } of players) {
    disc(pen, [at[0] + 0.1, at[1] + 0.16, PLAYER_RADIUS], "#00000045");
    if (id === me) disc(pen, [...at, PLAYER_RADIUS + 0.2], "#ffffff70");
    disc(pen, [...at, PLAYER_RADIUS], role === "Finalist" ? "#ffd45e" : "#fff");
    disc(pen, [...at, PLAYER_RADIUS - 0.1], COLORS[team]);
    if (role === "Turn") disc(pen, [...at, 0.18], "#fff");
  }
  disc(pen, [ball[0] + 0.08, ball[1] + 0.12, BALL_RADIUS], "#00000045");
  disc(pen, [...ball, BALL_RADIUS], "#fff");
  // The patches turn with the distance, so that the ball seems to roll.
  for (let patch = 0; patch < 3; patch += 1) {
    const angle = 2 * (ball[0] + ball[1]) + (patch * 2 * Math.PI) / 3;
    disc(pen, [ball[0] + 0.22 * Math.cos(angle), ball[1] + 0.22 * Math.sin(angle), 0.1], "#1c2333");
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Frame<Picture>} frame
 * @param {number} now
 */
export function drawPitch(pen, frame, now) {
  const { size, ball, players } = frame.view;
  const room = [WIDTH, FIELD.bottom - FIELD.top];
  const needed = [size[0] + 2 * GOAL_DEPTH + 0.8, size[1] + 0.6];
  const scale = Math.max(LEAST_SCALE, Math.min(room[0] / needed[0], room[1] / needed[1]));
  const [left, top] = [WIDTH / 2, (FIELD.top + FIELD.bottom) / 2].map((centre, axis) => {
    const slack = Math.max(0, needed[axis] - room[axis] / scale) / 2;
    return centre - scale * Math.max(-slack, Math.min(slack, ball[axis]));
  });
  pen.fillStyle = "#12301f";
  pen.fillRect(0, 0, WIDTH, HEIGHT);
  pen.save();
  pen.transform(scale, 0, 0, scale, left, top);
  drawGrass(pen, frame.view);
  drawDiscs(pen, frame);
  pen.restore();
  drawWind(pen, frame, now);
  Object.assign(pen, { font: "600 14px system-ui, sans-serif", textAlign: "center", fillStyle: "#fff" });
  for (const { name, at } of players)
    pen.fillText(name, left + scale * at[0], top + scale * (at[1] - PLAYER_RADIUS) - 8, 140);
}
