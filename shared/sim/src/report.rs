//! What a game reports to the studio's backend.

use serde::{Serialize, de::DeserializeOwned};

/// The maximum size of one report, as JSON.
pub const REPORT_BYTES: usize = 64 << 10;
/// The maximum number of reports of one tick.
const REPORTS_PER_TICK: usize = 64;
/// The maximum total size of the reports of one tick.
const REPORT_BYTES_PER_TICK: usize = 4 * REPORT_BYTES;

/// Why a report was not made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReportError {
    /// The report takes this many bytes as JSON, which is over 64 KiB.
    #[error("a report takes {0} bytes as JSON, and the limit is {REPORT_BYTES}")]
    TooLarge(usize),
    /// This tick has already reported as much as one tick may. Report the rest in the next tick.
    #[error("a tick may make {REPORTS_PER_TICK} reports, of {REPORT_BYTES_PER_TICK} bytes in all")]
    TooMany,
    /// The value has no form in JSON, for this reason.
    #[error("a report cannot be written as JSON: {0}")]
    Invalid(String),
}

/// The reports of one tick.
#[derive(Clone, Debug, Default)]
pub struct TickReports {
    /// Each report, as JSON.
    pub accepted: Vec<String>,
    /// The last error, which the host logs in case the game has ignored it.
    pub refused: Option<ReportError>,
}

impl TickReports {
    pub(crate) fn add(&mut self, report: &impl Serialize) -> Result<(), ReportError> {
        self.try_add(report).inspect_err(|error| self.refused = Some(error.clone()))
    }

    fn try_add(&mut self, report: &impl Serialize) -> Result<(), ReportError> {
        let json = serde_json::to_string(report)
            .map_err(|cause| ReportError::Invalid(cause.to_string()))?;
        if json.len() > REPORT_BYTES {
            return Err(ReportError::TooLarge(json.len()));
        }
        let total = json.len() + self.accepted.iter().map(String::len).sum::<usize>();
        if self.accepted.len() >= REPORTS_PER_TICK || total > REPORT_BYTES_PER_TICK {
            return Err(ReportError::TooMany);
        }
        self.accepted.push(json);
        Ok(())
    }
}

/// A report of a final tick, in a game that has no host to deliver it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reported {
    pub(crate) tick: u64,
    pub(crate) json: String,
    pub(crate) is_revocable: bool,
}

impl Reported {
    #[doc(hidden)]
    pub fn new(tick: u64, json: String, is_revocable: bool) -> Self {
        Self { tick, json, is_revocable }
    }

    /// The tick that made the report.
    pub fn tick(&self) -> u64 {
        self.tick
    }

    /// The report, as JSON.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The report, or `None` if it is not a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.json).ok()
    }

    /// Whether the report's tick may still be undone. In a mesh or a local game this is always so,
    /// because no server has stored the tick.
    pub fn is_revocable(&self) -> bool {
        self.is_revocable
    }
}
