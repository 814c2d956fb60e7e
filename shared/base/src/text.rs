//! Makes text from the network safe to print.

/// Truncates untrusted text to 400 characters, and replaces those that are not safe to print on one
/// line.
pub fn printable(text: &str) -> String {
    text.chars().take(400).map(|c| if is_unprintable(c) { '?' } else { c }).collect()
}

/// Whether `c` is a control character, a line separator or a bidirectional formatting character.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
