// Dials a server, choosing the address and the transport.
//
// A WebTransport goes straight to the server that has the area. A WebSocket goes to the page's own
// server, which forwards it, so that one name and one certificate serve the whole event.

import { CLOSE, openWebSocket, openWebTransport } from "./wires.js";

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
 * @property {string[]} certificates Those of WebTransport. There are none if it is turned off.
 * @property {string | null} cdn The cache from which to fetch the feed.
 * @property {string | null} renewal Where to get the next ticket.
 */

/** How long WebTransport is tried alone before a WebSocket is tried too, in milliseconds. */
const HEAD_START = 300;
/** How long an address is dialled without WebTransport once that has failed there, in milliseconds. */
const UDP_PAUSE = 60_000;
/** How long `event.json` is cached, in milliseconds. Certificates are announced days ahead. */
const INFO_MAX_AGE = 3_600_000;
const INFO_TIMEOUT = 1000;
/** Matches an address that works only on the server's own machine. */
const LOCAL = /^(127\.|0\.0\.0\.0:|\[::1?\]:|localhost:)/;
/** WebKit's WebTransport is known to stall. Every browser on iOS is WebKit, and has this vendor. */
const IS_WEBKIT = navigator.vendor === "Apple Computer, Inc.";

/**
 * @param {URL} server
 * @param {AbortSignal} [signal]
 * @returns {Promise<EventInfo>}
 */
export async function fetchEventInfo(server, signal) {
  const response = await fetch(new URL("event.json", server), { signal });
  if (!response.ok) throw new Error(`${response.url} answers ${response.status}`);
  return response.json();
}

export class Dialer {
  server;
  #info;
  #only;
  #staleAt = Date.now() + INFO_MAX_AGE;
  /**
   * Until when each address is dialled without WebTransport.
   * @type {Map<string, number>}
   */
  #udpPauses = new Map();
  /** Each dial that fails moves on to the next address. */
  #failures = 0;

  /**
   * @param {URL} server
   * @param {EventInfo} info
   * @param {Transport} [only]
   */
  constructor(server, info, only) {
    this.server = server;
    this.#info = info;
    this.#only = only === "segments" ? undefined : only;
  }

  /** Where GETs of the feed go. */
  get cache() {
    return new URL(this.#info.cdn ?? this.server);
  }

  /**
   * @param {string | null} addresses A redirect's addresses, or null to use those of `event.json`.
   * @param {AbortSignal} abandoned
   */
  async dial(addresses, abandoned) {
    if (Date.now() > this.#staleAt) {
      const timeout = new AbortController();
      setTimeout(() => timeout.abort(), INFO_TIMEOUT);
      this.#info = await fetchEventInfo(this.server, timeout.signal).catch(() => this.#info);
      this.#staleAt = Date.now() + INFO_MAX_AGE;
    }
    const { others } = this.#info;
    const own = this.#info.address.split(",");
    const all = addresses?.split(",") ?? [...own, ...others];
    const chosen = all[this.#failures % all.length];
    const address = this.#resolve(chosen, own.includes(chosen));
    // With HTTPS, only the page's own name is known to have a certificate.
    const other = this.server.protocol === "http:" && others[(this.#failures % (others.length + 1)) - 1];
    const front = other ? new URL(`http://${this.#resolve(other, false)}/`) : this.server;
    try {
      return await this.#race(address, new URL("link", front).href.replace("http", "ws"), abandoned);
    } catch {
      this.#failures += 1;
      this.#staleAt = 0;
      this.#udpPauses.delete(address);
      throw new Error(`${this.#only === "webtransport" ? address : front.host} does not answer`);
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
    const isHere = isLocal && LOCAL.test(`${this.server.hostname}:`);
    return isHere ? address : this.server.hostname + address.slice(address.lastIndexOf(":"));
  }

  /**
   * @param {string} address
   * @param {string} url
   * @param {AbortSignal} abandoned
   * @returns {Promise<Wire>}
   */
  async #race(address, url, abandoned) {
    if (abandoned.aborted) throw new Error("the dial was abandoned");
    const { certificates } = this.#info;
    if (this.#only === "webtransport") return openWebTransport(address, certificates, abandoned);
    const offersUdp = !this.#only && certificates.length > 0 && "WebTransport" in globalThis && !IS_WEBKIT;
    if (!offersUdp || Date.now() < (this.#udpPauses.get(address) ?? 0)) return openWebSocket(url, abandoned);

    const over = new AbortController();
    abandoned.addEventListener("abort", () => over.abort());
    const first = openWebTransport(address, certificates, over.signal);
    const second = new Promise((resolve) => {
      setTimeout(resolve, HEAD_START);
      first.catch(resolve);
    }).then(() => (over.signal.aborted ? Promise.reject() : openWebSocket(url, over.signal)));
    // A WebSocket takes more round trips, but to a nearer server. So WebTransport gets a little longer.
    const patiently = second.then((wire) => {
      const wait = new Promise((resolve) => setTimeout(resolve, HEAD_START));
      return Promise.race([first.catch(() => wire), wait.then(() => wire)]);
    });
    const winner = await Promise.any([first, patiently]);
    over.abort();
    for (const attempt of [first, second])
      attempt.then((wire) => wire !== winner && wire.close(CLOSE.done, "")).catch(() => {});
    const pause = () => this.#udpPauses.set(address, Date.now() + UDP_PAUSE);
    if (winner.transport === "websocket") return (pause(), winner);
    // A network may let the handshake through, and then drop the rest.
    return {
      ...winner,
      close: (code, reason) => (code === CLOSE.timedOut && pause(), winner.close(code, reason)),
    };
  }
}
