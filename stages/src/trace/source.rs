//! The file or folder that holds a trace, in either format.

use anyhow::{Context, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Kind, Trace, mooncake, weka};

pub struct Source<'a> {
    path: &'a Utf8Path,
    /// `None` for a folder. A file is read only once, since it may be a pipe.
    text: Option<String>,
}

impl<'a> Source<'a> {
    pub fn open(path: &'a Utf8Path) -> anyhow::Result<Self> {
        Ok(Self { path, text: if path.is_dir() { None } else { Some(crate::text::read(path)?) } })
    }

    pub fn parse(&self, first: usize, block_size: Option<u64>) -> anyhow::Result<Trace> {
        let path = self.path;
        let trace = match &self.text {
            None => weka::read_folder(path, first)?,
            Some(text) => self.parse_file(text, first, block_size).with_context(|| format!("cannot read {path}"))?,
        };
        ensure!(!trace.requests.is_empty(), "{path} holds no requests");
        Ok(trace)
    }

    fn parse_file(&self, text: &str, first: usize, block_size: Option<u64>) -> anyhow::Result<Trace> {
        #[derive(Deserialize)]
        struct FirstRecord {
            requests: Option<IgnoredAny>,
        }
        ensure!(!text.trim_start().starts_with('['), "it is a JSON list, and a trace has one object a line");
        match serde_json::Deserializer::from_str(text).into_iter::<FirstRecord>().next() {
            Some(Ok(FirstRecord { requests: Some(_) })) => weka::read_file(text, first),
            Some(Err(error)) if self.path.extension() == Some("json") => Err(error.into()),
            _ => mooncake::read(text, first, block_size),
        }
    }

    /// AIPerf stops at a byte-order mark and knows nothing of `#N`, so it replays this copy of the sessions to keep.
    pub fn write_copy(&self, trace: &Trace, keep: &[bool], out: &Utf8Path) -> anyhow::Result<Utf8PathBuf> {
        let copy = out.join(if trace.kind == Kind::Mooncake { "trace.jsonl" } else { "traces" });
        ensure!(!copy.exists(), "{copy} exists already; give --out a new folder");
        let folder = if trace.kind == Kind::Mooncake { out } else { &copy };
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {folder}"))?;
        let keep_lines = trace.requests.iter().map(|request| keep[request.session]);
        let written = match (&self.text, trace.kind) {
            (None, _) => weka::copy_folder(self.path, keep, &copy),
            (Some(text), Kind::Weka) => weka::copy_file(text, keep, &copy),
            (Some(text), Kind::Mooncake) => mooncake::copy(text, keep_lines, &copy),
        };
        written.with_context(|| format!("cannot write {copy}"))?;
        Ok(copy)
    }
}
