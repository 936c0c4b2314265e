//! The end of a run: what failed and why, the figures, and what the cache saved.

use std::collections::BTreeMap;
use std::fmt::Write;

use camino::Utf8Path;
use console::style;

use super::figures::figures;
use super::printable;
use crate::pipeline::source::shown;

use crate::results::{RunRecord, StageRecord, Status, log};
use crate::units;

const LOGS_SHOWN: usize = 3;
const LOG_LINES: usize = 20;

pub fn summary(run: &RunRecord<&StageRecord>, folder: &Utf8Path) -> String {
    let mut text = failures(&run.stages, folder);
    text += &figures(&run.stages);
    let mut line = format!("{} in {}", counts(&run.stages), units::duration(run.seconds));
    if run.saved_seconds >= 1.0 {
        let gpu_seconds =
            run.stages.iter().filter_map(|stage| Some(stage.saved_seconds? * f64::from(stage.gpus))).sum();
        write!(line, "; the cache saved {}{}", units::duration(run.saved_seconds), gpu_hours(gpu_seconds)).ok();
    }
    format!("{text}\n{line}\nresults: {}", shown(folder))
}

pub fn gpu_hours(gpu_seconds: f64) -> String {
    if gpu_seconds > 0.0 { format!(" and {:.2} GPU-hours", gpu_seconds / 3600.0) } else { String::new() }
}

/// "2 ran, 3 cached".
pub fn counts(stages: &[&StageRecord]) -> String {
    let mut counts = BTreeMap::new();
    stages
        .iter()
        .filter(|stage| stage.status != Status::Unneeded)
        .for_each(|stage| *counts.entry(stage.status).or_insert(0) += 1);
    let said = counts.into_iter().map(|(status, count)| {
        if status == Status::Run { format!("{count} to run") } else { format!("{count} {status}") }
    });
    Some(said.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty()).unwrap_or_else(|| "no stage ended".into())
}

fn failures(stages: &[&StageRecord], folder: &Utf8Path) -> String {
    let mut causes = Vec::new();
    for stage in stages {
        let first_try = stage
            .earlier_tries
            .iter()
            .take(1)
            .map(|first| (format!("{} (its first try)", first.stage), &first.error, &first.record));
        causes.extend(first_try.map(|(who, error, record)| (stage.status == Status::Ran, who, error, record)));
    }
    let failed = stages.iter().filter(|stage| stage.status == Status::Failed && stage.failed_with.is_none());
    causes.extend(failed.filter_map(|stage| Some((false, stage.id.clone(), stage.error.as_ref()?, &stage.record))));
    causes.sort_by_key(|(recovered, ..)| *recovered);
    let mut text = String::new();
    for (index, (recovered, who, error, record)) in causes.into_iter().enumerate() {
        let label = if recovered { style("warning:").yellow() } else { style("error:").red() };
        writeln!(text, "\n{} {who}: {}", label.bold().for_stderr(), printable(error)).ok();
        if let Some(path) = record
            .as_ref()
            .map(|record| folder.join(record).join("log"))
            .filter(|path| path.metadata().is_ok_and(|log| log.len() > 0))
        {
            let tail = if index < LOGS_SHOWN && !recovered { log::tail(&path, LOG_LINES) } else { String::new() };
            text.extend(tail.lines().map(|line| format!("  | {line}\n")));
            writeln!(text, "  log: {}", shown(&path)).ok();
        }
    }
    text
}
