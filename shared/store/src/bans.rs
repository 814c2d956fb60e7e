//! The file of bans. It has a line with its format, and then one identity on each line.

use std::collections::BTreeSet;

use hushnet_sync::admission::ClientId;

const HEADING: &str = "hushnet bans 1";

/// The identities in a file.
pub fn parse(text: &str) -> Result<BTreeSet<ClientId>, String> {
    let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    if lines.next().is_none_or(|(_, first)| first != HEADING) {
        return Err(format!("its first line is not \"{HEADING}\""));
    }
    let identity = |(number, line)| {
        ClientId::parse(line).ok_or(format!("line {number} is not 16 hexadecimal digits"))
    };
    lines.filter(|(_, line)| !line.is_empty()).map(identity).collect()
}

/// The file for some identities.
pub fn render(banned: &BTreeSet<ClientId>) -> String {
    let lines = [HEADING.to_owned()].into_iter().chain(banned.iter().map(ClientId::to_string));
    lines.map(|line| line + "\n").collect()
}
