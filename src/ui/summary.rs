//! The end of a run: what failed and why, the figures, and what the cache saved.

use std::collections::BTreeMap;
use std::fmt::Write;

use camino::Utf8Path;
use console::style;
use serde_json::Value as Json;

use super::{printable, table};
use crate::pipeline::source::shown;
use crate::pipeline::stage::Kind;
use crate::pipeline::types::plain;
use crate::results::{RunRecord, StageRecord, Status, log};
use crate::units;

const FIGURES_SHOWN: usize = 6;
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

/// One table for each set of figures, so that stages that report the same ones can be read side by side.
fn figures(stages: &[&StageRecord]) -> String {
    let reports = |stage: &&&StageRecord| {
        stage.data.as_ref().is_some_and(|data| data["figures"].is_object() || data["verdict"] == "invalid")
    };
    let measurements: BTreeMap<&str, &StageRecord> =
        stages.iter().filter(|stage| stage.kind == Kind::Measure).map(|stage| (&*stage.id, *stage)).collect();
    let mut tables: Vec<(Vec<&str>, Vec<Vec<String>>)> = Vec::new();
    let mut notes: Vec<(String, Vec<&str>)> = Vec::new();
    let reporting: Vec<_> = stages.iter().filter(reports).collect();
    for stage in &reporting {
        let data = stage.data.as_deref().expect("it reports");
        let names: Vec<&str> = data["figures"]
            .as_object()
            .into_iter()
            .flat_map(|figures| figures.keys())
            .take(FIGURES_SHOWN)
            .map(String::as_str)
            .collect();
        let fits = |known: &[&str]| names.is_empty() || names.iter().any(|name| known.contains(name));
        let index = tables.iter().position(|(known, _)| fits(known)).unwrap_or_else(|| {
            tables.push((names.clone(), Vec::new()));
            tables.len() - 1
        });
        let (columns, rows) = &mut tables[index];
        if columns.is_empty() {
            rows.iter_mut().for_each(|row| drop(row.splice(1..1, names.iter().map(|_| "-".into()))));
            *columns = names;
        }
        let measured = measurements.get(stage.measurement.as_deref().unwrap_or(&stage.id));
        let when = measured.map(|measured| match measured.taken {
            Some(time) if measured.status == Status::Cached => units::local_time(time),
            _ => "now".into(),
        });
        let idle = measured.and_then(|measured| measured.idle_seconds).map(units::duration);
        let verdict = data["verdict"].as_str().map(printable);
        let cells = columns.iter().map(|name| number(&data["figures"][name]));
        rows.push(
            std::iter::once(stage.id.clone())
                .chain(cells)
                .chain([idle, verdict, when].map(|cell| cell.unwrap_or("-".into())))
                .collect(),
        );
        for (key, label) in [("reasons", verdict_label(data)), ("warnings", "warning".into())] {
            for note in
                data[key].as_array().into_iter().flatten().map(|note| format!("{label}: {}", printable(&plain(note))))
            {
                match notes.iter_mut().find(|(known, _)| *known == note) {
                    Some((_, whose)) => whose.push(&stage.id),
                    None => notes.push((note, vec![&stage.id])),
                }
            }
        }
    }
    let mut text = String::new();
    for (columns, mut rows) in tables {
        let header = std::iter::once("").chain(columns.iter().copied()).chain(["server idle", "verdict", "measured"]);
        rows.insert(0, header.map(|name| style(printable(name)).bold().for_stderr().to_string()).collect());
        write!(text, "\n{}", table(&rows, 1..columns.len() + 2)).ok();
    }
    for (index, (note, whose)) in notes.iter().enumerate() {
        let whose = match &whose[..] {
            _ if whose.len() == reporting.len() => String::new(),
            [only] => format!(" ({only})"),
            [first, rest @ ..] => format!(" ({first} and {} more)", rest.len()),
            [] => unreachable!("a note has a stage"),
        };
        writeln!(text, "{}{note}{whose}", if index == 0 { "\n" } else { "" }).ok();
    }
    text
}

fn verdict_label(data: &Json) -> String {
    match data["verdict"].as_str() {
        Some("valid") => "valid but not canonical".into(),
        other => printable(other.unwrap_or("note")),
    }
}

/// About four significant digits.
fn number(value: &Json) -> String {
    match value.as_f64() {
        Some(number) if number.fract() == 0.0 => format!("{number}"),
        Some(number) => format!("{number:.*}", (3.0 - number.abs().log10().floor()).clamp(0.0, 6.0) as usize),
        None if value.is_null() => "-".into(),
        None => printable(&plain(value)),
    }
}
