//! The bans file: a heading with the format's number, and then one line for each identity.

use std::collections::BTreeMap;

use hushnet_base::{ClientId, operator_reason};

/// The headings of formats 1 and 2. A file has format 2 if any of its lines has a reason.
const HEADINGS: [&str; 2] = ["hushnet bans 1", "hushnet bans 2"];

/// An operator's latest decision on one identity.
///
/// The derived order says which of two decisions wins: the later one, and on a tie the ban.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BanStatus {
    /// When the decision was made, in milliseconds since the Unix epoch.
    pub time: u64,
    /// Whether the identity was banned, or its ban was lifted.
    pub banned: bool,
    /// The operator's reason for a ban. It may be empty.
    pub reason: String,
}

/// The status of each identity. A lifted ban is kept, so that a node that has missed the lifting
/// cannot bring the ban back.
pub type BanRecords = BTreeMap<ClientId, BanStatus>;

/// Takes the first word off a line.
fn take_word<'a>(line: &mut &'a str) -> &'a str {
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    *line = rest.trim_start();
    word
}

fn parse_line(mut line: &str) -> Option<(ClientId, BanStatus)> {
    let [identity, verb @ ("banned" | "lifted"), time] = [(); 3].map(|()| take_word(&mut line))
    else {
        return None;
    };
    let (time, banned, reason) = (time.parse().ok()?, verb == "banned", operator_reason(line));
    Some((ClientId::parse(identity)?, BanStatus { time, banned, reason }))
}

/// Parses the text of a bans file.
pub fn parse(text: &str) -> Result<BanRecords, String> {
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    if lines.next().is_none_or(|(_, first)| !HEADINGS.contains(&first)) {
        return Err(format!("its first line is not \"{}\" or \"{}\"", HEADINGS[0], HEADINGS[1]));
    }
    let ban_record = |(number, line)| {
        parse_line(line)
            .ok_or(format!("line {number} is not an identity, banned or lifted, and a time"))
    };
    lines.filter(|(_, line)| !line.is_empty()).map(ban_record).collect()
}

/// The text of the bans file that holds these records.
pub fn render(ban_records: &BanRecords) -> String {
    let line = |(client, BanStatus { time, banned, reason }): (&ClientId, &BanStatus)| {
        let verb = if *banned { "banned" } else { "lifted" };
        format!("{}\n", format!("{client} {verb} {time} {reason}").trim_end())
    };
    let heading = HEADINGS[usize::from(ban_records.values().any(|it| !it.reason.is_empty()))];
    [format!("{heading}\n")].into_iter().chain(ban_records.iter().map(line)).collect()
}
