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
  /** Called about once a second while the page is hidden, and so gets no animation frames. It may call `frame`. */
  whileHidden?: () => void;
}

/** Loads the module, and starts to watch. The client then reconnects automatically. */
export function join(options?: JoinOptions): Promise<Client>;

export class HushnetError extends Error {
  /** The name of a variant of Rust's `ErrorKind`. Later versions may add some. */
  kind: string;
  /** For the kind `Denied`: `noTicket`, `invalidTicket`, `expiredTicket`, `notAllowed`, `kicked`, `banned`, or null. */
  denial: string | null;
  /** The reason that an operator has given for a kick or a ban. It may be empty. */
  reason: string;
}

/** What the viewer should be told. Times are in milliseconds. Later versions may add variants. */
export interface Situation {
  /**
   * What the picture shows: it moves while this is `live`, `delayed` or `replay`. Once it has stood still for
   * 1.5 s, this says why. `heldBack` means that a broadcast delay has yet to pass.
   */
  show:
    | "connecting"
    | "live"
    | "delayed"
    | "replay"
    | "heldBack"
    | "waitingForHost"
    | "paused"
    | "starting"
    | "ended"
    | "reconnecting"
    | "refused";
  /** The time until the picture moves, while `show` is `starting` or `heldBack`. */
  resumesIn: number | null;
  /** What has ended the client, while `show` is `refused`. */
  error: Error | null;
  /** It is `unavailable` in a recording or a replay, and while there is no picture. */
  seat: "unavailable" | "watching" | "joining" | "queued" | "seated";
  /** Set while `seat` is `queued`. 1 is next. */
  queuePosition: number | null;
  /** Set while `seat` is `seated`: how long the host lets a player be idle while somebody waits. */
  idleLimit: number | null;
  /** False if the ticket's claim `can` lacks `play`, and while there is no picture. The server has the last word. */
  mayPlay: boolean;
  /** The same for `vote`, which also allows cheering. */
  mayVote: boolean;
  /** How far the picture is kept behind the game. */
  delay: number;
  /** How far back a replay can start. */
  rewind: number;
}

/** The situation of a page that has no client yet, or whose `join` has failed. */
export function noPicture(show: "connecting" | "reconnecting" | "refused", error?: Error | null): Situation;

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
  | "reconnecting"
  | "waitingForHost"
  | "ended";

/**
 * The variants of Rust's `Event`. Nested enums keep their Rust names. Later versions may add
 * variants.
 */
export type HushnetEvent =
  | { type: "seated" }
  | { type: "unseated"; reason: string; detail: string }
  | { type: "moved"; area: string }
  | { type: "moveFailed"; error: Pick<HushnetError, "kind" | "message" | "denial"> }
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
  /** The milliseconds that are left to vote, or null if the game does not say. At 0, a vote would come too late. */
  closesIn: number | null;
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
  /** In milliseconds. It is measured only while the viewer has a seat. */
  roundTrip: number;
}

export interface Frame<View = unknown> {
  situation: Situation;
  /** The situation in one word. */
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
  /** That of the last frame, or why there is none. */
  readonly situation: Situation;
  /** Call this once per frame. An intent asks for a seat, and 3 s without one gives the seat up. */
  frame(intent?: Intent | null): Frame | null;
  /** Asks for a seat, and keeps it or the place in the queue with no intent, even in a hidden tab. */
  stepIn(): void;
  /** Gives up the seat or the place at once. Intents are ignored until a frame has had none. */
  stepOut(): void;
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
  /** If the area cannot be entered, the viewer stays, and a frame has the event `moveFailed`. */
  goTo(area: string): void;
  /** Encodes a text, such as a link, as the rows of a QR code. `true` is dark. */
  qrCode(text: string): boolean[][];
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
  /** What a player should do, in one short line. Phones show it too. */
  goal?: string;
  /** Touch buttons, in two groups. The default is the arrows and the space bar. */
  buttons?: [left: [key: string, label: string][], right: [key: string, label: string][]];
  /** A label for each kind of cheer, from kind 0 on. */
  cheers?: string[];
  /** The labels for a poll. By default its choices are numbered. */
  ballot?(frame: Frame<View>, poll: Poll): Ballot;
  /** A heading if the viewer's seat is reserved. The page then takes the seat, and keeps it while idle. */
  reservation?(frame: Frame<View>): string | null;
  /** Whether the player is occupied without pressing keys, as in a dialog. The page then keeps the seat. */
  isBusy?(frame: Frame<View>): boolean;
  /** Called with each live frame. Returning a range of ticks replays it to a viewer who only watches. */
  highlight?(frame: Frame<View>): { from: number; to: number; speed: number } | null;
  /** The areas that the viewer can pick from a list. */
  areas?(frame: Frame<View>): string[];
  /** The scores to show, in any order. */
  scores?(frame: Frame<View>): Score[];
  /** Whether a mouse or a finger over the picture is the viewer's pointer. */
  pointing?: boolean;
  /** Called on a click or a tap on the picture, with coordinates in drawing units. */
  point?(x: number, y: number): void;
}

/** The default export of `game.js`. */
export type MakeSkin = (client: Client) => Skin<any>;
