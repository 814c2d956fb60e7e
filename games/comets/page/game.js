/** @type {import("./types.js").MakeSkin} */
export default () => ({
  title: "Comets",
  width: 620,
  height: 560,
  cheers: ["Call a comet"],
  draw(pen, { view }) {
    pen.clearRect(0, 0, 620, 560);
    pen.font = "22px monospace";
    for (const [column, row, text, color] of view) {
      pen.fillStyle = color == 220 ? "gold" : text == "@" ? "tomato" : "skyblue";
      pen.fillText(text, 8 * column, 25 * row + 25);
    }
  },
});
