//! Progress on stderr: live lines on a terminal, plain lines elsewhere.

use std::cell::{Cell, RefCell};
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::graph::Unit;
use crate::results::{RunFolder, StageRecord, Status};
use crate::run::Context;
use crate::units;

/// In a larger run the closing count says enough of the hits.
const MOST_HITS_LISTED: usize = 40;
/// How often a log that is not a terminal hears of a phase whose count alone has changed.
const PLAIN_EVERY: Duration = Duration::from_secs(30);

pub struct Progress {
    terminal: Option<MultiProgress>,
    /// In a Slurm job: where the run that submitted it looks.
    job_folder: Option<Utf8PathBuf>,
}

impl Progress {
    pub fn new(job_folder: Option<Utf8PathBuf>) -> Self {
        let is_live =
            std::io::stderr().is_terminal() && crate::places::variable("TERM").is_some_and(|kind| kind != "dumb");
        Self { terminal: is_live.then(MultiProgress::new), job_folder }
    }

    fn relay(&self, file: &str, line: impl FnOnce() -> String) {
        if let Some(folder) = &self.job_folder {
            let file = std::fs::File::options().append(true).create(true).open(folder.join(file));
            let _ = file.and_then(|mut file| file.write_all(line().as_bytes()));
        }
    }

    pub fn say(&self, text: &str) {
        match &self.terminal {
            Some(terminal) => terminal.suspend(|| super::say(text)),
            None => super::say(text),
        }
    }

    /// Shows nothing until it starts, or has a phase.
    pub fn line<'a>(&'a self, name: &str, reason: &str, results: Option<&'a RunFolder>) -> Line<'a> {
        let (name, reason) = (name.to_owned(), super::printable(reason));
        Line {
            progress: self,
            name,
            reason,
            results,
            bar: RefCell::default(),
            phase: RefCell::default(),
            done: Cell::default(),
            said: Cell::new(Instant::now()),
        }
    }

    pub fn begin(&self, name: &str, phase: &str) -> Line<'_> {
        let line = self.line(name, "", None);
        line.phase(phase);
        line
    }

    pub fn settled(&self, unit: &Unit, records: &[StageRecord], context: &Context) {
        if context.planning() {
            return;
        }
        let lead = &records[unit.trial.lead];
        for record in records.iter().filter(|record| record.status == Status::Failed && record.failed_with.is_none()) {
            let cause = record.error.as_deref().and_then(|error| error.lines().next()).unwrap_or_default();
            self.say(&format!("{}  {}  {}", style("failed").red().for_stderr(), record.id, super::printable(cause)));
        }
        match lead.status {
            Status::Ran => {
                let idle = lead
                    .idle_seconds
                    .map(|idle| format!(", server idle {}", units::duration(idle)))
                    .unwrap_or_default();
                self.say(&format!(
                    "{}    {}  {}{idle}",
                    style("done").green().for_stderr(),
                    lead.id,
                    units::duration(lead.seconds.unwrap_or(0.0))
                ));
            }
            Status::Cached if context.graph.units.len() <= MOST_HITS_LISTED => {
                let taken = lead
                    .taken
                    .filter(|_| unit.measures())
                    .map(|time| format!("  measured {}", units::local_time(time)));
                self.say(
                    &style(format!("cached  {}{}", lead.id, taken.unwrap_or_default())).dim().for_stderr().to_string(),
                );
            }
            _ => {}
        }
    }
}

/// One unit's place in the progress.
pub struct Line<'a> {
    progress: &'a Progress,
    name: String,
    reason: String,
    results: Option<&'a RunFolder>,
    bar: RefCell<Option<ProgressBar>>,
    phase: RefCell<String>,
    done: Cell<Option<u64>>,
    said: Cell<Instant>,
}

impl Line<'_> {
    /// The waiting is over.
    pub fn start(&self) {
        self.progress.say(&format!("{}     {}  {}", style("run").cyan().for_stderr(), self.name, self.reason));
        if let Some(bar) = self.bar() {
            bar.reset_elapsed();
            bar.set_message("");
        }
    }

    fn bar(&self) -> Option<ProgressBar> {
        let terminal = self.progress.terminal.as_ref()?;
        let new = || {
            let style =
                ProgressStyle::with_template("{spinner:.cyan} {prefix:.bold} {elapsed_precise:.dim} {wide_msg}")
                    .expect("a valid template");
            let bar = terminal.add(ProgressBar::new_spinner().with_style(style).with_prefix(self.name.clone()));
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        };
        Some(self.bar.borrow_mut().get_or_insert_with(new).clone())
    }

    pub fn phase(&self, phase: &str) {
        self.show(phase, None);
    }

    fn show(&self, phase: &str, done: Option<u64>) {
        let text = super::printable(phase) + &done.map(|done| format!(", {done} requests done")).unwrap_or_default();
        let is_new = self.phase.replace(phase.to_owned()) != phase;
        if self.done.replace(done) != done || is_new {
            self.progress.relay("progress", || format!("{}\n", serde_json::json!({ "phase": phase, "done": done })));
        }
        if let Some(bar) = self.bar() {
            bar.set_message(text);
        } else if is_new || (done.is_some() && self.said.get().elapsed() > PLAIN_EVERY) {
            self.said.set(Instant::now());
            self.progress.say(&format!("        {}  {text}", self.name));
        }
    }

    /// Shows the last line of a stage's `$PIPE_PROGRESS`: plain text, or `{"phase": ..., "done": N}`.
    pub fn follow(&self, path: &Utf8Path, secrets: &[String]) {
        let last = crate::process::mask::text(&crate::results::log::tail(path, 1), secrets);
        match serde_json::from_str::<serde_json::Value>(&last).ok().filter(|report| report["phase"].is_string()) {
            Some(report) => self.show(report["phase"].as_str().unwrap_or_default(), report["done"].as_u64()),
            None if !last.is_empty() && !last.starts_with('{') => self.phase(&last),
            None => {}
        }
    }

    /// Lets `pipe logs` find a running stage's log.
    pub fn log_is_at(&self, stage: &str, log: &Utf8Path) {
        let line = || format!("{stage}\t{log}\n");
        self.results.inspect(|results| results.note_live_log(&line()));
        self.progress.relay(crate::results::LIVE, line);
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
    }
}
