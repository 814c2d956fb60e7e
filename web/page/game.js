// Draws a game as its terminal view does. A page's own `game.js` takes the place of this one.

/** @import { Client, Skin } from "./types.js" */
/** @typedef {[column: number, row: number, text: string, color: number][]} Strokes */

const [COLUMNS, ROWS, CELL_WIDTH, CELL_HEIGHT] = [80, 24, 10, 20];
const BACKGROUND = "#0b0e17";
const FIRST_COLORS = "000 c33 3b3 cb3 46e c4c 3bb ddd 777 f55 5f5 ff5 79f f6f 5ff fff".split(" ");

/** @param {number} index In the xterm palette. */
function colorOf(index) {
  if (index < 16) return `#${FIRST_COLORS[index]}`;
  const cube = [36, 6, 1]
    .map((unit) => Math.floor((index - 16) / unit) % 6)
    .map((step) => step && 55 + 40 * step);
  return `rgb(${index < 232 ? cube : Array(3).fill(8 + 10 * (index - 232))})`;
}

/**
 * @param {Client} client
 * @returns {Skin<Strokes>}
 */
export default function makeSkin(client) {
  return {
    title: client.game.split("/")[0],
    width: COLUMNS * CELL_WIDTH,
    height: ROWS * CELL_HEIGHT,
    draw(pen, { view }) {
      pen.fillStyle = BACKGROUND;
      pen.fillRect(0, 0, this.width, this.height);
      Object.assign(pen, { font: "16px ui-monospace, monospace", textBaseline: "middle" });
      for (const [column, row, text, color] of view) {
        const letters = [...text].slice(0, COLUMNS - column);
        pen.fillStyle = BACKGROUND;
        pen.fillRect(column * CELL_WIDTH, row * CELL_HEIGHT, letters.length * CELL_WIDTH, CELL_HEIGHT);
        pen.fillStyle = colorOf(color);
        letters.forEach((letter, at) =>
          pen.fillText(letter, (column + at) * CELL_WIDTH, (row + 0.5) * CELL_HEIGHT),
        );
      }
    },
  };
}
