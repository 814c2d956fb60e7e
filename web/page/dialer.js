// Dials a server, choosing the address and the transport.

import { openWebSocket, openWebTransport } from "./wires.js";

/** @import { Wire } from "./wires.js" */
/** @import { Transport } from "./types.js" */
/**
 * The contents of `event.json`.
 * @typedef {object} EventInfo
 * @property {string} game
 * @property {string} area
 * @property {string} address `HOST:PORT`, with commas between several.
 * @property {boolean} advertised Whether an operator has given that address.
 * @property {string[]} others Where to go if this server does not answer.
 * @property {string[]} certificates
 */

/** How long WebTransport is tried alone before a WebSocket is tried too, in milliseconds. */
const HEAD_START = 1000;
/** How long WebTransport is skipped after a WebSocket has won the race, in milliseconds. */
const UDP_PAUSE = 60_000;
/** How long `event.json` is cached, in milliseconds. Certificates are announced days ahead. */
const INFO_MAX_AGE = 3_600_000;
const INFO_TIMEOUT = 1000;
/** Matches an address that works only on the server's own machine. */
const LOCAL = /^(127\.|0\.0\.0\.0:|\[::1?\]:|localhost:)/;

/**
 * @param {URL} server
 * @param {AbortSignal} [signal]
 * @returns {Promise<EventInfo>}
 */
export async function fetchPoster(server, signal) {
  const response = await fetch(new URL("event.json", server), { signal });
  if (!response.ok) throw new Error(`${response.url} answers ${response.status}`);
  return response.json();
}

export class Dialer {
  #server;
  #info;
  #only;
  #staleAt = Date.now() + INFO_MAX_AGE;
  #udpPausedUntil = 0;
  /** Each dial that fails moves on to the next address. */
  #failures = 0;

  /**
   * @param {URL} server
   * @param {EventInfo} info
   * @param {Transport} [only]
   */
  constructor(server, info, only) {
    this.#server = server;
    this.#info = info;
    this.#only = only;
  }

  /**
   * @param {string | null} addresses A redirect's addresses, or null to use those of `event.json`.
   * @param {AbortSignal} abandoned
   */
  async dial(addresses, abandoned) {
    if (Date.now() > this.#staleAt) {
      this.#info = await fetchPoster(this.#server, AbortSignal.timeout(INFO_TIMEOUT)).catch(() => this.#info);
      this.#staleAt = Date.now() + INFO_MAX_AGE;
    }
    const own = this.#info.address.split(",");
    const all = addresses?.split(",") ?? [...own, ...this.#info.others];
    const chosen = all[this.#failures % all.length];
    const address = this.#resolve(chosen, own.includes(chosen));
    // The page's own server may be behind a proxy, so its WebSocket uses the page's URL.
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
   * Resolves an address. A server with no advertised name is assumed to be on the page's host.
   * @param {string} address
   * @param {boolean} isOwn
   */
  #resolve(address, isOwn) {
    const isLocal = LOCAL.test(address);
    if (this.#info.advertised || !(isOwn || isLocal)) return address;
    // If the page was also loaded from a local address, the address works as it is.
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
    const { certificates } = this.#info;
    if (this.#only === "webtransport") return openWebTransport(address, certificates, abandoned);
    const hasUdp = !this.#only && "WebTransport" in globalThis && Date.now() > this.#udpPausedUntil;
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
    if (winner.transport === "websocket") this.#udpPausedUntil = Date.now() + UDP_PAUSE;
    return winner;
  }
}
