//! One capture: start the profiler, wait until every rank has flushed, and move the traces into a folder of their own.

use std::time::{Duration, Instant};

use camino::Utf8Path;
use serde::{Deserialize, Serialize};

use super::check::{self, Checker, Report, Status};
use super::measurement::{Measurement, now_ns};
use super::profiler::{Engine, Profiler};
use super::source::Source;
use super::{Device, files};

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    profiler: Profiler,
    #[arg(long, value_parser = check::rank_count)]
    ranks: usize,
    #[arg(long)]
    device: Device,
    /// Stop the profiler after this long, if it has not stopped itself
    #[arg(long, value_parser = seconds)]
    capture_seconds: Duration,
    /// How long the traces may take to be written after that
    #[arg(long, value_parser = seconds)]
    flush_seconds: Duration,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("must be from 0 to 10000000 seconds")
}

/// `capture.json`. Times are Unix nanoseconds.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub phase_start_ns: u64,
    pub due_ns: u64,
    pub started_ns: u64,
    pub flushed_ns: u64,
    pub trace_files: Vec<String>,
    #[serde(flatten)]
    pub report: Report,
}

impl Settings {
    pub fn source(&self) -> Source<'_> {
        Source::new(&self.profiler.traces)
    }

    pub fn capture(
        &self,
        measurement: &Measurement,
        phase_start_ns: u64,
        due_ns: u64,
        folder: &Utf8Path,
        source: &mut Source,
    ) -> anyhow::Result<Manifest> {
        let started_ns = now_ns();
        let mut running = Running { settings: self, needs_stop: true };
        let name = folder.file_name().unwrap_or_default();
        let mut report = match self.profiler.start(name, self.capture_seconds + self.flush_seconds) {
            Ok(()) => self.await_traces(&mut running, measurement, source),
            Err(error) => Report { reasons: vec![format!("{error:#}")], ..Report::default() },
        };
        // Only then has it stopped itself. Even a start that failed or timed out may have reached some ranks.
        if self.profiler.engine == Engine::Sglang && report.status == Status::Complete {
            running.needs_stop = false;
        }
        report.warnings.extend(running.stop());
        let (steps, wanted) = (report.ranks.iter().map(|rank| rank.steps).max(), self.profiler.num_steps as usize);
        if let Some(steps) = steps.filter(|steps| (1..wanted).contains(steps) && self.profiler.engine != Engine::Atom) {
            report.warnings.push(format!("it holds {steps} of the {wanted} steps asked for"));
        }
        let flushed_ns = now_ns();

        source.take_files(folder)?;
        let trace_files = files::traces(folder).into_iter().map(|file| file.name.into_string()).collect();
        let manifest = Manifest { format: 1, phase_start_ns, due_ns, started_ns, flushed_ns, trace_files, report };
        std::fs::write(folder.join("capture.json"), serde_json::to_vec_pretty(&manifest)?)?;
        Ok(manifest)
    }

    fn await_traces(&self, running: &mut Running, measurement: &Measurement, source: &Source) -> Report {
        let folder = &self.profiler.traces;
        let mut checker = Checker::new(Some(self.ranks), Some(self.device));
        let (began, mut stopped, mut stop_error) = (Instant::now(), None, None);
        let (mut files, mut next_check) = (Vec::new(), began);
        let problem = loop {
            std::thread::sleep(POLL);
            let previous = std::mem::replace(&mut files, source.traces());
            if files == previous && Instant::now() >= next_check {
                let checking = Instant::now();
                let mut report = checker.check(folder, &files);
                if report.is_final && files == source.traces() {
                    report.warnings.extend(stop_error.filter(|_| self.profiler.engine != Engine::Sglang));
                    return report;
                }
                // A slow writer can look finished, and reading its gigabytes again and again would slow it further.
                next_check = Instant::now() + checking.elapsed() * 4;
            }
            // Without load the remaining steps never come.
            if stopped.is_none() && (began.elapsed() >= self.capture_seconds || measurement.has_ended()) {
                stopped = Some(Instant::now());
                stop_error = running.stop();
            }
            if stopped.is_some_and(|stopped| stopped.elapsed() >= self.flush_seconds) {
                break format!("the traces were not complete {:?} after the profiler was stopped", self.flush_seconds);
            }
            if stopped.is_some() && self.profiler.has_exited() {
                break "the server exited before its traces were complete".into();
            }
        };
        let mut report = checker.check(folder, &source.traces());
        if report.status != Status::Complete {
            report.reasons.extend([problem].into_iter().chain(stop_error));
        }
        report
    }
}

/// Stops the profiler on every way out: left running, it fills the host's memory.
struct Running<'a> {
    settings: &'a Settings,
    needs_stop: bool,
}

impl Running<'_> {
    /// Returns what went wrong.
    fn stop(&mut self) -> Option<String> {
        let Settings { profiler, flush_seconds, .. } = self.settings;
        let stopped = std::mem::take(&mut self.needs_stop).then(|| profiler.stop(*flush_seconds))?;
        stopped.err().map(|error| format!("{error:#}"))
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
