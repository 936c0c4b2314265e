//! Reading text as people save it, and printing it to readers who may have gone.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, anyhow, ensure};
use camino::Utf8Path;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Reads UTF-8, without the byte-order mark that some editors add.
pub fn read(path: &Utf8Path) -> anyhow::Result<String> {
    let mut text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    // In place, since a request trace can be large.
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

pub fn read_json<T: DeserializeOwned>(path: &Utf8Path) -> anyhow::Result<T> {
    serde_json::from_str(&read(path)?).with_context(|| format!("cannot parse {path}"))
}

/// Parses a trimmed line of a JSONL file. The error names no line, since only the caller knows which it is.
pub fn parse_record<'a, T: Deserialize<'a>>(line: &'a str) -> anyhow::Result<T> {
    // Serde would also fill a struct from a list.
    ensure!(line.starts_with('{'), "it is not a JSON object");
    serde_json::from_str(line).map_err(|error| anyhow!(error.to_string().replace(" at line 1 column ", " at column ")))
}

/// An optional string of a record. Serde borrows a bare `Cow` field, but copies one inside an `Option`.
#[derive(Deserialize)]
pub struct Borrowed<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// For a command whose exit code is a verdict: as an error, a closed stdout would end it early and with success.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// A line on stderr. Unlike `eprintln!`, it does not panic when that is closed.
pub fn remark(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
