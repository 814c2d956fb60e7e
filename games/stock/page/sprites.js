// The sprites of Sprocket Yard. All face right.

import { SHIRTS, shade, sprite } from "./pixels.js";

const TORSO = `
  ...kkkkkk...
  ..kLLSSSSk..
  .kLSSSSSyyk.
  .kSSSSSSSSSk
  .kkffffffkk.
  .kfffwkfwk..
  ..kffffffk..
  ..kkSSSSkk..
  .kSSDSSDSSk.
  .kfkDDDDkfk.
  ..kkDDDDkk..`;
const LEGS = {
  stand: "...kDkkDk... ..kbbkkbbk.. ..kkkkkkkkk.",
  stride: "..kDDkkDDk.. .kbbk..kbbk. .kkk....kkkk",
  pass: "...kDDDDk... ...kbbbbk... ...kkkkkkk..",
  jump: ".kbDkkkDbbk. .kbbk..kkkk. ..kk........",
};
const SKINS = ["#ffd2a6", "#c98a5b", "#f2b98a", "#8d5a3b"];

/** Each shirt's poses. */
export const RUNNERS = SHIRTS.map((S, index) => {
  const colors = {
    S,
    L: "#fff",
    D: shade(S, 0.55),
    f: SKINS[index % SKINS.length],
    y: "#ffe95e",
    w: "#fff",
    b: "#e8e2d4",
  };
  /** @param {string} legs */
  const pose = (legs) => sprite(`${TORSO} ${legs}`, colors);
  return { stand: pose(LEGS.stand), run: [pose(LEGS.stride), pose(LEGS.pass)], jump: pose(LEGS.jump) };
});

const SHELL = `
  ....kkkkkk...y.
  ..kkRRLLRRkk.g.
  .kRRrRRRLRRRkg.
  .kRRRRRRRrRRkk.
  kRrRRRRRRRRkwwk
  kRRRRrRRRRRkwkk
  kRRRRRRRRrRkggk
  kDDDDDDDDDDDkk.
  .kkkkkkkkkkkk..`;
const FEET = ["..g..g..g..g... .gg.gg.gg.gg...", "...g.g..g.g.... ...gggg.gggg..."];

/** @param {string} R */
function crawler(R) {
  const colors = {
    R,
    L: "#ffe9d6",
    r: shade(R, 0.6),
    D: shade(R, 0.5),
    w: "#fff",
    g: "#b9c2d8",
    y: "#ffe95e",
  };
  return FEET.map((feet) => sprite(`${SHELL} ${feet}`, colors));
}

export const CRAWLERS = {
  upright: crawler("#f0503c"),
  fast: crawler("#c85cff"),
  flipped: crawler("#58d68d"),
};

const BRASS = { Y: "#ffd23f", L: "#fff7c2", D: "#c98a1b" };

export const COIN = sprite(
  `...kkkk... ..kLLYYk.. .kLYYYYDk. kLYYLDYYDk kLYYLDYYDk kYYYLDYYDk kYYYLDYYDk .kYYYYYDk. ..kYDDDk.. ...kkkk...`,
  BRASS,
);

const COG = `
  ....kkkk....
  .kk.kLLk.kk.
  .kLkkLYkkYk.
  ..kLLYYYYk..
  kkkLYkkYYkkk
  kLLYk..kYYDk
  kLYYk..kYDDk
  kkkYYkkYDkkk
  ..kYYYYDDk..
  .kYkkYDkkDk.
  .kk.kDDk.kk.
  ....kkkk....`;

export const COGS = {
  cog: sprite(COG, { Y: "#c9d3e8", L: "#fff", D: "#7c88a8" }),
  rolling: sprite(COG, { Y: "#ff9052", L: "#ffe95e", D: "#d6402c" }),
};

export const GIRDER = sprite(
  `LLLLLLLLLLLLLLLL
   SSSSSSSSSSSSSSSS
   SwSSSSSSwSSSSSSS
   DDDDDDDDDDDDDDDD
   SSnnnnnnnnnnnnSS
   DSSnnnnnnnnnnSSD
   nDSSnnnnnnnnSSDn
   nnDSSnnnnnnSSDnn
   nnnDSSnnnnSSDnnn
   nnnnDSSnnSSDnnnn
   nnnnnDSSSSDnnnnn
   nnnnnnDSSDnnnnnn
   LLLLLLLLLLLLLLLL
   SwSSSSSSwSSSSSSS
   DDDDDDDDDDDDDDDD
   kkkkkkkkkkkkkkkk`,
  { L: "#8fe0e0", S: "#3f9bb0", D: "#24597a", w: "#d8fbff", n: "#141a36cc" },
);

const CRATE = `
  kkkkkkkkkkkkkkkk
  kLLLLLLLLLLLLLDk
  kLkYYYYYYYYYYkDk
  kLYYYYYYqqYYYYDk
  kLYYYYYqqYYYYYDk
  kLYYYYqqqYYYYYDk
  kLYYYqqqYYYYYYDk
  kLYYqqqqqqqqYYDk
  kLYYYYYYqqqYYYDk
  kLYYYYYqqqYYYYDk
  kLYYYYYqqYYYYYDk
  kLYYYYqqYYYYYYDk
  kLYYYYqYYYYYYYDk
  kLkYYYYYYYYYYkDk
  kDDDDDDDDDDDDDDk
  kkkkkkkkkkkkkkkk`;

export const PRIZES = {
  full: sprite(CRATE, { ...BRASS, q: "#7a3b12" }),
  empty: sprite(CRATE, { Y: "#5a5470", L: "#7b7594", D: "#3b3650", q: "#4a4460" }),
};

const FAN = `
  .a......a.
  .a.hhhh.a.
  .SahhhhaS.
  .S.ffff.S.
  .SSffffSS.
  ..SSSSSS..
  ..SSSSSS..
  ..SSSSSS..
  ..SSSSSS..
  ..SSSSSS..`;
const SEATED_FAN = `
  ...hhhh...
  ...hhhh...
  ...ffff...
  ...ffff...
  ..SSSSSS..
  .SSSSSSSS.
  .SSSSSSSS.
  .SSSSSSSS.
  .SSSSSSSS.`;

/** Each kind of spectator, at rest and cheering. */
export const FANS = SHIRTS.map((shirt, index) => {
  const skin = shade(SKINS[index % SKINS.length], 0.7);
  const colors = { S: shade(shirt, 0.5), f: skin, a: skin, h: ["#3a2a3f", "#6b4630", "#1f1b33"][index % 3] };
  return [sprite(SEATED_FAN, colors), sprite(FAN.replaceAll("ahhhha", ".hhhh."), colors)];
});
