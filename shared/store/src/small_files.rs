//! The formats of the files that hold a header and exactly one record.

use std::time::Duration;

use hushnet_proto::{Base, Controls, Report};
use prost::Message;

use crate::format::{FRAME, HEADER, check_header, payload, record};

/// A message that is stored as a file of its own. Such a file is only ever replaced as a whole, so
/// it cannot be torn, and every fault in it is damage.
pub trait SmallFile: Message + Default {
    /// The file's first bytes, and the number of its format.
    const FORMAT: (&'static [u8; 8], u32);
    /// What an error calls this kind of file.
    const KIND: &'static str;

    /// The bytes of the file.
    fn to_file(&self) -> Vec<u8> {
        [&Self::FORMAT.0[..], &Self::FORMAT.1.to_le_bytes(), &record(self)].concat()
    }

    /// The message in a file, or what is wrong with the file.
    fn from_file(file: &[u8]) -> Result<Self, String> {
        check_header(file, Self::FORMAT, Self::KIND)?;
        let message = payload(file, HEADER)?.ok_or(format!("it is damaged at byte {HEADER}"))?;
        let end = HEADER + FRAME + message.len();
        if end < file.len() {
            return Err(format!("it is damaged at byte {end}"));
        }
        Self::decode(message).map_err(|cause| format!("its record cannot be read: {cause}"))
    }
}

impl SmallFile for Controls {
    const FORMAT: (&'static [u8; 8], u32) = (b"hushctrl", 1);
    const KIND: &'static str = "file of controls";
}

impl SmallFile for Report {
    const FORMAT: (&'static [u8; 8], u32) = (b"hushrprt", 1);
    const KIND: &'static str = "report";
}

/// An exported area is one base, with its setup.
impl SmallFile for Base {
    const FORMAT: (&'static [u8; 8], u32) = (b"hushxprt", 1);
    const KIND: &'static str = "file that `admin export` wrote";
}

/// Says which journal of an area was begun last, so that its removal can be noticed.
#[derive(Message)]
pub(crate) struct NewestMarker {
    /// The tick of that journal's base.
    #[prost(uint64, tag = "1")]
    pub base: u64,
}

impl SmallFile for NewestMarker {
    const FORMAT: (&'static [u8; 8], u32) = (b"hushlast", 1);
    const KIND: &'static str = "marker of the newest journal";
}

/// The time at which an event starts, and the wait from which it was computed.
#[derive(Clone, Copy, Message)]
pub struct StartTime {
    #[prost(uint64, tag = "1")]
    wait_ns: u64,
    #[prost(uint64, tag = "2")]
    since_1970_ns: u64,
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl StartTime {
    /// The start that is `wait` after `now`, which counts from the Unix epoch.
    pub fn new(wait: Duration, now: Duration) -> Self {
        Self { wait_ns: nanoseconds(wait), since_1970_ns: nanoseconds(now.saturating_add(wait)) }
    }

    /// Whether this start time was computed from `wait`.
    pub fn is_for(&self, wait: Duration) -> bool {
        self.wait_ns == nanoseconds(wait)
    }

    /// The start time, counted from the Unix epoch.
    pub fn instant(&self) -> Duration {
        Duration::from_nanos(self.since_1970_ns)
    }
}

impl SmallFile for StartTime {
    const FORMAT: (&'static [u8; 8], u32) = (b"hushstrt", 1);
    const KIND: &'static str = "file of the start time";
}
