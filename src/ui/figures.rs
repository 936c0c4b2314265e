//! The closing table of a run's figures, and the reasons and warnings under it.

use console::style;
use rustc_hash::FxHashMap;
use serde_json::Value as Json;

use super::{printable, table};
use crate::domain::plain;
use crate::pipeline::stage::Kind;
use crate::results::{StageRecord, Status};
use crate::units;

const FIGURES_SHOWN: usize = 6;

struct Report<'a> {
    id: &'a str,
    data: &'a Json,
    measurement: Option<&'a StageRecord>,
}

/// Stages that report the same figures, to be read side by side.
#[derive(Default)]
struct Table<'a> {
    columns: Vec<&'a str>,
    reports: Vec<&'a Report<'a>>,
}

pub fn figures(stages: &[&StageRecord]) -> String {
    let measurements: FxHashMap<&str, &StageRecord> =
        stages.iter().filter(|stage| stage.kind == Kind::Measure).map(|stage| (&*stage.id, *stage)).collect();
    let reports = stages.iter().filter_map(|stage| {
        let data = stage.data.as_deref().filter(|data| data["figures"].is_object() || data["verdict"] == "invalid")?;
        let measurement = measurements.get(stage.measurement.as_deref().unwrap_or(&stage.id)).copied();
        Some(Report { id: &stage.id, data, measurement })
    });
    let reports: Vec<_> = reports.collect();
    tables(&reports).iter().map(|table| format!("\n{}", table.text())).chain([notes(&reports)]).collect()
}

/// A report without figures joins the first table.
fn tables<'a>(reports: &'a [Report]) -> Vec<Table<'a>> {
    let mut tables: Vec<Table> = Vec::new();
    for report in reports {
        let all_names = report.data["figures"].as_object().into_iter().flat_map(|figures| figures.keys());
        let names: Vec<_> = all_names.take(FIGURES_SHOWN).map(String::as_str).collect();
        let fits = |table: &Table| {
            names.is_empty() || table.columns.is_empty() || names.iter().any(|name| table.columns.contains(name))
        };
        let table = match tables.iter().position(fits) {
            Some(index) => &mut tables[index],
            None => tables.push_mut(Table::default()),
        };
        if table.columns.is_empty() {
            table.columns = names;
        }
        table.reports.push(report);
    }
    tables
}

impl Table<'_> {
    fn text(&self) -> String {
        let names = [&[""], &self.columns[..], &["server idle", "verdict", "measured"]].concat();
        let header = names.iter().map(|name| style(printable(name)).bold().for_stderr().to_string()).collect();
        let rows: Vec<_> = [header].into_iter().chain(self.reports.iter().map(|report| self.row(report))).collect();
        table(&rows, 1..self.columns.len() + 2)
    }

    fn row(&self, Report { id, data, measurement }: &Report) -> Vec<String> {
        let idle = measurement.and_then(|measured| measured.idle_seconds).map(units::duration);
        let when = measurement.map(|measured| match measured.taken {
            Some(time) if measured.status == Status::Cached => units::local_time(time),
            _ => "now".into(),
        });
        let last = [idle, data["verdict"].as_str().map(printable), when].map(|cell| cell.unwrap_or("-".into()));
        let figures = self.columns.iter().map(|name| number(&data["figures"][name]));
        [id.to_string()].into_iter().chain(figures).chain(last).collect()
    }
}

/// Each note once, with whose it is unless it is everyone's.
fn notes(reports: &[Report]) -> String {
    let (mut order, mut owners) = (Vec::new(), FxHashMap::<String, Vec<&str>>::default());
    for Report { id, data, .. } in reports {
        for (key, label) in [("reasons", verdict_label(data)), ("warnings", "warning".into())] {
            for note in data[key].as_array().into_iter().flatten() {
                let whose = owners.entry(format!("{label}: {}", printable(&plain(note))));
                whose
                    .or_insert_with_key(|note| {
                        order.push(note.clone());
                        Vec::new()
                    })
                    .push(id);
            }
        }
    }
    let lines = order.iter().map(|note| match &owners[note][..] {
        all if all.len() == reports.len() => format!("{note}\n"),
        [only] => format!("{note} ({only})\n"),
        some => format!("{note} ({} and {} more)\n", some[0], some.len() - 1),
    });
    (!order.is_empty()).then(|| "\n".to_owned()).into_iter().chain(lines).collect()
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
