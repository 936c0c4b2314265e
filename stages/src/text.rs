//! Reading small text files as people save them.

use anyhow::Context;
use camino::Utf8Path;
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
