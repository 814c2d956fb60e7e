// Plaza on a canvas, with a map of its areas. `games/plaza/src/scene.rs` describes each frame.

import { INK, SHIRTS, box, label, noise, pick, shade, sheet, shortName, sprite, stand } from "./pixels.js";
import { RUNNERS } from "./sprites.js";

/** @import { Pen } from "./pixels.js" */
/** @import { Client, Skin } from "./types.js" */
/** @typedef {[x: number, y: number]} Place */
/**
 * @typedef {object} Town
 * @property {Place} centre
 * @property {number} side
 * @property {Place} size
 * @property {Place[]} blocks
 * @property {[Place, number][]} strollers
 * @property {[id: string, name: string, Place][]} avatars
 * @property {string | null} line
 */

const [WIDTH, HEIGHT] = [448, 336];
/** Pixels per unit of length, and units per patch of ground. */
const [SCALE, PATCH] = [7, 16];
/** The map in its corner, and when it has been tapped. Only the large one's cells fit a finger. */
const MAPS = { small: { x: WIDTH - 88, y: 8, size: 80 }, large: { x: 69, y: 6, size: 310 } };

const STROLLERS = SHIRTS.flatMap((shirt, index) => {
  const colors = {
    S: shade(shirt, 0.7),
    f: ["#ffd2a6", "#c98a5b", "#8d5a3b"][index % 3],
    h: ["#3a2a3f", "#8a5a30"][index % 2],
    s: "#0003",
  };
  const top = ".hhh. .hff. .fff. SSSSS fSSSf .SSS.";
  return [[`${top} .k.k. sksks`, `${top} .kk.. sskss`].map((art) => sprite(art, colors))];
});

/** Paving, with a lawn or a mosaic on some of it. All of it can be walked on. */
const PATCHES = [0, 1, 2, 3, 4].map((kind) =>
  sheet(PATCH * SCALE, PATCH * SCALE, (pen) => {
    const size = PATCH * SCALE;
    box(pen, "#b9a88e", 0, 0, size, size);
    for (let y = 0; y < size; y += 7) {
      for (let x = y % 2 ? -7 : 0; x < size; x += 14)
        box(pen, pick(["#d6c7ab", "#cfbfa2", "#dacdb4"], noise((x + size) % size, y)), x, y, 13, 6);
    }
    if (kind < 2) {
      box(pen, "#8c7c66", 12, 12, size - 24, size - 24);
      box(pen, "#74b061", 14, 14, size - 28, size - 28);
      for (let dot = 0; dot < 130; dot++) {
        const color = dot % (kind ? 3 : 12) ? "#5f9c52" : pick(["#fff", "#ffe95e", "#ff9ec4"], noise(dot));
        box(
          pen,
          color,
          16 + Math.floor(noise(dot, kind) * (size - 34)),
          16 + Math.floor(noise(kind + 3, dot) * (size - 34)),
          2,
          2,
        );
      }
    } else if (kind === 2) {
      for (let cell = 0; cell < 121; cell++) {
        const [across, down] = [(cell % 11) - 5, Math.floor(cell / 11) - 5];
        const color = ["#f4ead2", "#d9825b", "#f4ead2", "#6aa7b8", "#f4ead2", "#d9825b"][
          Math.abs(across) + Math.abs(down)
        ];
        if (color) box(pen, color, 53 + across * 7, 53 + down * 7, 6, 6);
      }
    }
  }),
);

/**
 * Only the areas that the viewer watches are drawn.
 * @param {Pen} pen
 * @param {Town} town
 */
function drawGround(pen, { centre, size, blocks }) {
  const [left, top] = centre.map((middle) => Math.floor(middle / PATCH));
  for (let row = top - 2; row <= top + 2; row++) {
    for (let column = left - 2; column <= left + 2; column++) {
      const [x, y] = [column * PATCH, row * PATCH];
      const isHere = blocks.some(
        (block) => block[0] === Math.floor(x / size[0]) && block[1] === Math.floor(y / size[1]),
      );
      // The overlap hides the seams.
      if (isHere)
        pen.drawImage(
          pick(PATCHES, noise(column, row)),
          x * SCALE,
          y * SCALE,
          PATCH * SCALE + 0.5,
          PATCH * SCALE + 0.5,
        );
    }
  }
  Object.assign(pen, { strokeStyle: "#c9502a", lineWidth: 2 });
  for (const [column, row] of blocks)
    pen.strokeRect(column * size[0] * SCALE, row * size[1] * SCALE, size[0] * SCALE, size[1] * SCALE);
}

