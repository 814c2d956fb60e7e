//! Formats JSON objects as text tables.

use ratatui::text::Span;
use serde_json::Value;

/// Formats a field as one line of plain text. Null, false and empty values become a dash.
fn cell(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(false) => "-".to_owned(),
        Value::Bool(true) => "yes".to_owned(),
        Value::String(text) if text.is_empty() => "-".to_owned(),
        Value::String(text) => text.replace(char::is_control, " "),
        Value::Array(all) if all.is_empty() => "-".to_owned(),
        Value::Array(all) => all.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// The cells of a row. `columns` is a space-separated list of field names.
pub(crate) fn cells(row: &Value, columns: &str) -> Vec<String> {
    let field = |column: &str| match (column, cell(&row[column])) {
        ("kind" | "role", name) => {
            name.trim_start_matches("EVENT_KIND_").trim_start_matches("ROLE_").to_lowercase()
        }
        (_, text) => text,
    };
    columns.split(' ').map(field).collect()
}

/// Formats a heading and one line per row. Columns that are empty in every row are left out.
pub(crate) fn lines(rows: &[Value], columns: &str) -> Vec<String> {
    let mut table = vec![columns.split(' ').map(str::to_uppercase).collect::<Vec<_>>()];
    table.extend(rows.iter().map(|row| cells(row, columns)));
    let mut lines = vec![String::new(); table.len()];
    let width = |text: &str| Span::raw(text).width();
    for column in
        (0..table[0].len()).filter(|&column| table[1..].iter().any(|row| row[column] != "-"))
    {
        let widest = table.iter().map(|row| width(&row[column])).max().unwrap_or(0);
        for (line, row) in lines.iter_mut().zip(&table) {
            line.push_str(&row[column]);
            line.push_str(&" ".repeat(widest + 2 - width(&row[column])));
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}
