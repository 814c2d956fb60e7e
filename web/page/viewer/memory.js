// What the page keeps over a reload. A browser may deny it storage, as some do in a frame.

/**
 * @param {"localStorage" | "sessionStorage"} storage The first lasts, and the second ends with the tab.
 * @param {string} key
 * @returns {any} It is null if nothing is kept.
 */
export function recall(storage, key) {
  try {
    return JSON.parse(globalThis[storage].getItem(`hushnet-${key}`) ?? "null");
  } catch {
    return null;
  }
}

/**
 * Keeps a value, and returns whether that has worked.
 * @param {"localStorage" | "sessionStorage"} storage
 * @param {string} key
 * @param {unknown} value
 */
export function remember(storage, key, value) {
  try {
    globalThis[storage].setItem(`hushnet-${key}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
