// A link over WebTransport, and one over a WebSocket. `services/gateway` is the other side.

/** @import { Lane } from "./engine.js" */
/** @import { Transport } from "./types.js" */
/**
 * @typedef {object} Sink
 * @property {(lane: Lane, message: Uint8Array) => void} received
 * @property {(code: number, text: string) => void} closed Only its first call counts.
 */
/**
 * @typedef {object} Wire
 * @property {Transport} transport
 * @property {(sink: Sink) => void} listen
 * @property {(lane: Lane, message: Uint8Array<ArrayBuffer>) => void} send
 * @property {(code: number, reason: string) => void} close
 */

const KIND = { ordered: 0, datagram: 1, bulk: 2, fragment: 3, closeReason: 4 };
export const CLOSE = { done: 1, timedOut: 2 };
/** A WebSocket's close code is `OWN_CODES` plus ours. Its reason has at most `REASON_BYTES`. */
const OWN_CODES = 4000;
const REASON_BYTES = 120;
/** The size of the largest snapshot, plus a little for the message around it. */
const MAX_BYTES = 65 << 20;
const LOST = "the connection was lost";

/** A buffer that collects the chunks of a message. */
class Chunks {
  /** @type {Uint8Array[]} */
  #chunks = [];
  length = 0;

  /** @param {Uint8Array} chunk */
  add(chunk) {
    this.length += chunk.length;
    if (this.length > MAX_BYTES) throw new Error("a message is too large");
    this.#chunks.push(chunk);
  }

  /** @param {number} count */
  take(count) {
    const all = this.#chunks.length === 1 ? this.#chunks[0] : concat(this.#chunks);
    this.#chunks = [all.subarray(count)];
    this.length -= count;
    return all.subarray(0, count);
  }
}

/** @param {ArrayLike<number>[]} chunks */
export function concat(chunks) {
  const all = new Uint8Array(chunks.reduce((sum, chunk) => sum + chunk.length, 0));
  chunks.reduce((at, chunk) => (all.set(chunk, at), at + chunk.length), 0);
  return all;
}

/** @param {Uint8Array} bytes */
function lengthIn(bytes) {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length).getUint32(0);
}

/**
 * @param {Sink} sink
 * @param {Uint8Array} message Its first byte is its `KIND`.
 */
function pass(sink, message) {
  if (message[0] === KIND.closeReason) sink.closed(message[1], new TextDecoder().decode(message.subarray(2)));
  else sink.received(message[0] === KIND.ordered ? "ordered" : "datagram", message.subarray(1));
}

/**
 * @template T
 * @param {ReadableStream<T>} stream
 * @param {(item: T) => void} take
 */
export async function drain(stream, take) {
  const reader = stream.getReader();
  for (let next = await reader.read(); !next.done; next = await reader.read()) take(next.value);
}

/**
 * @param {ReadableStream<Uint8Array>} stream
 * @param {Sink} sink
 */
function readOrdered(stream, sink) {
  const chunks = new Chunks();
  /** @type {number | null} */
  let length = null;
  return drain(stream, (chunk) => {
    chunks.add(chunk);
    while (chunks.length >= (length ?? 4)) {
      const bytes = chunks.take(length ?? 4);
      if (length !== null) pass(sink, bytes);
      length = length === null ? lengthIn(bytes) : null;
    }
  });
}

function ignore() {}

/**
 * @param {string} address
 * @param {string[]} certificates Their hashes, in hexadecimal.
 * @param {AbortSignal} abandoned Cancels the dial. It has no effect once the link is open.
 * @returns {Promise<Wire>}
 */
export async function openWebTransport(address, certificates, abandoned) {
  const serverCertificateHashes = certificates.map((hash) => ({
    algorithm: "sha-256",
    value: Uint8Array.from(hash.match(/../g) ?? [], (pair) => parseInt(pair, 16)),
  }));
  const session = new WebTransport(`https://${address}/link`, { serverCertificateHashes });
  session.closed.catch(ignore);
  const abandon = () => session.close();
  abandoned.addEventListener("abort", abandon);
  await session.ready;
  const stream = await session.createBidirectionalStream();
  abandoned.removeEventListener("abort", abandon);
  /** @type {{ writable: WritableStream, createWritable?: () => WritableStream }} */
  const datagrams = session.datagrams;
  const ordered = stream.writable.getWriter();
  const unordered = (datagrams.createWritable?.() ?? datagrams.writable).getWriter();
  return {
    transport: "webtransport",
    listen(sink) {
      const lose = () => sink.closed(CLOSE.timedOut, LOST);
      readOrdered(stream.readable, sink).then(lose, lose);
      drain(session.datagrams.readable, (datagram) => sink.received("datagram", datagram)).catch(ignore);
      drain(session.incomingUnidirectionalStreams, (bulk) => {
        const chunks = new Chunks();
        const whole = () => sink.received("bulk", chunks.take(chunks.length));
        drain(bulk, (chunk) => chunks.add(chunk)).then(whole, ignore);
      }).catch(ignore);
    },
    send(lane, message) {
      const length = [24, 16, 8, 0].map((shift) => message.length >> shift);
      (lane === "datagram" ? unordered.write(message) : ordered.write(concat([length, message]))).catch(
        ignore,
      );
    },
    close: (closeCode, reason) => session.close({ closeCode, reason }),
  };
}

/**
 * @param {string} url
 * @param {AbortSignal} abandoned Cancels the dial. It has no effect once the link is open.
 * @returns {Promise<Wire>}
 */
export async function openWebSocket(url, abandoned) {
  const socket = new WebSocket(url);
  socket.binaryType = "arraybuffer";
  const abandon = () => socket.close();
  abandoned.addEventListener("abort", abandon);
  await new Promise((resolve, reject) => Object.assign(socket, { onopen: resolve, onclose: reject }));
  abandoned.removeEventListener("abort", abandon);
  return {
    transport: "websocket",
    listen(sink) {
      let [chunks, length] = [new Chunks(), 0];
      socket.onclose = () => sink.closed(CLOSE.timedOut, LOST);
      socket.onmessage = ({ data }) => {
        const message = new Uint8Array(data);
        if (message[0] === KIND.bulk) [chunks, length] = [new Chunks(), lengthIn(message.subarray(1))];
        else if (message[0] !== KIND.fragment) pass(sink, message);
        else {
          chunks.add(message.subarray(1));
          if (chunks.length === length) sink.received("bulk", chunks.take(length));
        }
      };
    },
    send(lane, message) {
      if (socket.readyState === WebSocket.OPEN) socket.send(concat([[KIND[lane]], message]));
    },
    close(code, reason) {
      const { read } = new TextEncoder().encodeInto(reason, new Uint8Array(REASON_BYTES));
      socket.close(OWN_CODES + code, reason.slice(0, read));
    },
  };
}
