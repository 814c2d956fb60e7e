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

const KIND = { ordered: 0, datagram: 1, bulk: 2, piece: 3, closure: 4 };
export const CLOSE = { done: 1, timedOut: 2 };
/** A WebSocket's close code is `OWN_CODES` plus ours. Its reason has at most `REASON_BYTES`. */
const OWN_CODES = 4000;
const REASON_BYTES = 120;
/** The size of the largest snapshot, plus a little for the message around it. */
const MOST_BYTES = 65 << 20;
const LOST = "the connection was lost";

/** A buffer that collects the chunks of a message. */
class Chunks {
  /** @type {Uint8Array[]} */
  #pieces = [];
  length = 0;

  /** @param {Uint8Array} piece */
  add(piece) {
    this.length += piece.length;
    if (this.length > MOST_BYTES) throw new Error("a message is too large");
    this.#pieces.push(piece);
  }

  /** @param {number} count */
  take(count) {
    const all = this.#pieces.length === 1 ? this.#pieces[0] : concat(this.#pieces);
    this.#pieces = [all.subarray(count)];
    this.length -= count;
    return all.subarray(0, count);
  }
}

/** @param {ArrayLike<number>[]} pieces */
export function concat(pieces) {
  const all = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  pieces.reduce((at, piece) => (all.set(piece, at), at + piece.length), 0);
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
  if (message[0] === KIND.closure) sink.closed(message[1], new TextDecoder().decode(message.subarray(2)));
  else sink.received(message[0] === KIND.ordered ? "ordered" : "datagram", message.subarray(1));
}

/**
 * @template T
 * @param {ReadableStream<T>} stream
 * @param {(item: T) => void} take
 */
async function drain(stream, take) {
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
  return drain(stream, (piece) => {
    chunks.add(piece);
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
        drain(bulk, (piece) => chunks.add(piece)).then(whole, ignore);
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
        else if (message[0] !== KIND.piece) pass(sink, message);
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
