// Finds a way to a server: which address, and which kind of link.

import { openWebSocket, openWebTransport } from "./wires.js";

/** @import { Wire } from "./wires.js" */
/** @import { Transport } from "./types.js" */
/**
 * What `event.json` says.
 * @typedef {object} Poster
 * @property {string} game
 * @property {string} area
 * @property {string} address `HOST:PORT`, with commas between several.
 * @property {boolean} advertised Whether an operator has given that address.
 * @property {string[]} others Where to go if this server does not answer.
 * @property {string[]} certificates
 */

/** All in milliseconds. How long WebTransport tries alone, and is left out after it has lost. */
const HEAD_START = 1000;
const SHUNNED = 60_000;
/** Certificates are announced days ahead. */
const POSTER_LIFE = 3_600_000;
const POSTER_PATIENCE = 1000;
/** An address that leads only to the machine that has it. */
const LOCAL = /^(127\.|0\.0\.0\.0:|\[::1?\]:|localhost:)/;

/**
 * @param {URL} server
 * @param {AbortSignal} [signal]
 * @returns {Promise<Poster>}
 */
export async function fetchPoster(server, signal) {
  const response = await fetch(new URL("event.json", server), { signal });
  if (!response.ok) throw new Error(`${response.url} answers ${response.status}`);
  return response.json();
}

export class Dialer {
  #server;
  #poster;
  #only;
  #staleAt = Date.now() + POSTER_LIFE;
  #shunnedUntil = 0;
  /** Each dial that fails moves on to the next address. */
  #failures = 0;

  /**
   * @param {URL} server
   * @param {Poster} poster
   * @param {Transport} [only]
   */
  constructor(server, poster, only) {
    this.#server = server;
    this.#poster = poster;
    this.#only = only;
  }

  /**
   * @param {string | null} addresses Those of a redirect, or null for the event's own.
   * @param {AbortSignal} abandoned
   */
  async dial(addresses, abandoned) {
    if (Date.now() > this.#staleAt) {
      this.#poster = await fetchPoster(this.#server, AbortSignal.timeout(POSTER_PATIENCE)).catch(
        () => this.#poster,
      );
      this.#staleAt = Date.now() + POSTER_LIFE;
    }
    const own = this.#poster.address.split(",");
    const all = addresses?.split(",") ?? [...own, ...this.#poster.others];
    const chosen = all[this.#failures % all.length];
    const address = this.#reach(chosen, own.includes(chosen));
    // The page's own server may stand behind a proxy that only its URL gets through.
    const base = !addresses && own.includes(chosen) ? this.#server : `${this.#server.protocol}//${address}/`;
    try {
      return await this.#race(address, new URL("link", base).href.replace("http", "ws"), abandoned);
    } catch {
      this.#failures += 1;
      this.#staleAt = 0;
      throw new Error(`${address} does not answer`);
    }
  }

  /**
   * A server that does not know its public name is on the page's host.
   * @param {string} address
   * @param {boolean} isOwn
   */
  #reach(address, isOwn) {
    const isLocal = LOCAL.test(address);
    if (this.#poster.advertised || !(isOwn || isLocal)) return address;
    // On its own machine the address is right as it is.
    const isHere = isLocal && LOCAL.test(`${this.#server.hostname}:`);
    return isHere ? address : this.#server.hostname + address.slice(address.lastIndexOf(":"));
  }

  /**
   * @param {string} address
   * @param {string} url
   * @param {AbortSignal} abandoned
   * @returns {Promise<Wire>}
   */
  async #race(address, url, abandoned) {
    abandoned.throwIfAborted();
    const { certificates } = this.#poster;
    if (this.#only === "webtransport") return openWebTransport(address, certificates, abandoned);
    const hasUdp = !this.#only && "WebTransport" in globalThis && Date.now() > this.#shunnedUntil;
    if (!hasUdp) return openWebSocket(url, abandoned);

    const decided = new AbortController();
    const over = AbortSignal.any([abandoned, decided.signal]);
    const first = openWebTransport(address, certificates, over);
    const second = new Promise((resolve) => {
      setTimeout(resolve, HEAD_START);
      first.catch(resolve);
    }).then(() => (over.throwIfAborted(), openWebSocket(url, over)));
    const winner = await Promise.any([first, second]);
    decided.abort();
    if (winner.transport === "websocket") this.#shunnedUntil = Date.now() + SHUNNED;
    return winner;
  }
}
