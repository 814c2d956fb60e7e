// Returns what is wrong with the page's layout: a part that is out of sight, or that another one covers.
(required) => {
  const name = (it) => it.id || it.className || it.textContent;
  const missing = required.filter((selector) => !document.querySelector(selector)?.checkVisibility());
  const parts = [...document.querySelectorAll([...required, "nav button, #rewind > *, #seat > *, #help > *, #polls h2, .cheer"])]
    .filter((it) => it.checkVisibility() && it.getBoundingClientRect().height > 0)
    .map((it) => [it, it.getBoundingClientRect()]);
  const faults = missing.map((selector) => `${selector} is missing`);
  if (scrollX || scrollY || document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls");
  parts.forEach(([it, box], at) => {
    if (box.left < -1 || box.top < -1 || box.right > innerWidth + 1 || box.bottom > innerHeight + 1)
      faults.push(`${name(it)} is out of sight`);
    if (it.matches("button, a, input, select") && Math.min(box.width, box.height) < 24) faults.push(`${name(it)} is too small`);
    if (it.id === "picture" && box.width < Math.min(innerWidth, innerHeight) * 0.75) faults.push("the picture is too small");
    for (const [other, { left, right, top, bottom }] of parts.slice(at + 1)) {
      if (Math.min(right - box.left, box.right - left, bottom - box.top, box.bottom - top) > 1)
        faults.push(`${name(other)} overlaps ${name(it)}`);
    }
  });
  return faults;
}
