//! Formats JSON objects as text tables.

use comfy_table::{Table, presets::NOTHING};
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
    let has_value = |column: &&str| rows.iter().any(|row| cells(row, column) != ["-"]);
    let columns = columns.split(' ').filter(has_value).collect::<Vec<_>>().join(" ");
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(columns.to_uppercase().split(' '));
    table.add_rows(rows.iter().map(|row| cells(row, &columns)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}
