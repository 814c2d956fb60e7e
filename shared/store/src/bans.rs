//! The file of bans. It has a line with its format, and then the last ruling on each identity.

use std::collections::BTreeMap;

use hushnet_base::ClientId;

const HEADING: &str = "hushnet bans 1";

/// For each identity: the time of its last ruling, in milliseconds since 1970, and whether that
/// was a ban. A lifted ban is kept, so that a node which has missed it cannot bring the ban back.
pub type BanRecords = BTreeMap<ClientId, (u64, bool)>;

fn parse_line(line: &str) -> Option<(ClientId, (u64, bool))> {
    let [identity, verb @ ("banned" | "lifted"), time] =
        line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some((ClientId::parse(identity)?, (time.parse().ok()?, verb == "banned")))
}

/// The rulings in a file.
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

/// The file for some rulings.
pub fn render(ban_records: &BanRecords) -> String {
    let line = |(client, &(time, banned)): (&ClientId, _)| {
        format!("{client} {} {time}\n", if banned { "banned" } else { "lifted" })
    };
    [format!("{HEADING}\n")].into_iter().chain(ban_records.iter().map(line)).collect()
}
