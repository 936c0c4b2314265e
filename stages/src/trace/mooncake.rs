//! mooncake_trace JSONL: one request a line. Lines with one `session_id` are one conversation, and each of its
//! prompts holds all earlier turns and their replies.

use std::borrow::Cow;
use std::io::{BufWriter, Write};

use anyhow::{Context, bail};
use camino::Utf8Path;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::prefixes::{BlockId, Prefixes};
use super::{Kind, Request, Tokens, Trace};
use crate::text::{Borrowed, parse_record};

/// AIPerf's default, and that of Mooncake's own traces.
const USUAL_BLOCK_SIZE: u64 = 512;
/// Lines parsed in parallel at a time.
const BATCH: usize = 1 << 14;

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    session_id: Option<Borrowed<'a>>,
    input_length: Option<Tokens>,
    output_length: Option<Tokens>,
    hash_ids: Option<Vec<BlockId>>,
}

#[derive(Clone, Copy, Default)]
struct Session {
    turns: u64,
    tokens: u64,
}

/// The records with their line numbers. Files that were joined with `cat` have byte-order marks inside too.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim())).filter(|(_, line)| !line.is_empty())
}

fn parse(number: usize, line: &str) -> anyhow::Result<Record<'_>> {
    parse_record(line).with_context(|| format!("line {number} is not a mooncake_trace record"))
}

pub fn read(text: &str, first: usize, block_size: Option<u64>) -> anyhow::Result<Trace> {
    let mut lines = lines(text).take(first);
    let mut parse_batch = || -> Vec<_> {
        let batch: Vec<_> = lines.by_ref().take(BATCH).collect();
        batch.into_par_iter().map(|(number, line)| (number, parse(number, line))).collect()
    };
    let (mut builder, mut batch) = (Builder::default(), parse_batch());
    while !batch.is_empty() {
        let add_batch = || batch.into_iter().try_for_each(|(number, record)| builder.add(number, record?));
        let (added, next) = rayon::join(add_batch, &mut parse_batch);
        batch = added.map(|()| next)?;
    }
    let Builder { mut requests, sessions, shared_blocks, block_sizes, .. } = builder;
    let block_size = block_sizes.choose(block_size)?;
    for (request, blocks) in requests.iter_mut().filter(|request| request.turn == 0).zip(shared_blocks) {
        request.cached = request.prompt.min(blocks * block_size);
    }
    Ok(Trace { kind: Kind::Mooncake, requests, sessions: sessions.len(), block_size })
}

#[derive(Default)]
struct Builder<'a> {
    requests: Vec<Request>,
    sessions: Vec<Session>,
    session_by_id: FxHashMap<Cow<'a, str>, usize>,
    prefixes: Prefixes,
    /// Of each session's first turn. Later turns follow a reply of the server, so no other session has them.
    shared_blocks: Vec<u64>,
    block_sizes: BlockSizes,
}

impl<'a> Builder<'a> {
    fn add(&mut self, line: usize, record: Record<'a>) -> anyhow::Result<()> {
        let Some(Tokens(input @ 1..)) = record.input_length else {
            bail!("line {line} has no input_length above 0; prompts given as text or messages cannot be sized");
        };
        let (input, output) = (u64::from(input), u64::from(record.output_length.unwrap_or_default().0));
        let blocks = record.hash_ids.unwrap_or_default();
        self.block_sizes.narrow(line, input, blocks.len() as u64);
        let new_session = self.sessions.len();
        let session = match record.session_id {
            Some(Borrowed(id)) if !id.is_empty() => *self.session_by_id.entry(id).or_insert(new_session),
            _ => new_session,
        };
        if session == new_session {
            self.sessions.push(Session::default());
            self.shared_blocks.push(self.prefixes.insert(&blocks) as u64);
        }
        let Session { turns, tokens } = self.sessions[session];
        self.requests.push(Request { session, turn: turns, prompt: tokens + input, output, cached: tokens });
        self.sessions[session] = Session { turns: turns + 1, tokens: tokens + input + output };
        Ok(())
    }
}

