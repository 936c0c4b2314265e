//! Reading and copying logs of any size in little memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use camino::Utf8Path;

/// Of a longer log the results keep this much of each end. The cache has all of it.
const KEPT_END_BYTES: u64 = 128 << 20;

pub fn pack(source: &Utf8Path, target: &Path) -> io::Result<()> {
    let (mut from, mut to) = (File::open(source)?, File::create(target)?);
    let length = from.metadata()?.len();
    if length > 2 * KEPT_END_BYTES {
        io::copy(&mut (&from).take(KEPT_END_BYTES), &mut to)?;
        writeln!(to, "\n[pipe: {} left out here]", crate::units::size(length - 2 * KEPT_END_BYTES))?;
        from.seek(SeekFrom::Start(length - KEPT_END_BYTES))?;
    }
    io::copy(&mut from, &mut to).map(drop)
}

/// The last lines that are not blank, fit to print: of a line that redraws itself, only its last state.
pub fn tail(path: &Utf8Path, count: usize) -> String {
    const MOST_BYTES: u64 = 16 * 1024;
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_BYTES)))?;
        file.take(MOST_BYTES).read_to_end(&mut bytes)
    });
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> =
        text.lines().filter_map(|line| line.rsplit('\r').find(|state| !state.trim().is_empty())).collect();
    lines[lines.len().saturating_sub(count)..]
        .iter()
        .map(|line| crate::ui::printable(line))
        .collect::<Vec<_>>()
        .join("\n")
}
