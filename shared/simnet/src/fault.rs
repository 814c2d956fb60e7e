//! Faults, and their syntax: `KIND:WHO@START[+LENGTH]`.

use std::{fmt, str::FromStr, time::Duration};

use hushnet_base::limits::LONGEST_DELAY;

/// The largest clock skew, in parts per million: half speed, or one and a half times speed.
const MAX_SKEW: i64 = 500_000;

/// The name of a node in a simulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    /// The area's host. In a cluster, this is the host that the Lease names when a fault starts.
    Host,
    /// In a cluster: the standby that the Lease names when a fault starts.
    Standby,
    /// One of a cluster's hosts.
    Pod(usize),
    /// A cluster's directory.
    Directory,
    /// A cluster's Lease store. A crash makes it unavailable, but loses no data.
    Leases,
    /// A cluster's object storage. A crash makes it unavailable, but loses no data.
    Storage,
    /// A relay. Outside a cluster, relays form a chain that starts at the host.
    Relay(usize),
    /// A client whose local players are bots.
    Player(usize),
    /// A client that only watches.
    Watcher(usize),
    /// A client that sends well-formed messages which the stock client never would.
    Rogue(usize),
}

/// What a fault does to the nodes that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The nodes are partitioned from all others, but still reach each other.
    Cut,
    /// Everything that the nodes send is lost.
    Mute,
    /// The nodes' processes are frozen.
    Pause,
    /// The nodes die without closing their links. If the fault has a length, they restart after it,
    /// keeping only their identity and, for a host, its stored data.
    Crash,
    /// The nodes are absent until the fault's start time.
    Join,
    /// The nodes' final game state is altered, which causes a desync.
    Corrupt,
    /// An operator pauses the host's area.
    Halt,
    /// An operator sets a broadcast delay of this many milliseconds.
    Delay(u32),
    /// An operator sends the game a copy of the most recent bot command.
    Command,
    /// A standalone host crashes, and its disk loses or tears the writes that were not synced.
    PowerCut,
    /// A standalone host crashes, and its disk is emptied.
    Wipe,
    /// A standalone host crashes, and its area's newest journal is removed.
    Rewind,
    /// A standalone host crashes, and its disk is restored from a backup that is 3 s old.
    Restore,
    /// A standalone host's disk is full.
    Fill,
    /// In a cluster: the nodes drain and exit. If the fault has a length, they restart after it,
    /// whether or not they have finished draining.
    Drain,
    /// The host puts the area to sleep, even though it is in use.
    Sleep,
    /// The nodes' clocks run fast by this many parts per million, or slow if it is negative.
    Skew(i64),
}

/// A failure that is injected into some nodes at a set time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What happens.
    pub kind: FaultKind,
    /// The nodes that it happens to.
    pub who: Vec<Who>,
    /// When the fault starts, measured from the start of the run.
    pub start: Duration,
    /// How long the fault lasts. With `None` it lasts until
    /// [`Scenario::length`](crate::Scenario::length), except that a node that has crashed or
    /// drained never restarts.
    pub length: Option<Duration>,
}

/// The nodes whose names have no number.
const UNNUMBERED: [(&str, Who); 5] = [
    ("host", Who::Host),
    ("standby", Who::Standby),
    ("directory", Who::Directory),
    ("leases", Who::Leases),
    ("storage", Who::Storage),
];

const NAMES: [(&str, FaultKind); 15] = [
    ("command", FaultKind::Command),
    ("power-cut", FaultKind::PowerCut),
    ("wipe", FaultKind::Wipe),
    ("rewind", FaultKind::Rewind),
    ("restore", FaultKind::Restore),
    ("fill", FaultKind::Fill),
    ("drain", FaultKind::Drain),
    ("sleep", FaultKind::Sleep),
    ("cut", FaultKind::Cut),
    ("mute", FaultKind::Mute),
    ("pause", FaultKind::Pause),
    ("crash", FaultKind::Crash),
    ("join", FaultKind::Join),
    ("corrupt", FaultKind::Corrupt),
    ("halt", FaultKind::Halt),
];

impl FaultKind {
    /// Whether the fault kills the process.
    pub(crate) fn kills(self) -> bool {
        self == Self::Crash || self.is_disk_fault() && self != Self::Fill
    }

    pub(crate) fn is_disk_fault(self) -> bool {
        matches!(self, Self::PowerCut | Self::Wipe | Self::Rewind | Self::Restore | Self::Fill)
    }

