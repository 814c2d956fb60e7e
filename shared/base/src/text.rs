//! Makes text from other machines safe to print.

/// Another machine's text, cut short and made safe to print on one line.
pub fn printable(text: &str) -> String {
    text.chars().take(400).map(|c| if is_unprintable(c) { '?' } else { c }).collect()
}

/// Control characters, line separators, and the marks that reorder the text around them.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
