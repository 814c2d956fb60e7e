// The types of `hushnet.js`, and of the `game.js` that the stock page draws with.

export type Transport = "webtransport" | "websocket";

export interface JoinOptions {
  /** Where `event.json` is. The default is the folder of the page. */
  server?: string | URL;
  /** The default is `game.wasm`, beside the page. */
  module?: string | URL;
  /** The default is the one in the server's join URL. */
  area?: string;
  ticket?: string;
  /** Uses only this one. By default WebTransport gets a second's start. */
  transport?: Transport;
}

/** Loads the module, and starts to watch. From then on the client dials again by itself. */
export function join(options?: JoinOptions): Promise<Client>;

export class HushnetError extends Error {
  /** The name of a variant of Rust's `ErrorKind`. Later versions may add some. */
  kind: string;
}

/** The keys that are held, named as in `KeyboardEvent.key`, or the game's `Input` as JSON. */
export type Intent = { keys: string[] } | { input: unknown };

/** The variants of Rust's `Status`. Later versions may add some. */
export type Status =
  | "paused"
  | "starting"
  | "watching"
  | "joining"
  | "queued"
  | "playing"
  | "stalled"
  | "reconnecting";

/** The variants of Rust's `Event`, whose own enums go by their Rust names. Later versions may add some. */
export type HushnetEvent =
  | { type: "seated" }
  | { type: "unseated"; reason: string }
  | { type: "moved"; area: string }
  | { type: "voted"; poll: string; choice: number; outcome: string }
  | { type: "late"; ticks: number }
  | { type: "commandFailed"; command: unknown; failure: string }
  | { type: "disconnected"; reason: string }
  | { type: "desynced" | "repaired"; tick: number }
  | { type: "revoked" | "skipped"; from: number; to: number };

export interface Poll {
  /** A whole number, as text. */
  id: string;
  /** The count of each choice. */
  votes: number[];
}

export interface Stats {
  /** Corrections that changed the answer to a query. */
  rollbacks: number;
  /** Corrections of any kind. Classic netcode would have rolled back for each. */
  rawRollbacks: number;
  resimulatedTicks: number;
  /** The first tick that is not final. */
  finalTick: number;
  /** The last final checkpoint that was computed here, and its hash in hexadecimal. */
  checkpointTick: number | null;
  checkpointHash: string | null;
  checkpointsVerified: number;
  hashMismatches: number;
  players: number;
  /** In ticks. */
  inputDelay: number;
  /** In milliseconds. */
  roundTrip: number;
}

export interface Frame<View = unknown> {
  status: Status;
  /** While it is queued. 1 is next. */
  queuePosition: number | null;
  /** While it is starting, in milliseconds. */
  startsIn: number | null;
  area: string;
  /** The player that the viewer is whenever it has a seat, as Rust displays it. */
  me: string;
  tick: number;
  tickRate: number;
  audience: number;
  /** The total of each kind. */
  cheers: number[];
  /** Those that are open. */
  polls: Poll[];
  /** What has happened since the last frame. */
  events: HushnetEvent[];
  stats: Stats;
  /** What the game's `View` has returned. */
  view: View;
}

/** The bytes of all messages so far, without what QUIC, TCP and TLS add. */
export interface Traffic {
  received: number;
  sent: number;
  dials: number;
  /** That of the newest link. */
  transport: Transport | null;
}

/** A participant. A method that fails throws a `HushnetError`. */
export interface Client {
  /** The game's `ID`. */
  readonly game: string;
  /** The game's `Tools::controls`. */
  readonly controls: string;
  readonly traffic: Readonly<Traffic>;
  /** Why there is no frame yet, once a dial has failed. */
  readonly outage: string | null;
  /** Call it once a frame. An intent asks for a seat, and 3 s without one gives the seat up. */
  frame(intent?: Intent | null): Frame | null;
  /** Issues the command that `Tools::command` has for a key, if any. It needs a seat. */
  press(key: string): void;
  /** Issues the game's `Command`, given as JSON. It needs a seat. */
  command(command: unknown): void;
  cheer(kind: number): void;
  vote(poll: string, choice: number): void;
  /** From the next seat on. */
  setName(name: string): void;
  /** A newer ticket with the same subject. */
  setTicket(ticket: string): void;
  goTo(area: string): void;
  /** Adds a round trip in milliseconds to its links, and loses a share, 0 to 1, each way. */
  condition(roundTrip: number, loss: number): void;
  leave(): void;
}

export interface Score {
  name: string;
  points: number;
  /** A CSS color. */
  color: string;
  own: boolean;
}

export interface Ballot {
  question: string;
  choices: string[];
}

/** What `game.js` returns. Every text is shown as text. */
export interface Skin<View = unknown> {
  title: string;
  /** The size of the picture, in the units that `draw` uses. */
  width: number;
  height: number;
  /** `audio` is null until the viewer has touched the page, and while the sound is off. */
  draw(pen: CanvasRenderingContext2D, frame: Frame<View>, audio: AudioContext | null): void;
  /** A line on the keys. The default is `Client.controls`. */
  controls?: string;
  /** Touch buttons, in two groups. The default is the arrows and the space bar. */
  buttons?: [left: [key: string, label: string][], right: [key: string, label: string][]];
  /** A label for each kind of cheer, from kind 0 on. */
  cheers?: string[];
  /** The words for a poll. The default numbers its choices. */
  ballot?(frame: Frame<View>, poll: Poll): Ballot;
  /** In any order. */
  scores?(frame: Frame<View>): Score[];
  /** A click or a tap on the picture. */
  point?(x: number, y: number): void;
}

/** The default export of `game.js`. */
export type MakeSkin = (client: Client) => Skin<any>;
