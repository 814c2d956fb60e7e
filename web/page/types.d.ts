// The types of `hushnet.js`, and of the `game.js` that the stock page draws with.

export type Transport = "webtransport" | "websocket" | "segments";

export interface JoinOptions {
  /** Where `event.json` is. The default is the folder of the page. */
  server?: string | URL;
  /** The default is `game.wasm`, beside the page. */
  module?: string | URL;
  /** The default is the one in the server's join URL. */
  area?: string;
  /** It is sent only over HTTPS, or to this machine. */
  ticket?: string;
  /** Gives the next ticket, about halfway to the present one's expiry. The default posts to `--renewal-url`. */
  renewTicket?: (ticket: string) => Promise<string>;
  /** Called with each new ticket, so that a page can keep it for a reload. */
  onTicket?: (ticket: string) => void;
  /** Forces the transport of links, or with `segments` that of the feed. By default the client chooses. */
  transport?: Transport;
}

/** Loads the module, and starts to watch. The client then reconnects automatically. */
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

/**
 * The variants of Rust's `Event`. Nested enums keep their Rust names. Later versions may add
 * variants.
 */
export type HushnetEvent =
  | { type: "seated" }
  | { type: "unseated"; reason: string; detail: string }
  | { type: "moved"; area: string }
  | { type: "voted"; poll: string; choice: number; outcome: string }
  | { type: "late"; ticks: number }
  | { type: "commandFailed"; command: unknown; failure: string }
  | { type: "disconnected"; reason: string }
  | { type: "desynced" | "repaired"; tick: number }
  | { type: "revoked" | "skipped"; from: number; to: number };

export interface Tally {
  /** A whole number, as text. */
  id: string;
  /** The number of votes for each choice. */
  votes: number[];
}

export interface Poll extends Tally {
  /** Whether `votes` are all 0 until the poll closes. */
  sealed: boolean;
  /** Whether a later vote replaces an earlier one. */
  revocable: boolean;
  /** Whether a vote picks the side that the viewer's cheers count for. */
  picksSide: boolean;
}

/** Where the audience points. Positions run from 0 at the top left to 1 at the bottom right. */
export interface Pointers {
  count: number;
  mean: [x: number, y: number] | null;
  columns: number;
  rows: number;
  /** For each cell, row by row: from 0 for nobody to 15 for the fullest. Empty if nobody points. */
  heat: number[];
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
  /** The position in the queue, while the status is `queued`. 1 is next. */
  queuePosition: number | null;
  /** The milliseconds until the start, while the status is `starting`. */
  startsIn: number | null;
  area: string;
  /** The id of the viewer's player, as Rust displays it. It is set even without a seat. */
  me: string;
  tick: number;
  tickRate: number;
  audience: number;
  /** The total for each kind of cheer. */
  cheers: number[];
  /** The same for each side, while a poll picks a side. */
  sideCheers: number[][];
  /** The polls that are open. */
  polls: Poll[];
  /** The totals of the last polls that have closed, sealed ones included. */
  closedPolls: Tally[];
  pointers: Pointers;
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
  /** The transport of the newest link, or `segments` while there is none. */
  transport: Transport | null;
}

/** A participant. A method that fails throws a `HushnetError`. */
export interface Client {
  /** The game's `ID`. */
  readonly game: string;
  /** The game's `Tools::controls`. */
  readonly controls: string;
  /** The `data` claim of the viewer's ticket, or null. Only the server checks that the ticket is real. */
  readonly ticketData: unknown;
  readonly traffic: Readonly<Traffic>;
  /** Why there is no frame yet, once a dial has failed. */
  readonly outage: string | null;
  /** Call this once per frame. An intent asks for a seat, and 3 s without one gives the seat up. */
  frame(intent?: Intent | null): Frame | null;
  /** Issues the command that `Tools::command` has for a key, if any. It needs a seat. */
  press(key: string): void;
  /** Issues the game's `Command`, given as JSON. It needs a seat. */
  command(command: unknown): void;
  cheer(kind: number): void;
  vote(poll: string, choice: number): void;
  /** Points at a position from 0 to 1. It counts for 5 s, so repeat it while the viewer points. */
  point(x: number, y: number): void;
  /** Sets the player's name. It takes effect the next time that the player takes a seat. */
  setName(name: string): void;
  /** Replaces the ticket with a newer one for the same subject. Call it before the old one expires. */
  setTicket(ticket: string): void;
  /** Starts to fetch the ticks from `from` up to `to`, at most five minutes of them. The live game goes on. */
  startReplay(from: number, to: number): void;
  /**
   * Advances the replay at a speed from 0 to 16. It is null while the replay loads, and stays on the last tick.
   * An error ends the replay, and nothing else.
   */
  replayFrame(speed?: number): Frame | null;
  stopReplay(): void;
  goTo(area: string): void;
  /**
   * Degrades the links: adds `roundTrip` milliseconds, and drops a share `loss` (0 to 1) each way.
   */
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

/** What `game.js` returns. All strings are shown as plain text, never as markup. */
export interface Skin<View = unknown> {
  title: string;
  /** The size of the picture, in the units that `draw` uses. */
  width: number;
  height: number;
  /** `audio` is null until the viewer has touched the page, and while the sound is off. */
  draw(pen: CanvasRenderingContext2D, frame: Frame<View>, audio: AudioContext | null): void;
  /** One line of help about the keys. The default is `Client.controls`. */
  controls?: string;
  /** Touch buttons, in two groups. The default is the arrows and the space bar. */
  buttons?: [left: [key: string, label: string][], right: [key: string, label: string][]];
  /** A label for each kind of cheer, from kind 0 on. */
  cheers?: string[];
  /** The labels for a poll. By default its choices are numbered. */
  ballot?(frame: Frame<View>, poll: Poll): Ballot;
  /** A heading if the viewer's seat is reserved. The page then takes the seat, and keeps it while idle. */
  reservation?(frame: Frame<View>): string | null;
  /** The scores to show, in any order. */
  scores?(frame: Frame<View>): Score[];
  /** Whether a mouse or a finger over the picture is the viewer's pointer. */
  pointing?: boolean;
  /** Called on a click or a tap on the picture, with coordinates in drawing units. */
  point?(x: number, y: number): void;
}

/** The default export of `game.js`. */
export type MakeSkin = (client: Client) => Skin<any>;
