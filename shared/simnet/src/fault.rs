//! Faults, and their syntax: `KIND:WHO@START[+LENGTH]`.

use std::{fmt, str::FromStr, time::Duration};

use hushnet_base::limits::LONGEST_DELAY;

/// A clock that is off by more than half is no clock.
const MOST_SKEW: i64 = 500_000;

/// A node of a simulated event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    /// The area's host. In a cluster it is whichever the Lease names when a fault starts.
    Host,
    /// In a cluster: the standby that the Lease names when a fault starts.
    Standby,
    /// One of a cluster's hosts.
    Pod(usize),
    /// A cluster's directory.
    Directory,
    /// Its store of Leases, which loses nothing in a crash.
    Leases,
    /// Its storage, which loses nothing in a crash.
    Storage,
    /// A relay. The first follows the host, and each other one follows the one before it.
    Relay(usize),
    /// A client with bots.
    Player(usize),
    /// A client without.
    Watcher(usize),
    /// A client that sends well-formed messages which the stock client never would.
    Rogue(usize),
}

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// They reach each other and nobody else.
    Cut,
    /// What they send is lost.
    Mute,
    /// They are frozen.
    Pause,
    /// They vanish. With a length they start again, with no memory but their identity and a
    /// host's journal.
    Crash,
    /// They first appear at the start.
    Join,
    /// Their final state is altered.
    Corrupt,
    /// An operator pauses the host's area.
    Halt,
    /// An operator sets a broadcast delay of so many milliseconds.
    Delay(u32),
    /// An operator sends the game the command that a bot has last issued.
    Command,
    /// A host on its own crashes, and its disk loses or tears what was not synced.
    PowerCut,
    /// It crashes, and starts again with an empty disk.
    Wipe,
    /// It crashes, and its area's newest journal is moved away.
    Rewind,
    /// It crashes, and its disk is restored from a backup that is 3 s old.
    Restore,
    /// Its disk is full.
    Fill,
    /// In a cluster: they drain and exit, and start again after the length, drained or not.
    Drain,
    /// The host puts its area to sleep, though it is wanted.
    Sleep,
    /// Their clock gains this many parts per million.
    Skew(i64),
}

/// Something that goes wrong for some nodes, for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What.
    pub kind: FaultKind,
    /// For whom.
    pub who: Vec<Who>,
    /// From when.
    pub start: Duration,
    /// For how long, or until all faults heal.
    pub length: Option<Duration>,
}

const SINGLES: [(&str, Who); 5] = [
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
    /// Whether the process dies.
    pub(crate) fn kills(self) -> bool {
        self == Self::Crash || self.strikes_the_disk() && self != Self::Fill
    }

    pub(crate) fn strikes_the_disk(self) -> bool {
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
    /// Whether it is no participant.
    pub fn is_server(self) -> bool {
        !matches!(self, Self::Player(_) | Self::Watcher(_) | Self::Rogue(_))
    }
}

impl FromStr for Who {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |prefix: char| text.strip_prefix(prefix)?.parse().ok();
        let single = SINGLES.iter().find(|(name, _)| *name == text).map(|&(_, who)| who);
        single.or(number('a').map(Self::Pod)).or(number('p').map(Self::Player))
            .or(number('r').map(Self::Relay))
            .or(number('w').map(Self::Watcher))
            .ok_or_else(|| {
                format!("{text:?} is nobody: name p0, p1, …, w0, w1, …, r0, r1, …, a0, a1, …, host, standby, directory, leases or storage")
            })
    }
}

impl FromStr for FaultKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(ppm) = text.strip_prefix("skew=") {
            let ppm = ppm.parse().ok().filter(|ppm| (-MOST_SKEW..=MOST_SKEW).contains(ppm));
            let range = || format!("a skew is a whole number from -{MOST_SKEW} to {MOST_SKEW}");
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
                "{text:?} is no fault: use cut, mute, pause, crash, join, corrupt, halt, command, delay=TIME, power-cut, wipe, rewind, restore, fill, drain, sleep or skew=PPM"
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
                .map_err(|_| format!("{text:?} is no time: write it like 400ms, 10s or 2m"))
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
        if (fault.kind.is_an_order() || fault.kind.strikes_the_disk()) && fault.who != [Who::Host] {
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
                f.write_str(SINGLES.iter().find(|(_, who)| who == single).map_or("", |s| s.0))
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
