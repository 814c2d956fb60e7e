// Calls into the wasm module. `web/src/call.rs` defines the requests and replies.

/** @typedef {"ordered" | "datagram" | "bulk"} Lane */
/**
 * @typedef {{ do: "dial", link: number, address: string | null, length?: undefined }
 *   | { do: "fetch", link: number, path: string, length: number | null }
 *   | { do: "send", link: number, lane: Lane, length: number }
 *   | { do: "close", link: number, code: number, reason: string, length?: undefined }} Action
 */
/** @typedef {{ kind: string, message: string, denial: string | null, reason: string }} Failure */
/**
 * @typedef {object} Reply
 * @property {unknown} value
 * @property {Failure | null} error
 * @property {Action[]} actions
 * @property {number | null} wake
 */
/**
 * @typedef {object} Exports
 * @property {WebAssembly.Memory} memory
 * @property {(count: number, words: number) => number} main
 * @property {(length: number) => number} hushnet_reserve
 * @property {(length: number) => number} hushnet_call
 * @property {() => number} hushnet_panic
 */

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export class HushnetError extends Error {
  /** @type {string | null} */
  denial = null;
  reason = "";

  /** @param {Failure} failure */
  static of({ kind, message, denial, reason }) {
    return Object.assign(new HushnetError(kind, message), { denial, reason });
  }

  /**
   * @param {string} kind A variant of Rust's `ErrorKind`.
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.name = "HushnetError";
    this.kind = kind;
  }
}

export class Engine {
  #exports;
  /** @type {HushnetError | null} */
  #failure = null;

  /** @param {string | URL} address */
  static async load(address) {
    const { instance } = await WebAssembly.instantiateStreaming(fetch(address));
    if (!instance.exports.main || !instance.exports.hushnet_call) {
      throw new HushnetError("Invalid", "the module's main does not call Page::run");
    }
    return new Engine(/** @type {Exports} */ (/** @type {unknown} */ (instance.exports)));
  }

  /** @param {Exports} exports */
  constructor(exports) {
    this.#exports = exports;
    exports.main(0, 0);
  }

  /**
   * Returns the reply, and the concatenated payloads of its actions.
   * @param {unknown} call
   * @param {Uint8Array} bytes
   * @returns {[Reply, Uint8Array<ArrayBuffer>]}
   */
  call(call, bytes) {
    if (this.#failure) throw this.#failure;
    const { memory, hushnet_reserve, hushnet_call, hushnet_panic } = this.#exports;
    const json = encoder.encode(JSON.stringify([performance.now(), call]));
    try {
      const at = hushnet_reserve(json.length + bytes.length) >>> 0;
      new Uint8Array(memory.buffer).set(json, at);
      new Uint8Array(memory.buffer).set(bytes, at + json.length);
      const [text, end] = this.#read(hushnet_call(json.length));
      /** @type {Reply} */
      const reply = JSON.parse(text);
      const length = reply.actions.reduce((sum, action) => sum + (action.length ?? 0), 0);
      return [reply, new Uint8Array(memory.buffer, end, length).slice()];
    } catch {
      // Wasm cannot unwind, so nothing in the module can be trusted after this.
      this.#failure = new HushnetError("Game", this.#read(hushnet_panic())[0]);
      throw this.#failure;
    }
  }

  /**
   * Reads a length-prefixed string. Returns the string, and the offset of its end.
   * @param {number} pointer
   * @returns {[string, number]}
   */
  #read(pointer) {
    const { buffer } = this.#exports.memory;
    const at = pointer >>> 0;
    const length = new DataView(buffer).getUint32(at, true);
    return [decoder.decode(new Uint8Array(buffer, at + 4, length)), at + 4 + length];
  }
}