/**
 * @param {Pen} pen
 * @param {Town} town
 * @param {string} area
 * @param {typeof MAPS.small} map
 */
function drawMap(pen, { side, size, blocks, centre }, area, map) {
  const cell = map.size / side;
  box(pen, `${INK}e0`, map.x - 3, map.y - 3, map.size + 5, map.size + 17);
  for (let index = 0; index < side * side; index++) {
    const [column, row] = [index % side, Math.floor(index / side)];
    const rank = blocks.findIndex((block) => block[0] === column && block[1] === row);
    box(
      pen,
      rank < 0 ? "#333b5c" : rank === 0 ? "#ffd166" : "#5fe3a1",
      map.x + column * cell,
      map.y + row * cell,
      cell - 1,
      cell - 1,
    );
  }
  box(
    pen,
    "#d6264a",
    map.x + (centre[0] / size[0]) * cell - 1.5,
    map.y + (centre[1] / size[1]) * cell - 1.5,
    3,
    3,
  );
  label(pen, `${area} · tap to go`, "#eef1fa", map.x + map.size / 2, map.y + map.size + 7);
}

/**
 * @param {Client} client
 * @returns {Skin<Town>}
 */
export function plaza(client) {
  let [side, map] = [0, MAPS.small];
  /**
   * Where each avatar last was, and the way it faced.
   * @type {Map<string, [Place, number]>}
   */
  let past = new Map();
  return {
    title: "Plaza",
    width: WIDTH,
    height: HEIGHT,
    goal: "Walk around town, and greet a stroller.",
    controls: "Arrows walk · space greets or replies\nThe map marks the areas that you watch.",
    isBusy: ({ view }) => view.line !== null,
    areas: ({ view }) =>
      Array.from({ length: view.side ** 2 }, (_, at) => `x${Math.floor(at / view.side)}y${at % view.side}`),
    point(x, y) {
      const block = [x - map.x, y - map.y].map((offset) => Math.floor((offset / map.size) * side));
      const isOnMap = block.every((index) => index >= 0 && index < side);
      if (isOnMap && map === MAPS.large) client.goTo(`x${block[0]}y${block[1]}`);
      map = isOnMap && map === MAPS.small ? MAPS.large : MAPS.small;
    },
    draw(pen, { view, me, tick, area }) {
      side = view.side;
      box(pen, "#1b2138", 0, 0, WIDTH, HEIGHT);
      pen.save();
      pen.translate(WIDTH / 2 - view.centre[0] * SCALE, HEIGHT / 2 - view.centre[1] * SCALE);
      drawGround(pen, view);
      for (const [[x, y], number] of view.strollers) {
        stand(
          pen,
          pick(STROLLERS, noise(number))[Math.floor(tick / 14 + number) % 2],
          x * SCALE,
          y * SCALE,
          1.3,
          1.3,
        );
      }
      const before = past;
      past = new Map();
      for (const [id, name, at] of view.avatars) {
        const [from, faced] = before.get(id) ?? [at, 1];
        const facing = Math.sign(at[0] - from[0]) || faced;
        const poses = pick(RUNNERS, noise(parseInt(id.slice(0, 6), 16) || 0));
        past.set(id, [at, facing]);
        stand(
          pen,
          String(from) === String(at) ? poses.stand : poses.run[Math.floor(tick / 6) % 2],
          at[0] * SCALE,
          at[1] * SCALE,
          facing * 1.2,
          1.2,
        );
        label(pen, shortName(name), id === me ? "#ffe95e" : "#fff", at[0] * SCALE, at[1] * SCALE - 23, 8);
      }
      pen.restore();
      drawMap(pen, view, area, map);
      if (view.line === null) return;
      box(pen, `${INK}e8`, 24, HEIGHT - 56, WIDTH - 48, 42);
      label(pen, `“${view.line}”`, "#fff", WIDTH / 2, HEIGHT - 41, 12);
      label(pen, "space replies", "#9aa6c4", WIDTH / 2, HEIGHT - 24, 8);
    },
  };
}
