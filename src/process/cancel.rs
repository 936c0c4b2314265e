//! Whether the user has asked this run to end.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::time::Duration;

static FIRST_SIGNAL: AtomicI32 = AtomicI32::new(0);
static SIGNALS: AtomicU32 = AtomicU32::new(0);

pub fn record(signal: i32) {
    let _ = FIRST_SIGNAL.compare_exchange(0, signal, Ordering::SeqCst, Ordering::SeqCst);
    SIGNALS.fetch_add(1, Ordering::SeqCst);
}

pub fn signal() -> Option<i32> {
    Some(FIRST_SIGNAL.load(Ordering::SeqCst)).filter(|signal| *signal != 0)
}

pub fn requested() -> bool {
    signal().is_some()
}

/// A second signal: no more grace.
pub fn insisted() -> bool {
    SIGNALS.load(Ordering::SeqCst) > 1
}

#[derive(Debug)]
pub struct Cancelled;

impl std::fmt::Display for Cancelled {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("cancelled")
    }
}

impl std::error::Error for Cancelled {}

/// Tries until `attempt` gives something, ever more slowly. It is told when the wait is long enough to mention.
pub fn wait_for<T>(mut attempt: impl FnMut(bool) -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    const SLOWEST: Duration = Duration::from_millis(50);
    let mut pause = Duration::from_micros(200);
    loop {
        if requested() {
            return Err(Cancelled.into());
        }
        if let Some(found) = attempt(pause == SLOWEST)? {
            return Ok(found);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(SLOWEST);
    }
}
