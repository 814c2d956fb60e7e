//! The bans file: a heading with the format's number, and then one line for each identity.

use std::collections::BTreeMap;

use hushnet_base::ClientId;

const HEADING: &str = "hushnet bans 1";

/// An operator's latest decision on one identity.
///
/// The derived order says which of two decisions wins: the later one, and on a tie the ban.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BanStatus {
    /// When the decision was made, in milliseconds since the Unix epoch.
    pub time: u64,
    /// Whether the identity was banned, or its ban was lifted.
    pub banned: bool,
}

/// The status of each identity. A lifted ban is kept, so that a node that has missed the lifting
/// cannot bring the ban back.
pub type BanRecords = BTreeMap<ClientId, BanStatus>;

fn parse_line(line: &str) -> Option<(ClientId, BanStatus)> {
    let [identity, verb @ ("banned" | "lifted"), time] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some((
        ClientId::parse(identity)?,
        BanStatus { time: time.parse().ok()?, banned: verb == "banned" },
    ))
}

/// Parses the text of a bans file.
pub fn parse(text: &str) -> Result<BanRecords, String> {
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    if lines.next().is_none_or(|(_, first)| first != HEADING) {
        return Err(format!("its first line is not \"{HEADING}\""));
    }
    let ban_record = |(number, line)| {
        parse_line(line)
            .ok_or(format!("line {number} is not an identity, banned or lifted, and a time"))
    };
    lines.filter(|(_, line)| !line.is_empty()).map(ban_record).collect()
}

/// The text of the bans file that holds these records.
pub fn render(ban_records: &BanRecords) -> String {
    let line = |(client, &BanStatus { time, banned }): (&ClientId, &BanStatus)| {
        format!("{client} {} {time}\n", if banned { "banned" } else { "lifted" })
    };
    [format!("{HEADING}\n")].into_iter().chain(ban_records.iter().map(line)).collect()
}
