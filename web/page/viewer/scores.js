// The scoreboard.

import { find, make, resize, write } from "./dom.js";
import { figure } from "./texts.js";

/** @import { Score } from "../types.js" */

const MAX_SCORES = 8;

/**
 * Shows the top scores, and the viewer's own score at any rank.
 * @param {Score[]} scores
 */
export function showScores(scores) {
  const all = scores.toSorted((a, b) => b.points - a.points);
  const shown = all.filter((score, place) => place < MAX_SCORES || score.own);
  find("board").hidden = shown.length === 0;
  const rows = resize(find("scores"), shown.length, () => make("li", "", make("i"), make("bdi"), make("b")));
  rows.forEach((row, at) => {
    const { name, points, color, own } = shown[at];
    row.style.setProperty("--color", color);
    row.classList.toggle("own", own);
    write(row.children[0], String(all.indexOf(shown[at]) + 1));
    write(row.children[1], name);
    write(row.children[2], figure(points));
  });
}
