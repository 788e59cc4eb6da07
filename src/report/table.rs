//! Rows of other people's text, as a table or as JSON lines.

use serde_json::Value;

use super::json;
use super::text::{Text, Tone, one_line};
use crate::secrets;

const GAP: usize = 2;
/// A longer cell is shown whole, but does not widen its column for every other row.
const WIDEST_COLUMN: usize = 48;

pub fn table(headings: &[&str], rows: &[Vec<String>]) {
    let headings: Vec<String> = headings.iter().map(ToString::to_string).collect();
    let mut widths = vec![0; headings.len()];
    for row in std::iter::once(&headings).chain(rows) {
        for (width, cell) in widths.iter_mut().zip(row) {
            let needed = console::measure_text_width(&one_line(cell));
            *width = needed.min(WIDEST_COLUMN).max(*width);
        }
    }
    // No line ends in spaces.
    widths.pop();
    let mut text = Text::out();
    let body = rows.iter().map(|row| (Tone::Plain, row));
    for (tone, row) in std::iter::once((Tone::Bold, &headings)).chain(body) {
        for (index, cell) in row.iter().enumerate() {
            match widths.get(index) {
                Some(width) => text.cell(tone, cell, *width).spaces(GAP),
                None => text.cell(tone, cell, 0),
            };
        }
        text.end();
    }
    text.print();
}

pub fn json_line(mut object: Value) {
    secrets::redact_json(&mut object);
    json::print(&object.to_string());
}
