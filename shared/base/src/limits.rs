//! The fixed limits of the protocol. Settable ones are in `Rules` and
//! `AreaSettings`.

/// The version of the protocol. Both sides of a link must speak the same one.
pub const PROTOCOL: u32 = 2;

/// An encoded input. Inputs are resent, so several must fit one datagram.
pub const INPUT_BYTES: usize = 128;

/// An encoded command. One must fit a datagram with room to spare.
pub const COMMAND_BYTES: usize = 512;

/// A player's name, in UTF-8.
pub const NAME_BYTES: usize = 32;

/// The entries of one delta. QUIC assures only a little over 1 kB per datagram.
pub const DELTA_BYTES: usize = 1000;

/// A client's message on the ordered stream. The largest is its hello.
pub const CLIENT_MESSAGE_BYTES: usize = 4 << 10;

/// A server's message on the ordered stream. The largest holds all facts since a checkpoint.
pub const SERVER_MESSAGE_BYTES: usize = 16 << 20;

/// An encoded snapshot.
pub const SNAPSHOT_BYTES: usize = 64 << 20;

/// Local players on one connection. A player's slot is the low three bits of its id.
pub const LOCAL_PLAYERS: usize = 8;

/// Input delay, in ticks.
pub const INPUT_DELAY_TICKS: u32 = 60;

/// Commands that one player may issue per second.
pub const COMMANDS_PER_SECOND: u32 = 30;

/// One player's commands that are not final yet.
pub const PENDING_COMMANDS: usize = 64;

/// Ticks stay below this, so that no sum of ticks and no tick's time overflows. It is 35 years
/// at 1,000 ticks a second.
pub const TICKS: u64 = 1 << 40;

/// Cheers and votes that one client may send per second, and in a burst.
pub const CROWD_INPUT: (u32, u32) = (5, 10);

/// Ballots in one message, which then fits [`CLIENT_MESSAGE_BYTES`].
pub const BALLOTS_PER_MESSAGE: usize = 128;

/// Voters in one poll. Each takes about 20 bytes on the host.
pub const POLL_VOTERS: usize = 1 << 21;

/// Ballots that wait for their receipts on one relay or host. More are dropped, and their
/// voters send them again.
pub const PENDING_BALLOTS: usize = 1 << 17;

/// Areas that a peer watches beside its own.
pub const INTEREST: usize = 8;

/// The longest time between two writes to a watcher. It is under a third of the transport's idle
/// timeout, so that one lost packet ends no link.
pub const LONGEST_FLUSH: std::time::Duration = std::time::Duration::from_secs(4);

/// Seats in a mesh. A dossier has an entry for up to twice as many, and must fit a beat.
pub const MESH_SEATS: usize = 24;

/// Links of one peer in a mesh, and members of a lobby.
pub const NEIGHBOURS: usize = 64;

/// Peers of a mesh that play, or lie between two who do.
pub const ADVERTS: usize = 256;

/// Facts that a peer of a mesh holds: four times what its seats can make in its hash window.
pub const MESH_FACTS: usize = 1 << 16;

/// One player's last commands that a peer of a mesh can issue again, or report as failed.
pub const KEPT_COMMANDS: usize = 1024;

/// Addresses that a member of a lobby may name as its own.
pub const OWN_ADDRESSES: usize = 3;

/// Inputs of one client that are traced per second. Its host allows twice as many.
pub const TRACED_INPUTS: u32 = 1;

/// A ticket. It must fit the hello.
pub const TICKET_BYTES: usize = 3 << 10;

/// A watcher's messages per second, and in a burst: four times what its voices need.
pub const WATCHER_MESSAGES: (u32, u32) = (20, 100);

/// The longest broadcast delay.
pub const LONGEST_DELAY: std::time::Duration = std::time::Duration::from_secs(300);

/// How far back a watcher can resume. One that is further behind skips to the snapshot. It allows
/// for noticing a lost relay at the longest flush interval.
pub const RESUMABLE: std::time::Duration = std::time::Duration::from_secs(25);

/// Shards of a cluster. Each of its hosts reads all their Leases every 400 ms.
pub const SHARDS: u32 = 256;

/// Area hosts of a cluster that one of them has links to.
pub const HOSTS: usize = 64;

/// An area's last operator commands whose keys are remembered.
pub const OPERATOR_COMMANDS: usize = 256;

/// The key of an operator's command, in UTF-8.
pub const COMMAND_KEY_BYTES: usize = 128;

/// The longest wait before a start.
pub const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(30 * 86_400);
