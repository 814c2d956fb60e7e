//! Makes text from the network safe to print.

/// Truncates untrusted text to 400 characters, and replaces those that are not safe to print on one
/// line.
pub fn printable(text: &str) -> String {
    text.chars().take(400).map(|c| if is_unprintable(c) { '?' } else { c }).collect()
}

/// The reason for a kick or a ban, as it is stored and shown to the client.
pub fn operator_reason(text: &str) -> String {
    let text = printable(text.trim());
    text[..text.floor_char_boundary(crate::limits::REASON_BYTES)].trim_end().to_owned()
}

/// Whether `c` is a control character, a line separator or a bidirectional formatting character.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
