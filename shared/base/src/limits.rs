//! The fixed limits of the protocol. The configurable ones are in `Rules` and `AreaSettings`.

/// The version of the protocol. Both sides of a link must speak the same one.
pub const PROTOCOL: u32 = 5;

/// The maximum size of an encoded input. Inputs are resent, so several must fit in one datagram.
pub const INPUT_BYTES: usize = 128;

/// The maximum size of an encoded command. One must fit in a datagram with room to spare.
pub const COMMAND_BYTES: usize = 512;

/// The maximum size of a player's name, in UTF-8.
pub const NAME_BYTES: usize = 32;

/// How much of the reason for a kick or a ban reaches the client, in UTF-8.
pub const REASON_BYTES: usize = 200;

/// The maximum total size of the entries in one delta. QUIC guarantees only a little over 1 kB per
/// datagram.
pub const DELTA_BYTES: usize = 1000;

/// The maximum size of a client's message on the ordered stream. The largest is the hello.
pub const CLIENT_MESSAGE_BYTES: usize = 4 << 10;

/// The maximum size of a server's message on the ordered stream. The largest holds all facts since
/// a checkpoint.
pub const SERVER_MESSAGE_BYTES: usize = 16 << 20;

/// The maximum size of an encoded snapshot.
pub const SNAPSHOT_BYTES: usize = 64 << 20;

/// The maximum size of an area's setup, as JSON.
pub const SETUP_BYTES: usize = 16 << 20;

/// The maximum size of a ticket's `data`, as JSON. The join that carries it must fit in a datagram.
pub const PLAYER_DATA_BYTES: usize = 512;

/// How many reports may wait in storage for the backend's acknowledgement.
pub const REPORT_BACKLOG: usize = 100_000;

/// The maximum size of an exported area.
pub const EXPORT_BYTES: usize = 128 << 20;

/// How long a pointer counts after a client has last sent it. This is longer than
/// [`LONGEST_FLUSH`], because a watcher sends only when a write of the feed arrives.
pub const POINTER_LIFETIME: std::time::Duration = std::time::Duration::from_secs(5);

/// The least time between two updates of a pointer, or of the grid of all pointers.
pub const POINTER_INTERVAL: std::time::Duration = std::time::Duration::from_millis(500);

/// The maximum number of local players on one connection. A player's slot is the low three bits of
/// its id.
pub const LOCAL_PLAYERS: usize = 8;

/// The maximum input delay, in ticks.
pub const INPUT_DELAY_TICKS: u32 = 60;

/// How many commands one player may issue per second.
pub const COMMANDS_PER_SECOND: u32 = 30;

/// How many commands one player may have that are not final yet.
pub const PENDING_COMMANDS: usize = 64;

/// Tick numbers stay below this, so that neither a sum of ticks nor a tick's time overflows. It
/// allows 35 years at 1,000 ticks a second.
pub const TICKS: u64 = 1 << 40;

/// How many cheers and votes one client may send: per second, and in a burst.
pub const CROWD_INPUT: (u32, u32) = (5, 10);

/// The maximum number of ballots in one message, chosen to fit [`CLIENT_MESSAGE_BYTES`].
pub const BALLOTS_PER_MESSAGE: usize = 128;

/// The maximum number of voters in one poll. Each takes about 20 bytes on the host.
pub const POLL_VOTERS: usize = 1 << 21;

/// How many ballots may await their receipts on one relay or host. Further ballots are dropped, and
/// their voters resend them.
pub const PENDING_BALLOTS: usize = 1 << 17;

/// How many other areas a peer may watch.
pub const INTEREST: usize = 8;

/// The longest time between two writes to a watcher. It is under a third of the transport's idle
/// timeout, so that one lost packet ends no link.
pub const LONGEST_FLUSH: std::time::Duration = std::time::Duration::from_secs(4);

/// The maximum number of seats in a mesh. A checkpoint summary has an entry for up to twice as many
/// players, and must fit in a heartbeat.
pub const MESH_SEATS: usize = 24;

/// The maximum number of links of one peer in a mesh, and of members of a lobby.
pub const NEIGHBOURS: usize = 64;

/// How many link-state adverts a mesh peer stores. There is one for each peer that plays, or that
/// lies between two who do.
pub const ADVERTS: usize = 256;

/// How many facts a mesh peer stores. This is four times what all seats can produce during the hash
/// window.
pub const MESH_FACTS: usize = 1 << 16;

/// How many of a player's latest commands a mesh peer remembers, so that it can issue them again or
/// report them as failed.
pub const KEPT_COMMANDS: usize = 1024;

/// How many addresses of its own a lobby member may advertise.
pub const OWN_ADDRESSES: usize = 3;

/// How many of one client's inputs are traced per second. The host allows twice as many.
pub const TRACED_INPUTS: u32 = 1;

/// The maximum size of a ticket, which must fit in the hello.
pub const TICKET_BYTES: usize = 3 << 10;

/// How many messages a watcher may send: per second, and in a burst. The rate is four times that of
/// [`CROWD_INPUT`].
pub const WATCHER_MESSAGES: (u32, u32) = (20, 100);

/// The longest broadcast delay.
pub const LONGEST_DELAY: std::time::Duration = std::time::Duration::from_secs(300);

/// How far back a watcher can resume the feed. One that is further behind skips to the snapshot.
/// This leaves time to detect a dead relay even at the longest flush interval.
pub const RESUMABLE: std::time::Duration = std::time::Duration::from_secs(25);

/// The longest segment of the feed over HTTP.
pub const LONGEST_SEGMENT: std::time::Duration = std::time::Duration::from_secs(10);

/// The furthest back that a node can keep the feed for rewinding.
pub const LONGEST_REWIND: std::time::Duration = std::time::Duration::from_secs(3 * 3600);

/// The longest stretch of the past that a client may ask for at once.
pub const LONGEST_REPLAY: std::time::Duration = std::time::Duration::from_secs(300);

/// The maximum number of shards in a cluster. Each host reads every shard's Lease every 400 ms.
pub const SHARDS: u32 = 256;

/// How many other area hosts of a cluster one host keeps links to.
pub const HOSTS: usize = 64;

/// How many of an area's latest operator commands have their idempotency keys remembered.
pub const OPERATOR_COMMANDS: usize = 256;

/// The maximum size of the idempotency key of an operator's command, in UTF-8.
pub const COMMAND_KEY_BYTES: usize = 128;

/// The longest countdown before an area starts.
pub const LONGEST_WAIT: std::time::Duration = std::time::Duration::from_secs(30 * 86_400);
