//! Reads a Chrome trace of any size in a fixed amount of memory.
//!
//! One thread unzips while others parse. Serde is several times faster on a slice than on a reader, so this walks
//! the two outer levels of the document itself and hands Serde one value at a time.

use std::io::{ErrorKind, Read};
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, anyhow, bail, ensure};
use camino::Utf8Path;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::event::{self, Event, Item};

const BLOCK: usize = 1 << 20;
const PARTS_PER_BLOCK: usize = 16;
/// A single event or header field.
const LARGEST_VALUE: usize = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const CUT_SHORT: &str = "it is cut short";

#[derive(Debug, Default)]
pub struct Header {
    pub rank: Option<usize>,
    pub world_size: Option<usize>,
    pub lists_gpus: bool,
    /// Events count their time from this Unix time, or from 0 in older traces.
    pub base_ns: u64,
}

/// Succeeds only if the file is whole: valid JSON to its end, with the right checksum if it is zipped.
pub fn read(path: &Utf8Path, on_event: impl FnMut(&Event)) -> anyhow::Result<Header> {
    let file = std::fs::File::open(path)?;
    match path.extension() {
        Some("gz") => parse(flate2::read::MultiGzDecoder::new(file), BLOCK, on_event),
        _ => parse(file, BLOCK, on_event),
    }
}

fn parse(mut source: impl Read + Send, block_size: usize, on_event: impl FnMut(&Event)) -> anyhow::Result<Header> {
    std::thread::scope(|scope| {
        let (sender, blocks) = sync_channel(2);
        scope.spawn(move || {
            loop {
                let mut block = Vec::with_capacity(block_size);
                let read = source.by_ref().take(block_size as u64).read_to_end(&mut block);
                if matches!(read, Ok(0)) || sender.send(read.map(|_| block)).is_err() {
                    break;
                }
            }
        });
        Cursor { blocks, buffer: Vec::new(), at: 0, part_size: block_size / PARTS_PER_BLOCK, is_fresh: false }
            .document(on_event)
    })
}

struct Cursor {
    blocks: Receiver<std::io::Result<Vec<u8>>>,
    buffer: Vec<u8>,
    at: usize,
    part_size: usize,
    /// The buffer has been refilled since it was last parsed in parallel.
    is_fresh: bool,
}

impl Cursor {
    fn document(mut self, mut on_event: impl FnMut(&Event)) -> anyhow::Result<Header> {
        #[derive(Deserialize)]
        struct Distributed {
            rank: Option<usize>,
            world_size: Option<usize>,
        }
        let (mut header, mut has_events) = (Header::default(), false);
        if self.refill()? && self.buffer.starts_with(BYTE_ORDER_MARK) {
            self.at = BYTE_ORDER_MARK.len();
        }
        self.each(b'{', b'}', |cursor| {
            let key: String = cursor.value()?;
            cursor.expect(b':')?;
            match key.as_str() {
                "traceEvents" => {
                    has_events = true;
                    cursor.each(b'[', b']', |cursor| cursor.events(&mut on_event))?;
                }
                "distributedInfo" => {
                    if let Some(Distributed { rank, world_size }) = cursor.value()? {
                        (header.rank, header.world_size) = (rank, world_size);
                    }
                }
                "deviceProperties" => header.lists_gpus = !cursor.value::<Vec<IgnoredAny>>()?.is_empty(),
                "baseTimeNanoseconds" => header.base_ns = cursor.value()?,
                _ => _ = cursor.value::<IgnoredAny>()?,
            }
            Ok(())
        })?;
        ensure!(self.peek()?.is_none(), "something follows its JSON");
        ensure!(has_events, "it has no traceEvents");
        Ok(header)
    }

    /// Walks the items of an object or array.
    fn each(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.expect(open)?;
        let mut more = self.peek()? != Some(close);
        while more {
            item(self)?;
            more = self.peek()? == Some(b',');
            self.at += usize::from(more);
        }
        self.expect(close)
    }

    /// One item or more. The last is parsed alone, which deals with the ends of blocks and of the list, and with errors.
    fn events(&mut self, on_event: &mut impl FnMut(&Event)) -> anyhow::Result<()> {
        if std::mem::take(&mut self.is_fresh) {
            self.at += event::parse_leading(&self.buffer[self.at..], self.part_size, on_event);
        }
        self.advance(|rest| {
            let (item, length) = first::<Item>(rest)?;
            item.into_event().iter().for_each(&mut *on_event);
            Ok(((), length))
        })
    }

