// Runs at the start of every document in Chromium. What it adds to `uncaught` fails the test.

globalThis.uncaught = [];
addEventListener("error", ({ error, message }) => uncaught.push(error?.stack ?? message));
addEventListener("unhandledrejection", ({ reason }) => uncaught.push(String(reason)));

/** Each set of words that the badge, the curtain and the panel have shown. */
globalThis.said = new Set();
{
  const text = (id) => document.getElementById(id)?.textContent ?? "";
  const isShown = (id) => document.getElementById(id)?.checkVisibility() ?? false;
  let [tick, movedAt] = [null, 0];
  const look = (now) => {
    const curtain = isShown("curtain") ? `${text("headline")} ${text("detail")}`.trim() : "";
    said.add([text("state"), curtain, text("standing")].join(" | "));
    if (tick !== globalThis.hushnet?.picture?.tick) [tick, movedAt] = [globalThis.hushnet?.picture?.tick, now];
    if (now - movedAt >= 2000 && tick !== undefined && isShown("picture") && !curtain && !uncaught.length)
      uncaught.push(`the picture has stood still for 2 s under "${text("state")}"`);
  };

  const request = requestAnimationFrame;
  globalThis.requestAnimationFrame = (callback) => {
    const draw = (now) => (callback(now), look(now));
    return FRAME_PAUSE ? setTimeout(() => request(draw), FRAME_PAUSE) : request(draw);
  };
  setInterval(() => !globalThis.hushnet || document.body.dataset.state === "refused" ? look(0) : 0, 50);
}
