// The static background of Sprocket Yard: the sky, the factory, the ground and the chutes.

import { INK, box, noise, sheet } from "./pixels.js";

/** @import { Pen } from "./pixels.js" */

export const [TILE, WIDTH, HEIGHT, GROUND] = [16, 448, 336, 288];
const SKY = [
  "#12102e",
  "#191540",
  "#231a50",
  "#33205e",
  "#4a2668",
  "#672d6e",
  "#8a3770",
  "#b4476c",
  "#dc6663",
];

/**
 * @param {Pen} pen
 * @param {string} color
 * @param {number} x
 * @param {number} y
 * @param {number} radius
 */
function disc(pen, color, x, y, radius) {
  for (let row = -radius; row < radius; row++) {
    const half = Math.round(Math.sqrt(radius ** 2 - (row + 0.5) ** 2));
    box(pen, color, x - half, y + row, 2 * half, 1);
  }
}

/** @param {Pen} pen */
function paintSky(pen) {
  const band = GROUND / SKY.length;
  SKY.forEach((color, index) => {
    box(pen, color, 0, index * band, WIDTH, band);
    for (let x = 0; x < WIDTH; x += 2) {
      for (const up of [1, 2, 3, 5])
        if (up < 4 || x % 4 === 0) box(pen, color, x + (up % 2), index * band - up);
    }
  });
  for (let star = 0; star < 90; star++) {
    box(
      pen,
      star % 4 ? "#8f86c9" : "#fff",
      Math.floor(noise(star, 1) * WIDTH),
      Math.floor(noise(star, 2) ** 1.5 * 170),
    );
  }
  disc(pen, "#ffffff0c", 390, 42, 26);
  disc(pen, "#fdf0cf", 390, 42, 17);
  for (const [x, y, radius] of [
    [384, 37, 4],
    [396, 47, 3],
    [386, 51, 2],
  ])
    disc(pen, "#e6d3ac", x, y, radius);
}

/**
 * @param {Pen} pen
 * @param {number} layer 0 is the farther one.
 */
function paintWorks(pen, layer) {
  const color = ["#3f2260", "#261a47"][layer];
  for (let [x, index] = [-8, 0]; x < WIDTH; index++) {
    const width = 22 + Math.floor(noise(index, layer) * 30);
    const top = GROUND - [70, 24][layer] - Math.floor(noise(index, layer + 3) * [70, 60][layer]);
    box(pen, color, x, top, width, GROUND - top);
    if (index % 3 === layer) box(pen, color, x + 5, top - 26, 6, 26);
    if (index % 3 === layer) box(pen, "#ff5d73", x + 7, top - 28, 2, 2);
    for (let y = top + 6; y < GROUND - 8; y += 9) {
      for (let across = x + 4; across < x + width - 5; across += 7) {
        if (noise(across, y) < 0.2) box(pen, ["#7d4477", "#9c6a48"][layer], across, y, 3, 4);
      }
    }
    x += width + (index % 2) * 6;
  }
}

/** @param {Pen} pen */
function paintCrane(pen) {
  const color = "#2d1d55";
  for (const x of [62, 70]) box(pen, color, x, 44, 2, GROUND - 44);
  for (let y = 44; y < GROUND; y++) box(pen, color, 63 + Math.abs((y % 14) - 7), y, 1, 1);
  for (const y of [50, 56]) box(pen, color, 28, y, 170, 2);
  for (let x = 28; x < 198; x++) box(pen, color, x, 51 + Math.abs((x % 10) - 5), 1, 1);
  box(pen, color, 28, 58, 18, 12);
  box(pen, color, 180, 58, 1, 20);
  box(pen, color, 176, 78, 9, 4);
}

/** @param {Pen} pen */
function paintGround(pen) {
  box(pen, "#100e20", 0, GROUND, WIDTH, HEIGHT - GROUND);
  box(pen, "#2c2a44", 0, GROUND, WIDTH, 14);
  box(pen, "#fff3b0", 0, GROUND, WIDTH, 1);
  box(pen, "#f2b92e", 0, GROUND + 1, WIDTH, 5);
  for (let x = -8; x < WIDTH; x += TILE) {
    for (let row = 1; row < 6; row++) box(pen, INK, x + 6 - row, GROUND + row, 8, 1);
    box(pen, "#4a4868", x + 4, GROUND + 9, 2, 2);
  }
}

export const BACKDROP = sheet(WIDTH, HEIGHT, (pen) => {
  paintSky(pen);
  paintWorks(pen, 0);
  paintCrane(pen);
  paintWorks(pen, 1);
  paintGround(pen);
});

/** Where crawlers come from, opening to the right. */
export const CHUTE = sheet(24, 22, (pen) => {
  box(pen, INK, 0, 2, 18, 20);
  box(pen, INK, 16, 0, 8, 22);
  for (const [x, y, width, height] of [
    [0, 3, 16, 18],
    [17, 1, 6, 20],
  ]) {
    box(pen, "#b5643c", x, y, width, height);
    box(pen, "#f0a56a", x, y + 2, width, 3);
    box(pen, "#74392b", x, y + height - 5, width, 5);
  }
  for (const y of [7, 12, 17]) box(pen, "#ffe0b0", 19, y, 2, 1);
});
