//! A reader of JSON that leaves out what is inside every array within an array.
//!
//! Nearly all of a `server_metrics_export.json` is `series[].timeslices[]`, and of a Weka trace
//! `requests[].hash_ids[]`. Passing over those with `memchr` is several times as fast as letting a JSON parser skip them.

use std::io::{self, BufRead, BufReader, Read};

pub struct Outline<R> {
    json: R,
    open_arrays: u32,
    in_string: bool,
    /// The last chunk ended in a backslash.
    escaping: bool,
}

impl<R: Read> Outline<R> {
    /// Ready for a parser: buffered, and without a byte-order mark.
    pub fn buffered(json: R) -> io::Result<BufReader<Self>> {
        let mut outline = BufReader::with_capacity(256 << 10, Self::new(json));
        if outline.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
            outline.consume(3);
        }
        Ok(outline)
    }

    fn new(json: R) -> Self {
        Self { json, open_arrays: 0, in_string: false, escaping: false }
    }

    /// Moves the bytes to keep to the front, and returns their number.
    fn shorten(&mut self, chunk: &mut [u8]) -> usize {
        let (mut kept, mut done) = (0, 0);
        while done < chunk.len() {
            let was_hidden = self.open_arrays > 1;
            let end = done + self.advance(&chunk[done..]);
            let keep_from = match (was_hidden, self.open_arrays > 1) {
                (false, _) => done,
                (true, false) => end - 1,
                (true, true) => end,
            };
            chunk.copy_within(keep_from..end, kept);
            kept += end - keep_from;
            done = end;
        }
        kept
    }

    /// Passes over the bytes up to and including the next bracket or backslash, and returns their number.
    fn advance(&mut self, bytes: &[u8]) -> usize {
        if std::mem::take(&mut self.escaping) {
            return 1;
        }
        let length = memchr::memchr3(b'[', b']', b'\\', bytes).map_or(bytes.len(), |at| at + 1);
        self.in_string ^= memchr::memchr_iter(b'"', &bytes[..length]).count() % 2 == 1;
        match (bytes[length - 1], self.in_string) {
            (b'\\', true) => self.escaping = true,
            (b'[', false) => self.open_arrays = self.open_arrays.saturating_add(1),
            (b']', false) => self.open_arrays = self.open_arrays.saturating_sub(1),
            _ => {}
        }
        length
    }
}

impl<R: Read> Read for Outline<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.json.read(buffer)?;
            let kept = self.shorten(&mut buffer[..read]);
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::Value;

    use super::*;

    fn random_text(rng: &mut Rng) -> String {
        (0..rng.usize(..5)).map(|_| rng.choice(['[', ']', '"', '\\', '\n', 'é', 'a']).unwrap()).collect()
    }

    fn random_json(rng: &mut Rng, depth: u32) -> Value {
        match rng.u8(..if depth == 0 { 2 } else { 6 }) {
            0 => random_text(rng).into(),
            1 => rng.u8(..).into(),
            2 | 3 => (0..rng.u8(..4)).map(|_| random_json(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (random_text(rng), random_json(rng, depth - 1))).collect(),
        }
    }

    fn emptied(value: Value, in_array: bool) -> Value {
        match value {
            Value::Array(_) if in_array => Value::Array(Vec::new()),
            Value::Array(items) => items.into_iter().map(|item| emptied(item, true)).collect(),
            Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, emptied(value, in_array))).collect(),
            plain => plain,
        }
    }

    #[test]
    fn it_empties_the_inner_arrays_of_any_json_however_that_is_chunked() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..2_000 {
            let value = random_json(&mut rng, 5);
            let text = value.to_string();
            let outline = BufReader::with_capacity(rng.usize(1..40), Outline::new(text.as_bytes()));
            assert_eq!(serde_json::from_reader::<_, Value>(outline).unwrap(), emptied(value, false), "{text}");
        }
    }
}