/// Copies the first records, one for each item of `keep`, where that is true.
pub fn copy(text: &str, keep: impl Iterator<Item = bool>, to: &Utf8Path) -> anyhow::Result<()> {
    let mut file = BufWriter::new(std::fs::File::create(to)?);
    for ((_, line), _) in lines(text).zip(keep).filter(|(_, keep)| *keep) {
        writeln!(file, "{line}")?;
    }
    Ok(file.flush()?)
}

/// The format does not state its block size, but each record bounds it: only its last block may be partial.
#[derive(Default)]
struct BlockSizes {
    /// Below this, the hash ids of some record would cover only a part of its input. AIPerf allows that.
    covering: u64,
    /// Above this, the record on this line would have more hash ids than blocks. AIPerf refuses that.
    largest: Option<(u64, usize)>,
}

impl BlockSizes {
    fn narrow(&mut self, line: usize, tokens: u64, blocks: u64) {
        if blocks > 0 {
            self.covering = self.covering.max(tokens.div_ceil(blocks));
        }
        if blocks > 1 {
            let bound = ((tokens - 1) / (blocks - 1), line);
            self.largest = Some(self.largest.map_or(bound, |largest| largest.min(bound)));
        }
    }

    fn choose(&self, given: Option<u64>) -> anyhow::Result<u64> {
        let Some((largest, line)) = self.largest else { return Ok(given.unwrap_or(USUAL_BLOCK_SIZE)) };
        let implied = if self.covering == largest { largest } else { self.covering.next_power_of_two() };
        let size = given.or((implied <= largest).then_some(implied)).unwrap_or(USUAL_BLOCK_SIZE);
        (size <= largest).then_some(size).with_context(|| {
            format!(
                "line {line} has too many hash_ids for blocks of {size} tokens; give the block size, at most {largest}"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block_size(records: &[(u64, usize)], given: Option<u64>) -> anyhow::Result<u64> {
        let line =
            |&(tokens, ids): &(u64, usize)| format!("{{\"input_length\":{tokens},\"hash_ids\":{:?}}}\n", vec![1; ids]);
        Ok(read(&records.iter().map(line).collect::<String>(), usize::MAX, given)?.block_size)
    }

    #[test]
    fn the_block_size_is_what_the_records_imply() {
        assert_eq!(block_size(&[(117, 2), (197, 4)], None).unwrap(), 64);
        assert_eq!(block_size(&[(1415, 3), (120, 1)], None).unwrap(), 512);
        assert_eq!(block_size(&[(200, 2), (101, 2)], None).unwrap(), 100);
        assert_eq!(block_size(&[(5000, 1), (70, 0)], None).unwrap(), 512);
        assert_eq!(block_size(&[(5000, 2), (600, 2)], None).unwrap(), 512);
        assert_eq!(block_size(&[(117, 2)], Some(16)).unwrap(), 16);
    }

    #[test]
    fn a_block_size_that_aiperf_would_refuse_names_the_line() {
        let error = block_size(&[(600, 2), (117, 2)], Some(512)).unwrap_err().to_string();
        assert!(error.starts_with("line 2 has too many hash_ids") && error.ends_with("at most 116"), "{error}");
    }

    #[test]
    fn turns_accumulate_and_first_turns_share_blocks() {
        let text = r#"
            {"session_id":"é","input_length":100,"output_length":10,"hash_ids":[1,2]}
            {"session_id":"b","input_length":128,"output_length":5,"hash_ids":[1,3]}
            {"session_id":"\u00e9","input_length":20.0,"output_length":7,"hash_ids":[1]}
            {"session_id":"","input_length":100,"output_length":null,"hash_ids":[1,2]}
            {"session_id":"","input_length":128,"hash_ids":[-4,3]}"#;
        let trace = read(text, usize::MAX, None).unwrap();
        let seen: Vec<_> = trace.requests.iter().map(|r| (r.session, r.turn, r.prompt, r.output, r.cached)).collect();
        assert_eq!(
            seen,
            [(0, 0, 100, 10, 0), (1, 0, 128, 5, 64), (0, 1, 130, 7, 110), (2, 0, 100, 0, 100), (3, 0, 128, 0, 0)]
        );
    }
}
