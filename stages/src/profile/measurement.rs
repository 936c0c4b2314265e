//! Follows AIPerf's measured phase in the background, so that a slow reply delays no capture.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::aiperf_progress::Client;

const POLL: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(10);

pub fn now_ns() -> u64 {
    jiff::Timestamp::now().as_nanosecond() as u64
}

#[derive(Clone, Copy, Default)]
struct Seen {
    start_ns: Option<u64>,
    seconds: Option<f64>,
    load_has_ended: bool,
}

pub struct Measurement {
    seen: Arc<Mutex<Seen>>,
    /// The engine signals a companion when its stage has ended.
    signalled: Arc<AtomicBool>,
}

impl Measurement {
    pub fn follow(api_url: &str) -> anyhow::Result<Self> {
        let measurement = Self { seen: Arc::default(), signalled: Arc::default() };
        for signal in [SIGTERM, SIGINT, SIGHUP] {
            signal_hook::flag::register(signal, measurement.signalled.clone())?;
        }
        let (client, seen, launched_ns) = (Client::new(api_url), measurement.seen.clone(), now_ns());
        std::thread::spawn(move || {
            loop {
                // A phase that began before this process is an earlier client's.
                if let Ok(progress) = client.get()
                    && progress.measured().is_none_or(|phase| phase.start_ns >= Some(launched_ns))
                {
                    let mut seen = seen.lock().unwrap();
                    seen.load_has_ended |= progress.load_has_ended();
                    if let Some(phase) = progress.measured() {
                        seen.start_ns = phase.start_ns;
                        seen.seconds = seen.seconds.or(phase.expected_duration_sec);
                    }
                }
                std::thread::sleep(POLL);
            }
        });
        Ok(measurement)
    }

    /// How long it is meant to last, unless it ends after a number of requests.
    pub fn seconds(&self) -> Option<f64> {
        self.seen.lock().unwrap().seconds
    }

    pub fn has_ended(&self) -> bool {
        self.signalled.load(Ordering::Relaxed) || self.seen.lock().unwrap().load_has_ended
    }

    /// `None` if the client ended before it measured.
    pub fn wait_for_start(&self) -> Option<u64> {
        let start_ns = || self.seen.lock().unwrap().start_ns;
        while start_ns().is_none() && !self.has_ended() {
            std::thread::sleep(TICK);
        }
        start_ns()
    }

    /// False if it ended first.
    pub fn wait_until(&self, due_ns: u64) -> bool {
        while now_ns() < due_ns && !self.has_ended() {
            std::thread::sleep(TICK);
        }
        !self.has_ended()
    }
}
