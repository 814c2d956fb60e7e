// Builds pixel art from text, and has the drawing helpers that both games share.

/** @typedef {CanvasRenderingContext2D} Pen */

export const SHIRTS = [
  "#3fd8f0",
  "#ff7ad9",
  "#8ee84a",
  "#ff9052",
  "#b08cff",
  "#fff08a",
  "#4f9dff",
  "#ff5d73",
];
export const INK = "#120f24";

/**
 * @param {number} width
 * @param {number} height
 * @param {(pen: Pen) => void} paint
 */
export function sheet(width, height, paint) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  paint(/** @type {Pen} */ (canvas.getContext("2d")));
  return canvas;
}

/**
 * @param {Pen} pen
 * @param {string} color
 * @param {number} x
 * @param {number} y
 */
export function box(pen, color, x, y, width = 1, height = 1) {
  pen.fillStyle = color;
  pen.fillRect(x, y, width, height);
}

/**
 * @param {string} art Rows of one letter per pixel, with white space between the rows.
 * @param {Record<string, string>} colors By letter. Others are clear, except `k`, the outline.
 */
export function sprite(art, colors) {
  const rows = art.trim().split(/\s+/);
  return sheet(rows[0].length, rows.length, (pen) => {
    rows.forEach((row, y) =>
      [...row].forEach((letter, x) => box(pen, colors[letter] ?? (letter === "k" ? INK : "#0000"), x, y)),
    );
  });
}

/**
 * Draws a sprite with the middle of its bottom edge at a point. A negative scale mirrors it.
 * @param {Pen} pen
 * @param {HTMLCanvasElement} image
 * @param {number} x
 * @param {number} y
 */
export function stand(pen, image, x, y, across = 1, down = 1) {
  pen.save();
  pen.transform(across, 0, 0, down, x, y - (Math.abs(down) * image.height) / 2);
  pen.drawImage(image, -image.width / 2, -image.height / 2);
  pen.restore();
}

/**
 * Draws outlined text, centred on a point.
 * @param {Pen} pen
 * @param {string} text
 * @param {string} color
 * @param {number} x
 * @param {number} y
 */
export function label(pen, text, color, x, y, size = 7) {
  Object.assign(pen, {
    font: `bold ${size}px ui-monospace, monospace`,
    textAlign: "center",
    textBaseline: "middle",
  });
  Object.assign(pen, { fillStyle: color, strokeStyle: INK, lineWidth: size / 3.5, lineJoin: "round" });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

/** @param {string} name */
export function shortName(name) {
  return [...(name || "guest")].slice(0, 12).join("");
}

/**
 * Hashes two integers to a pseudo-random number from 0 up to 1.
 * @param {number} a
 * @param {number} b
 */
export function noise(a, b = 0) {
  const mixed = Math.imul(a + 1, 0x9e3779b1) ^ Math.imul(b + 7, 0x85ebca6b);
  return (Math.imul(mixed ^ (mixed >>> 15), 0x2c1b3c6d) >>> 8) / 2 ** 24;
}

/**
 * @template T
 * @param {T[]} choices
 * @param {number} share From 0 up to 1.
 */
export function pick(choices, share) {
  return choices[Math.floor(share * choices.length)];
}

/**
 * @param {string} color As `#rrggbb`.
 * @param {number} factor
 */
export function shade(color, factor) {
  return `rgb(${[1, 3, 5].map((at) => Math.min(255, parseInt(color.slice(at, at + 2), 16) * factor))})`;
}
