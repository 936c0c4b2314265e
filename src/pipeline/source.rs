//! The files that a pipeline is read from, and places in them.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, bail};
use camino::{Utf8Path, Utf8PathBuf};

use super::builtin;

const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct Source {
    pub path: Utf8PathBuf,
    /// As messages show it.
    pub name: String,
    pub text: String,
}

/// A span of a file. Sources live as long as the process, so that templates and names can borrow from them.
#[derive(Clone, Copy)]
pub struct At {
    pub source: &'static Source,
    pub start: usize,
    pub end: usize,
}

impl At {
    pub fn new(source: &'static Source, span: Range<usize>) -> Self {
        Self { source, start: span.start, end: span.end }
    }

    /// What relative paths written here start from.
    pub fn folder(&self) -> &'static Utf8Path {
        self.source.path.parent().expect("a source's path is absolute")
    }

    pub fn text(&self) -> &'static str {
        self.source.text.get(self.start..self.end).unwrap_or_default()
    }

    /// The first `needle` within this span, or the whole span.
    pub fn narrow(self, needle: &str) -> Self {
        let found = self.text().find(needle).map(|offset| self.start + offset);
        found.map_or(self, |start| Self { start, end: start + needle.len(), ..self })
    }
}

/// The text of every file read, by path. A Slurm job reads this instead of files that may have been edited since.
pub type Snapshot = BTreeMap<Utf8PathBuf, String>;

#[derive(Default)]
pub struct Sources {
    read: Vec<&'static Source>,
    snapshot: Snapshot,
}

impl Sources {
    pub fn from_snapshot(snapshot: Snapshot) -> Self {
        Self { read: Vec::new(), snapshot }
    }

    /// In the order in which they were opened.
    pub fn iter(&self) -> impl Iterator<Item = &'static Source> {
        self.read.iter().copied()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.read.iter().map(|source| (source.path.clone(), source.text.clone())).collect()
    }

    /// `name` is a path, relative to `folder`, or `builtin:NAME`.
    pub fn open(&mut self, name: &str, folder: &Utf8Path) -> anyhow::Result<&'static Source> {
        let path = match name.strip_prefix("builtin:") {
            Some(builtin) => builtin::pipeline(builtin)?,
            None => camino::absolute_utf8(folder.join(name))?,
        };
        if let Some(source) = self.read.iter().find(|source| source.path == path) {
            return Ok(source);
        }
        let text = match self.snapshot.remove(&path) {
            Some(text) => text,
            None => read_text(&path).with_context(|| format!("cannot read {}", shown(&path)))?,
        };
        let source = Box::leak(Box::new(Source { name: shown(&path), path, text }));
        self.read.push(source);
        Ok(source)
    }
}

fn read_text(path: &Utf8Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        bail!(
            "it is over the limit of 16 MiB for a pipeline file; keep data in its own file and mention that with file()"
        );
    }
    let text = String::from_utf8(bytes).ok().context("it is not UTF-8; save it with that encoding")?;
    // A carriage return left in a multi-line command would reach the shell, and the key.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// A path as short as it can be said from the current folder.
pub fn shown(path: &Utf8Path) -> String {
    let relative = path.strip_prefix(crate::places::current_folder()).ok().filter(|rest| !rest.as_str().is_empty());
    builtin::shown(path).unwrap_or_else(|| relative.unwrap_or(path).to_string())
}
