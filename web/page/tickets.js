// Reads a ticket, keeps it off plain HTTP, and renews it in time.

import { HushnetError } from "./engine.js";

/** The wait before a renewal that has failed is tried again, in milliseconds. */
const RETRY = 3000;
/** The longest wait before a renewal. It keeps the timer in range, and forgives a wrong clock. */
const LONGEST_WAIT = 3_600_000;
const SHORTEST_WAIT = 1000;
const LOOPBACK = /^(127\.\d+\.\d+\.\d+|\[::1\]|(.+\.)?localhost)$/;

/**
 * A ticket's claims, or null if it is not a JWT. Its signature is not checked.
 * @param {string} ticket
 * @returns {{ sub?: unknown, can?: unknown, data?: unknown, exp?: number } | null}
 */
export function claimsOf(ticket) {
  try {
    const binary = atob(ticket.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(new TextDecoder().decode(Uint8Array.from(binary, (byte) => byte.charCodeAt(0))));
  } catch {
    return null;
  }
}

/**
 * What a ticket allows, as far as it says so itself. Throws if it is not a JWT with a subject.
 * @param {string} ticket It is empty if the viewer has none.
 */
export function rightsOf(ticket) {
  const { sub, can } = claimsOf(ticket) ?? {};
  if (ticket && typeof sub !== "string") {
    const message = "a ticket must be a JWT with a subject";
    throw HushnetError.of({ kind: "Denied", message, denial: "invalidTicket", reason: "" });
  }
  const allows = (/** @type {string} */ right) => !Array.isArray(can) || can.includes(right);
  return { mayPlay: allows("play"), mayVote: allows("vote") };
}

/**
 * Throws unless a request to this URL uses HTTPS, or stays on this machine.
 * @param {URL} url
 */
export function requirePrivate(url) {
  if (url.protocol === "https:" || LOOPBACK.test(url.hostname)) return;
  throw new HushnetError("Denied", `a ticket needs HTTPS, and ${url.host} was asked for without it`);
}

/**
 * Returns a function that posts a ticket to a backend, and gives the next one.
 * @param {URL} url
 */
export function renewalAt(url) {
  requirePrivate(url);
  /** @param {string} ticket */
  return async (ticket) => {
    const response = await fetch(url, { method: "POST", body: ticket });
    if (!response.ok) throw new Error(`${url} answers ${response.status}`);
    return (await response.text()).trim();
  };
}

/** Asks for the next ticket at a random time around the middle of what is left of the present one. */
export class Renewer {
  #timer = 0;
  #renew;
  #use;

  /**
   * @param {(ticket: string) => Promise<string>} renew
   * @param {(ticket: string) => void} use
   */
  constructor(renew, use) {
    this.#renew = renew;
    this.#use = use;
  }

  /** @param {string} ticket */
  schedule(ticket) {
    const left = (claimsOf(ticket)?.exp ?? 0) * 1000 - Date.now();
    const wait = Math.min(Math.max(left / 2, SHORTEST_WAIT), LONGEST_WAIT);
    this.#renewIn(wait * (0.75 + Math.random() / 2), ticket);
  }

  /**
   * @param {number} wait
   * @param {string} ticket
   */
  #renewIn(wait, ticket) {
    this.stop();
    const timer = setTimeout(async () => {
      try {
        const next = await this.#renew(ticket);
        if (timer === this.#timer) this.#use(next);
      } catch {
        if (timer === this.#timer) this.#renewIn(RETRY * (1 + Math.random()), ticket);
      }
    }, wait);
    this.#timer = timer;
  }

  stop() {
    clearTimeout(this.#timer);
    this.#timer = 0;
  }
}
