//! Replacing secrets in a stream, wherever its blocks happen to be cut.

use std::io::{self, Write};

const MASK: &[u8] = b"***";

pub struct Masked<W> {
    inner: W,
    /// The longest first, so that one that holds another is masked whole.
    secrets: Vec<Vec<u8>>,
    /// An end that may be the start of a secret.
    held: Vec<u8>,
}

impl<W: Write> Masked<W> {
    pub fn new(inner: W, secrets: &[String]) -> Self {
        let mut secrets: Vec<_> =
            secrets.iter().filter(|secret| !secret.is_empty()).map(|secret| secret.as_bytes().to_vec()).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { inner, secrets, held: Vec::new() }
    }

    fn drain(&mut self, at_end: bool) -> io::Result<()> {
        let finders: Vec<_> = self.secrets.iter().map(memchr::memmem::Finder::new).collect();
        let begins_secret = |start: &usize| {
            self.secrets
                .iter()
                .any(|secret| secret.len() > self.held.len() - start && secret.starts_with(&self.held[*start..]))
        };
        let longest = self.secrets.first().map_or(0, Vec::len);
        let undecided =
            (self.held.len().saturating_sub(longest)..self.held.len()).find(begins_secret).filter(|_| !at_end);
        let undecided = undecided.unwrap_or(self.held.len());
        let mut found: Vec<_> = finders
            .iter()
            .flat_map(|finder| finder.find_iter(&self.held).map(|start| (start, start + finder.needle().len())))
            .collect();
        found.sort_unstable();
        let (mut masked, mut done) = (Vec::with_capacity(self.held.len()), 0);
        for (start, end) in found.into_iter().filter(|(start, _)| *start < undecided) {
            if start >= done {
                masked.extend(self.held[done..start].iter().chain(MASK));
            }
            done = done.max(end);
        }
        masked.extend(&self.held[done..undecided.max(done)]);
        self.held.drain(..undecided.max(done));
        self.inner.write_all(&masked)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.drain(true).map(|()| self.inner)
    }
}

impl<W: Write> Write for Masked<W> {
    fn write(&mut self, block: &[u8]) -> io::Result<usize> {
        self.held.extend(block);
        self.drain(false).map(|()| block.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub fn text(text: &str, secrets: &[String]) -> String {
    if secrets.is_empty() {
        return text.to_owned();
    }
    let mut masked = Masked::new(Vec::new(), secrets);
    let bytes = masked.write_all(text.as_bytes()).and_then(|()| masked.finish()).expect("writing to memory");
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let stream = b"a hunter2 b hunter2-long c hunter hun";
        for size in 1..stream.len() {
            let mut masked = Masked::new(Vec::new(), &["hunter2".into(), "hunter2-long".into()]);
            stream.chunks(size).for_each(|block| masked.write_all(block).unwrap());
            assert_eq!(
                String::from_utf8(masked.finish().unwrap()).unwrap(),
                "a *** b *** c hunter hun",
                "blocks of {size}"
            );
        }
    }
}