    pub(crate) fn is_an_order(self) -> bool {
        matches!(self, Self::Halt | Self::Delay(_) | Self::Command)
    }

    pub(crate) fn is_instant(self) -> bool {
        matches!(self, Self::Join | Self::Corrupt | Self::Sleep | Self::Command)
    }
}

impl Who {
    /// Whether the node is a server rather than a client.
    pub fn is_server(self) -> bool {
        !matches!(self, Self::Player(_) | Self::Watcher(_) | Self::Rogue(_))
    }
}

impl FromStr for Who {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |prefix: char| text.strip_prefix(prefix)?.parse().ok();
        let single = UNNUMBERED.iter().find(|(name, _)| *name == text).map(|&(_, who)| who);
        single.or(number('a').map(Self::Pod)).or(number('p').map(Self::Player))
            .or(number('r').map(Self::Relay))
            .or(number('w').map(Self::Watcher))
            .ok_or_else(|| {
                format!("{text:?} is not a node: name p0, p1, …, w0, w1, …, r0, r1, …, a0, a1, …, host, standby, directory, leases or storage")
            })
    }
}

impl FromStr for FaultKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(ppm) = text.strip_prefix("skew=") {
            let ppm = ppm.parse().ok().filter(|ppm| (-MAX_SKEW..=MAX_SKEW).contains(ppm));
            let range = || format!("a skew is a whole number from -{MAX_SKEW} to {MAX_SKEW}");
            return ppm.map(Self::Skew).ok_or_else(range);
        }
        if let Some(delay) = text.strip_prefix("delay=") {
            let delay =
                humantime::parse_duration(delay).ok().filter(|delay| *delay <= LONGEST_DELAY);
            let range = || format!("a delay is a time of up to {LONGEST_DELAY:?}, like delay=5s");
            return delay.map(|delay| Self::Delay(delay.as_millis() as u32)).ok_or_else(range);
        }
        NAMES.iter().find(|(name, _)| *name == text).map(|&(_, kind)| kind).ok_or_else(|| {
            format!(
                "{text:?} is not a fault: use cut, mute, pause, crash, join, corrupt, halt, command, delay=TIME, power-cut, wipe, rewind, restore, fill, drain, sleep or skew=PPM"
            )
        })
    }
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shape = || "a fault is KIND:WHO@START[+LENGTH], like cut:p0@10s+400ms".to_owned();
        let (kind, rest) = text.split_once(':').ok_or_else(shape)?;
        let (who, when) = rest.split_once('@').ok_or_else(shape)?;
        let (start, length) = when.split_once('+').map_or((when, None), |(s, l)| (s, Some(l)));
        let time = |text: &str| {
            humantime::parse_duration(text)
                .map_err(|_| format!("{text:?} is not a time: write it like 400ms, 10s or 2m"))
        };
        let fault = Self {
            kind: kind.parse()?,
            who: who.split(',').map(str::parse).collect::<Result<_, _>>()?,
            start: time(start)?,
            length: length.map(time).transpose()?,
        };
        if fault.kind.is_instant() && length.is_some() {
            return Err(format!("{kind} happens in an instant, and takes no length"));
        }
        if (fault.kind.is_an_order() || fault.kind.is_disk_fault()) && fault.who != [Who::Host] {
            return Err(format!("{kind} can only strike the host"));
        }
        Ok(fault)
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(number) => write!(f, "a{number}"),
            Self::Relay(number) => write!(f, "r{number}"),
            Self::Player(number) => write!(f, "p{number}"),
            Self::Watcher(number) => write!(f, "w{number}"),
            Self::Rogue(number) => write!(f, "x{number}"),
            single => {
                f.write_str(UNNUMBERED.iter().find(|(_, who)| who == single).map_or("", |s| s.0))
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            FaultKind::Skew(ppm) => write!(f, "skew={ppm}")?,
            FaultKind::Delay(millis) => write!(f, "delay={millis}ms")?,
            _ => {}
        }
        let name = NAMES.iter().find(|(_, kind)| *kind == self.kind).map_or("", |(name, _)| name);
        let who: Vec<_> = self.who.iter().map(Who::to_string).collect();
        write!(f, "{name}:{}@{}ms", who.join(","), self.start.as_millis())?;
        self.length.map_or(Ok(()), |length| write!(f, "+{}ms", length.as_millis()))
    }
}
