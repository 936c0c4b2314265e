//! Following a running AIPerf: its progress, the moment when it is done with the server, and its end.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use regex::bytes::Regex;

use super::client::{Client, LOG};
use crate::{aiperf_progress, progress};

const TICK: Duration = Duration::from_millis(50);
/// Each answer costs the client some CPU.
const ASK_EVERY: Duration = Duration::from_millis(500);
/// How long a stalled client gets to export what it has.
const LAST_EXPORT: Duration = Duration::from_secs(20);
/// It follows the last response and the last scrape of the server's metrics, in AIPerf and in InferenceX's fork of it.
const SHUTDOWN_LINE: &[u8] = b" - system_controller - INFO - All results received, initiating shutdown\n";

/// The fork scrapes the server for the last time, waits for that here, and then sums up for up to a minute.
static WAIT_FOR_LAST_SCRAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r" - records_manager - INFO - Waiting \S+ for server metrics flush period").unwrap());
/// AIPerf itself logs this before its last scrape, so it counts only after that wait.
const SUMMING_UP_LINE: &[u8] = b" - records_manager - INFO - Processing records results...\n";

/// Ends a grace period with nothing in flight. The server must stay up through it, or AIPerf would record its last scrape as failed.
static NEEDLESS_WAIT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"Phase profiling timed out, cancelling all credits\..* in_flight=0\n").unwrap());

/// AIPerf gives up at the first such failure, and keeps no record of the request.
static WARMUP_FAILURE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r" - WARNING - Terminal warmup failure for trace ([^;]+);").unwrap());

/// Why AIPerf did not end well.
pub struct Failure {
    pub code: Option<i32>,
    pub cause: String,
}

/// A word for the current step, and the requests that it has completed.
type Status = (&'static str, Option<u64>);

pub struct Follower<'a> {
    client: &'a Client,
    api: aiperf_progress::Client,
    log: Log,
    stall_timeout: Duration,
    status: Status,
    changed: Instant,
    asked: Instant,
    /// It sat out its grace period with no request in flight.
    pub waited_needlessly: bool,
    /// The trace whose warmup request failed.
    failed_in_warmup: Option<String>,
    /// Once it has ended: what went wrong, if anything.
    end: Option<Result<(), Failure>>,
}

impl<'a> Follower<'a> {
    pub fn new(client: &'a Client, api_port: u16, out: &Utf8Path, stall_timeout: Duration) -> Self {
        let api = aiperf_progress::Client::new(&format!("http://127.0.0.1:{api_port}"));
        let (log, now) = (Log { path: out.join(LOG), reader: None, line: Vec::new() }, Instant::now());
        let status = ("starting", None);
        progress::report(status.0, status.1);
        Self {
            client,
            api,
            log,
            stall_timeout,
            status,
            changed: now,
            asked: now,
            waited_needlessly: false,
            failed_in_warmup: None,
            end: None,
        }
    }

    /// A client whose log never says so is taken to need the server until it ends.
    pub fn until_done_with_server(&mut self) -> anyhow::Result<()> {
        let mut has_scraped = false;
        loop {
            match self.log.next_line()? {
                Some(line) if line.ends_with(SHUTDOWN_LINE) || (has_scraped && line.ends_with(SUMMING_UP_LINE)) => {
                    break;
                }
                Some(line) if WAIT_FOR_LAST_SCRAPE.is_match(&line) => has_scraped = true,
                Some(line) => self.note(&line),
                None if self.end.is_some() => break,
                None => self.step()?,
            }
        }
        self.show(("exporting", None));
        Ok(())
    }

    fn note(&mut self, line: &[u8]) {
        self.waited_needlessly |= NEEDLESS_WAIT.is_match(line);
        if let Some(found) = WARMUP_FAILURE.captures(line) {
            self.failed_in_warmup = Some(String::from_utf8_lossy(&found[1]).into_owned());
        }
    }

    fn show(&mut self, status: Status) {
        if status != self.status {
            (self.status, self.changed) = (status, Instant::now());
            progress::report(status.0, status.1);
        }
    }

    /// Says what went wrong, if anything.
    pub fn until_ended(mut self) -> anyhow::Result<Option<Failure>> {
        while self.end.is_none() {
            self.step()?;
        }
        let in_warmup = self.failed_in_warmup.map(|trace| Failure {
            code: None,
            cause: format!(
                "warmup_failure: the server failed a warmup request of the trace {trace}, so nothing was measured. \
                 Its log should say why; a prompt over its context window is one cause"
            ),
        });
        Ok(in_warmup.or(self.end.and_then(Result::err)))
    }

    fn step(&mut self) -> anyhow::Result<()> {
        if let Some(exit) = self.client.wait(TICK)? {
            let failure = Failure { code: exit.code(), cause: format!("AIPerf failed ({exit})") };
            self.end = Some(if exit.success() { Ok(()) } else { Err(failure) });
        } else if self.asked.elapsed() >= ASK_EVERY {
            self.asked = Instant::now();
            if let Ok(progress) = self.api.get() {
                self.show(progress.status());
            }
            if self.changed.elapsed() > self.stall_timeout {
                self.client.interrupt();
                self.client.wait(LAST_EXPORT)?;
                let (seconds, step) = (self.stall_timeout.as_secs(), self.status.0);
                let cause = format!("AIPerf made no progress for {seconds} s while {step}, so it was ended");
                self.end = Some(Err(Failure { code: None, cause }));
            }
        }
        Ok(())
    }
}

/// A file that is still being written, and may not exist yet.
struct Log {
    path: Utf8PathBuf,
    reader: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Log {
    /// `None` until another line is whole.
    fn next_line(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        self.reader = self.reader.take().or_else(|| File::open(&self.path).ok().map(BufReader::new));
        if let Some(reader) = &mut self.reader {
            reader.read_until(b'\n', &mut self.line)?;
        }
        Ok(self.line.ends_with(b"\n").then(|| std::mem::take(&mut self.line)))
    }
}
