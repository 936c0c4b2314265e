//! Weka traces: one JSON object a session, as a folder of files or as the lines of one. Each request states its
//! whole prompt, and a subagent holds requests of its own.

use std::ops::Range;

use anyhow::{Context, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::prefixes::{BlockId, Prefixes};
use super::{Kind, Request, Tokens, Trace};

#[derive(Deserialize)]
#[serde(expecting = "a Weka trace")]
struct Record {
    id: String,
    block_size: Tokens,
    hash_id_scope: Option<String>,
    requests: Vec<Entry>,
}

/// A request, or a subagent if it has `requests`.
#[derive(Deserialize)]
#[serde(expecting = "a request or a subagent")]
struct Entry {
    #[serde(rename = "in", alias = "input_length")]
    input: Option<Tokens>,
    #[serde(rename = "out", alias = "output_length")]
    output: Option<Tokens>,
    #[serde(default)]
    hash_ids: Vec<BlockId>,
    requests: Option<Vec<Entry>>,
}

/// A record without its hash ids, which are nearly all of its size.
struct Session {
    id: String,
    block_size: u64,
    requests: Vec<Request>,
}

impl Session {
    fn new(record: Record) -> anyhow::Result<Self> {
        let Record { id, block_size, hash_id_scope, requests } = record;
        ensure!(hash_id_scope.is_none_or(|scope| scope == "local"), "{id}: AIPerf needs a hash_id_scope of \"local\"");
        let mut session = Self { id, block_size: block_size.0.into(), requests: Vec::new() };
        session.add_agent(&requests, &mut Prefixes::default())?;
        Ok(session)
    }

    fn add_agent(&mut self, entries: &[Entry], prefixes: &mut Prefixes) -> anyhow::Result<()> {
        let mut turn = 0;
        for entry in entries {
            match (&entry.requests, entry.input, entry.output) {
                (Some(subagent), ..) => self.add_agent(subagent, prefixes)?,
                (None, Some(Tokens(prompt)), Some(Tokens(output))) => {
                    let (prompt, output) = (u64::from(prompt), u64::from(output));
                    let cached = prompt.min(prefixes.insert(&entry.hash_ids) as u64 * self.block_size);
                    self.requests.push(Request { session: 0, turn, prompt, output, cached });
                    turn += 1;
                }
                _ => bail!("{}: request {} lacks `in` or `out`", self.id, self.requests.len() + 1),
            }
        }
        Ok(())
    }
}

/// The JSON values of a text, each with its place.
fn values<T: DeserializeOwned>(text: &str) -> impl Iterator<Item = serde_json::Result<(T, Range<usize>)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    std::iter::from_fn(move || {
        let start = stream.byte_offset();
        Some(stream.next()?.map(|value| (value, start..stream.byte_offset())))
    })
}

/// The files that AIPerf would read, in its order, but for hidden ones such as the `._*` that macOS adds to archives.
fn files(folder: &Utf8Path) -> anyhow::Result<Vec<Utf8PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir_utf8().with_context(|| format!("cannot read {folder}"))? {
        let entry = entry?;
        if entry.file_name().ends_with(".json") && !entry.file_name().starts_with('.') {
            files.push(entry.into_path());
        }
    }
    ensure!(!files.is_empty(), "{folder} holds no Weka traces (*.json); for JSONL, name the file");
    files.sort();
    Ok(files)
}

pub fn read_file(text: &str, first: usize) -> anyhow::Result<Trace> {
    join(values(text).take(first).map(|value| Session::new(value?.0)))
}

pub fn read_folder(folder: &Utf8Path, first: usize) -> anyhow::Result<Trace> {
    let read = |file: &Utf8PathBuf| {
        let text = crate::text::read(file)?;
        let session = serde_json::from_str(&text).map_err(Into::into).and_then(Session::new);
        session.with_context(|| format!("cannot read {file}"))
    };
    let sessions: Vec<_> = files(folder)?.par_iter().take(first).map(read).collect();
    join(sessions)
}

fn join(sessions: impl IntoIterator<Item = anyhow::Result<Session>>) -> anyhow::Result<Trace> {
    let sessions = sessions.into_iter().collect::<Result<Vec<_>, _>>()?;
    let (mut ids, mut requests) = (FxHashSet::default(), Vec::new());
    for (index, session) in sessions.iter().enumerate() {
        ensure!(ids.insert(&session.id), "two traces have the id {:?}", session.id);
        requests.extend(session.requests.iter().map(|request| Request { session: index, ..*request }));
    }
    let block_size = sessions.first().map_or(0, |session| session.block_size);
    Ok(Trace { kind: Kind::Weka, requests, sessions: sessions.len(), block_size })
}

/// Copies the first traces, one for each item of `keep`, where that is true.
pub fn copy_file(text: &str, keep: &[bool], to: &Utf8Path) -> anyhow::Result<()> {
    kept(values::<IgnoredAny>(text), keep).try_for_each(|(index, value)| save(&text[value?.1], index, to))
}

pub fn copy_folder(folder: &Utf8Path, keep: &[bool], to: &Utf8Path) -> anyhow::Result<()> {
    kept(files(folder)?.iter(), keep).try_for_each(|(index, file)| save(&crate::text::read(file)?, index, to))
}

fn kept<T>(traces: impl Iterator<Item = T>, keep: &[bool]) -> impl Iterator<Item = (usize, T)> {
    traces.take(keep.len()).enumerate().filter(|(index, _)| keep[*index])
}

fn save(trace: &str, index: usize, folder: &Utf8Path) -> anyhow::Result<()> {
    Ok(std::fs::write(folder.join(format!("{index:07}.json")), trace.trim())?)
}