    fn value<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        // A number that ends with the buffer may go on in the next block.
        self.advance(|rest| first(rest).and_then(|found| if found.1 < rest.len() { Ok(found) } else { Err(None) }))
    }

    /// Tries `parse` on more and more of the input. Serde does not call every cut value an early end, hence any error.
    fn advance<T>(&mut self, mut parse: impl FnMut(&[u8]) -> Parsed<T>) -> anyhow::Result<T> {
        loop {
            match parse(&self.buffer[self.at..]) {
                Ok((value, length)) => {
                    self.at += length;
                    return Ok(value);
                }
                Err(error) => {
                    let too_large = self.buffer.len() - self.at > LARGEST_VALUE;
                    if too_large || !self.refill()? {
                        match error.filter(|error| !error.is_eof()) {
                            Some(error) => bail!("it is not valid: {error} of one value"),
                            None if too_large => bail!("it holds a value of more than {} MiB", LARGEST_VALUE >> 20),
                            None => bail!(CUT_SHORT),
                        }
                    }
                }
            }
        }
    }

    fn expect(&mut self, byte: u8) -> anyhow::Result<()> {
        let found = self.peek()?.context(CUT_SHORT)?;
        ensure!(found == byte, "it is not valid: expected `{}`, found `{}`", byte as char, found.escape_ascii());
        self.at += 1;
        Ok(())
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> anyhow::Result<Option<u8>> {
        loop {
            let rest = self.buffer[self.at..].trim_ascii_start();
            self.at = self.buffer.len() - rest.len();
            if let Some(&byte) = rest.first() {
                return Ok(Some(byte));
            }
            if !self.refill()? {
                return Ok(None);
            }
        }
    }

    /// At least doubles what is unread, so that retries take linear time. False at the end of the file.
    fn refill(&mut self) -> anyhow::Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        self.is_fresh = true;
        let unread = self.buffer.len();
        while self.buffer.len() <= (2 * unread).min(LARGEST_VALUE)
            && let Ok(block) = self.blocks.recv()
        {
            self.buffer.extend_from_slice(&block.map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => anyhow!(CUT_SHORT),
                _ => error.into(),
            })?);
        }
        Ok(self.buffer.len() > unread)
    }
}

/// A value and its length in bytes. An error of `None` means that the input ended first.
type Parsed<T> = Result<(T, usize), Option<serde_json::Error>>;

fn first<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Parsed<T> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let value = values.next().ok_or(None)??;
    Ok((value, values.byte_offset()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = r#" {"a": -1.5e+3, "traceEvents": [
        {"args": {"s": "}, {}, {\"", "correlation": 7}, "ph": "X", "cat": "kernel", "name": "é\n", "ts": 1.25e2, "dur": "3"},
        {"ph": "M", "args": {"inner": [{}, {"ph": "X", "name": "in", "ts": 1}, {"ph": "X", "name": "in", "ts": 1}, {}]}},
        {"ph": "X", "name": "b", "ts": 1} , {"ph": "X", "name": "c", "ts": 1},{"ph": "X", "name": "d", "ts": 1},
        {"ph": "X", "name": "untimed", "ts": null}, {"ph": "X", "name": "untimed", "ts": "NaN"}
      ], "more": [{}, {"ph": "X", "name": "outside", "ts": 1}, {}], "baseTimeNanoseconds": 123456789, "distributedInfo": {"rank": 3}}"#;

    #[test]
    fn blocks_and_parts_may_end_anywhere() {
        for block_size in 1..=TRACE.len() * PARTS_PER_BLOCK {
            let mut events = Vec::new();
            let header = parse(TRACE.as_bytes(), block_size, |event| {
                events.push((event.name.to_string(), event.start, event.duration, event.correlation));
            });
            let header = header.unwrap();
            assert_eq!((header.base_ns, header.rank), (123456789, Some(3)));
            assert_eq!(events[0], ("é\n".into(), 125.0, 3.0, Some(7)));
            assert_eq!(events[1..].iter().map(|event| &*event.0).collect::<String>(), "bcd", "{block_size}");
        }
    }

    #[test]
    fn an_editors_byte_order_mark_and_line_ends_change_nothing() {
        let saved = format!("\u{feff}{}", TRACE.replace('\n', "\r\n"));
        assert_eq!(parse(saved.as_bytes(), BLOCK, |_| ()).unwrap().rank, Some(3));
    }

    #[test]
    fn only_a_whole_document_passes() {
        for end in 0..TRACE.len() {
            assert!(parse(&TRACE.as_bytes()[..end], 7, |_| ()).is_err(), "{end}");
        }
        for bad in [r#"{"traceEvents": [{},]}"#, r#"{"traceEvents": [{} {}]}"#, r#"{"traceEvents": []} x"#, "{}", "[]"]
        {
            assert!(parse(bad.as_bytes(), 64, |_| ()).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_endless_value_is_refused() {
        let error = parse(b"{\"a\": \"".chain(std::io::repeat(b'x')), BLOCK, |_| ()).unwrap_err();
        assert_eq!(error.to_string(), "it holds a value of more than 16 MiB");
    }
}
