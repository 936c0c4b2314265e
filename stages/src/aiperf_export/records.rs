//! `profile_export.jsonl`: one line a request. Blocks of lines are parsed in parallel and only numbers are kept.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use rayon::prelude::*;

use super::line::Line;
pub use super::line::Request;
use crate::outcome::Busy;

const BLOCK_BYTES: u64 = 512 << 10;
const LONGEST_LINE_BYTES: u64 = 64 << 20;

#[derive(Debug, Default)]
pub struct Records {
    /// Those of the measured phase that succeeded.
    pub requests: Vec<Request>,
    pub total: u64,
    pub warmup: u64,
    /// Failures by kind, those of the warmup included.
    pub errors: BTreeMap<String, u64>,
    pub measured_errors: u64,
    /// Measured errors that are context overflows, in words that AIPerf does not know.
    pub uncounted_overflows: u64,
    pub busy: Option<Busy>,
    /// The first fault, as the rest of a sentence about the file. Every sound line is still counted.
    pub damage: Option<String>,
}

impl Records {
    pub fn read(file: impl Read + Send) -> Self {
        let mut parts: Vec<_> = blocks(file)
            .par_bridge()
            .map(|(first_line, block)| match block {
                Ok(block) => (first_line, Self::parse(&block, first_line)),
                Err(error) => {
                    let damage = Some(format!("cannot be read past line {first_line}: {error}"));
                    (first_line, Self { damage, ..Self::default() })
                }
            })
            .collect();
        parts.sort_unstable_by_key(|(first_line, _)| *first_line);
        // Growing this list step by step would set the peak of a rollup's memory.
        let requests = Vec::with_capacity(parts.iter().map(|(_, part)| part.requests.len()).sum());
        parts.into_iter().fold(Self { requests, ..Self::default() }, |all, (_, part)| all.followed_by(part))
    }

    fn parse(block: &[u8], first_line: usize) -> Self {
        let mut records = Self::default();
        let mut rest = block.strip_prefix("\u{feff}".as_bytes()).unwrap_or(block);
        for number in first_line.. {
            let (line, after) = rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1));
            rest = after;
            if line.is_empty() {
                break;
            }
            if line.trim_ascii().is_empty() {
                continue;
            }
            match Line::parse(line.trim_ascii()) {
                Ok(parsed) => records.add(parsed),
                Err(_) if records.damage.is_some() => {}
                Err(_) if !line.ends_with(b"\n") => records.damage = Some(format!("is cut off in line {number}")),
                Err(error) => records.damage = Some(format!("has no record in line {number}: {error}")),
            }
        }
        records.requests.shrink_to_fit();
        records
    }

    fn add(&mut self, line: Line) {
        let is_measured = line.is_measured();
        self.total += 1;
        self.warmup += u64::from(!is_measured);
        if let Some(busy) = line.busy() {
            self.widen_busy(busy);
        }
        if let Some(category) = line.error_category() {
            *self.errors.entry(category).or_default() += 1;
            self.measured_errors += u64::from(is_measured);
            self.uncounted_overflows += u64::from(is_measured && line.is_uncounted_overflow());
        } else if is_measured {
            self.requests.push(line.into_request());
        }
    }

    fn widen_busy(&mut self, more: Busy) {
        let busy = self.busy.get_or_insert(more);
        *busy = Busy { start_ns: busy.start_ns.min(more.start_ns), end_ns: busy.end_ns.max(more.end_ns) };
    }

    fn followed_by(mut self, later: Self) -> Self {
        self.requests.extend(later.requests);
        self.total += later.total;
        self.warmup += later.warmup;
        self.measured_errors += later.measured_errors;
        self.uncounted_overflows += later.uncounted_overflows;
        for (category, count) in later.errors {
            *self.errors.entry(category).or_default() += count;
        }
        if let Some(busy) = later.busy {
            self.widen_busy(busy);
        }
        self.damage = self.damage.or(later.damage);
        self
    }

    /// From the start of the first request to the end of the last, in Unix nanoseconds.
    pub fn measured_ns(&self) -> Option<Range<u64>> {
        let start = self.requests.iter().map(|request| request.start_ns).filter(|ns| *ns > 0).min()?;
        let end = self.requests.iter().map(|request| request.end_ns).max()?;
        (start < end).then_some(start..end)
    }

    /// The sum of one count over the requests, or `None` if none has it.
    pub fn tokens(&self, count: impl Fn(&Request) -> Option<u32>) -> Option<u64> {
        self.requests.iter().filter_map(count).map(u64::from).reduce(|sum, count| sum + count)
    }
}

/// Runs of whole lines, each with the number of its first line. An error is the last item.
fn blocks(file: impl Read) -> impl Iterator<Item = (usize, io::Result<Vec<u8>>)> {
    let mut reader = Some(BufReader::new(file));
    let mut next_line = 1;
    std::iter::from_fn(move || {
        let first_line = next_line;
        match read_block(reader.as_mut()?) {
            Ok(block) if block.is_empty() => None,
            Ok(block) => {
                next_line += memchr::memchr_iter(b'\n', &block).count();
                Some((first_line, Ok(block)))
            }
            Err(error) => {
                reader = None;
                Some((first_line, Err(error)))
            }
        }
    })
}

fn read_block(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut block = Vec::with_capacity(BLOCK_BYTES as usize * 9 / 8);
    reader.take(BLOCK_BYTES).read_to_end(&mut block)?;
    if reader.take(LONGEST_LINE_BYTES).read_until(b'\n', &mut block)? as u64 == LONGEST_LINE_BYTES {
        return Err(io::Error::other("a line is over the limit of 64 MiB"));
    }
    Ok(block)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn line(phase: &str, start_ns: u64, error: Value) -> String {
        let metadata =
            json!({ "benchmark_phase": phase, "request_start_ns": start_ns, "request_end_ns": start_ns + 5 });
        format!("{}\n", json!({ "metadata": metadata, "metrics": {}, "error": error }))
    }

    #[test]
    fn a_failed_warmup_request_is_not_a_measured_error() {
        let failure = json!({ "type": "Timeout" });
        let lines =
            [line("warmup", 10, failure.clone()), line("profiling", 20, failure), line("profiling", 30, json!({}))];
        let records = Records::read(lines.concat().as_bytes());
        assert_eq!((records.total, records.warmup, records.measured_errors, records.requests.len()), (3, 1, 1, 1));
        assert_eq!(records.errors["Timeout"], 2);
        assert_eq!(records.busy, Some(Busy { start_ns: 10, end_ns: 35 }));
    }

    #[test]
    fn order_and_line_numbers_hold_across_blocks() {
        let mut lines: Vec<_> = (1..=20_000).map(|start_ns| line("profiling", start_ns, Value::Null)).collect();
        lines[14_999] = "{\"metadata\":\n".into();
        lines[17_999] = "?\n".into();
        let records = Records::read(lines.concat().as_bytes());
        assert_eq!(records.requests.len(), 19_998);
        assert!(records.requests.is_sorted_by_key(|request| request.start_ns));
        assert!(records.damage.unwrap().starts_with("has no record in line 15000"));
    }

    #[test]
    fn a_line_without_end_is_given_up() {
        assert!(Records::read(io::repeat(b' ')).damage.unwrap().contains("64 MiB"));
    }
}
