//! What a person sees of a run.

mod figures;
pub mod plan;
mod progress;
pub mod summary;

pub use self::progress::{Line, Progress};

/// A stage's text without the escapes and control characters that would act on a terminal.
pub fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).chars().filter(|c| !c.is_control() || matches!(c, '\t' | '\n')).collect()
}

/// Aligned columns. Those whose index is in `numeric` are aligned to the right.
pub fn table(rows: &[Vec<String>], numeric: std::ops::Range<usize>) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| console::measure_text_width(cell)).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..columns).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let side = if numeric.contains(&column) { console::Alignment::Right } else { console::Alignment::Left };
            console::pad_str(cell, widths[column], side, None)
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// Writes to stderr, which may have gone with its terminal.
pub fn say(text: &str) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}
