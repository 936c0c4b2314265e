//! The table of points, and its Markdown and CSV forms.

use serde::Serialize;

use super::Report;
use crate::runs::figure::{describe, show};
use crate::runs::point::{Point, axes, several_stages, simulation_note, values, verdict_name};
use crate::secret;
use crate::values::distinct;

/// Beyond its first few figures, a point's are shown in the table only if they are among these. CSV has all.
const FIRST_FIGURES: usize = 7;
const ALSO_SHOWN: [&str; 3] = ["accuracy", "power_w", "tok_per_watt"];

#[derive(Serialize)]
pub struct Table {
    /// The headings of the columns that name a point.
    names: Vec<String>,
    /// A title and a unit for each column of figures.
    figures: Vec<(String, &'static str)>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    names: Vec<String>,
    verdict: &'static str,
    evidence: bool,
    cells: Vec<Cell>,
}

#[derive(Serialize)]
struct Cell {
    text: String,
    /// The standard deviation of the repeats, relative to their mean.
    spread: Option<String>,
    regressed: bool,
}

/// The names of the figures that some point has a number for.
pub fn figure_names(points: &[Point], wanted: impl Fn(usize, &str) -> bool) -> Vec<&str> {
    let figures = points.iter().flat_map(Point::shown).flat_map(|sample| sample.figures.iter().enumerate());
    let chosen = figures.filter(|(rank, (name, value))| value.is_number() && wanted(*rank, name));
    distinct(chosen.map(|(_, (name, _))| name.as_str()))
}

/// The headings of the columns that name a point, and each point's cells in them.
fn naming_columns(points: &[Point]) -> (Vec<String>, Vec<Vec<String>>) {
    let axes = axes(points);
    let with_stage = axes.is_empty() || several_stages(points);
    let cells = |point: &Point| {
        let params = axes
            .iter()
            .map(|axis| point.params.get(*axis).map(|value| secret::shown_swept(axis, value)).unwrap_or_default());
        with_stage.then(|| point.stage.clone()).into_iter().chain(params).collect()
    };
    let headings = with_stage.then_some("stage").into_iter().chain(axes.iter().copied());
    (headings.map(str::to_owned).collect(), points.iter().map(cells).collect())
}

impl Table {
    pub fn new(report: &Report) -> Self {
        let figures = figure_names(&report.points, |rank, name| rank < FIRST_FIGURES || ALSO_SHOWN.contains(&name));
        let (names, cells) = naming_columns(&report.points);
        let row = |((point, names), regressed): ((&Point, Vec<String>), Vec<&str>)| {
            let cell = |figure: &&str| Cell {
                text: show(figure, point.value(figure)),
                spread: spread(&values(&point.shown(), figure)).map(|share| format!("±{:.1}%", share * 100.0)),
                regressed: regressed.contains(figure),
            };
            let (verdict, evidence) = (verdict_name(point.verdict()), point.has_evidence());
            Row { names, verdict, evidence, cells: figures.iter().map(cell).collect() }
        };
        let rows = report.points.iter().zip(cells).zip(report.regressed()).map(row).collect();
        Self { names, figures: figures.into_iter().map(describe).collect(), rows }
    }
}

fn spread(values: &[f64]) -> Option<f64> {
    Some(crate::stats::sample_variance(values).sqrt() / crate::stats::mean(values).abs())
        .filter(|share| share.is_finite())
}

pub fn markdown(report: &Report) -> String {
    let table = Table::new(report);
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let names = |names: &[String]| names.iter().map(|name| escaped(name)).collect::<Vec<_>>();
    let heading = |(title, unit): &(String, &str)| {
        if unit.is_empty() { escaped(title) } else { format!("{} ({unit})", escaped(title)) }
    };
    let mut lines = vec![
        format!("**{}**, {}", escaped(report.run.pipeline.trim()), escaped(&report.run.id)),
        String::new(),
        line([names(&table.names), vec!["verdict".into()], table.figures.iter().map(heading).collect()].concat()),
        line([vec![":--".into(); table.names.len() + 1], vec!["--:".into(); table.figures.len()]].concat()),
    ];
    for row in &table.rows {
        let cell = |cell: &Cell| {
            let text = cell.spread.as_ref().map_or(cell.text.clone(), |spread| format!("{} {spread}", cell.text));
            if cell.regressed { format!("**{text}**") } else { text }
        };
        lines.push(line([names(&row.names), vec![row.verdict.into()], row.cells.iter().map(cell).collect()].concat()));
    }

    let with_stage = several_stages(&report.points);
    let mut notes: Vec<String> =
        report.run.regressions.iter().map(|regression| format!("Regression at {regression}")).collect();
    notes.extend(simulation_note(&report.points).map(|note| format!("Warning: {note}")));
    for point in &report.points {
        let lacking = point.samples.iter().filter(|sample| !sample.is_evidence());
        notes.extend(distinct(lacking.map(|sample| {
            format!("At {}, {}: {}", point.label(with_stage), verdict_name(sample.verdict), sample.reasons.join("; "))
        })));
    }
    if !notes.is_empty() {
        lines.push(String::new());
        lines.extend(notes.iter().map(|note| format!("- {}", escaped(&note.replace("\n  ", "; ")))));
    }
    lines.join("\n") + "\n"
}

/// Text that Markdown shows as it is, on one line, and that mentions nobody in a pull request.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    let mut previous = ' ';
    for letter in text.chars() {
        match letter {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '@' if !previous.is_alphanumeric() => escaped.push_str("@&#8203;"),
            '_' if previous.is_alphanumeric() => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => escaped.extend(['\\', letter]),
            _ => escaped.push(if letter.is_control() { ' ' } else { letter }),
        }
        previous = letter;
    }
    escaped
}

/// Every figure, unrounded and under its own name.
pub fn csv(report: &Report) -> anyhow::Result<String> {
    let figures = figure_names(&report.points, |_, _| true);
    let (names, cells) = naming_columns(&report.points);
    let mut writer = csv::Writer::from_writer(Vec::new());
    let headings = names.iter().map(String::as_str).chain(["verdict", "samples"]).chain(figures.iter().copied());
    writer.write_record(headings.chain(["reasons"]).map(inert))?;
    for (point, mut record) in report.points.iter().zip(cells) {
        let measured = point.shown().iter().filter(|sample| sample.verdict.is_some()).count();
        record.extend([verdict_name(point.verdict()).to_owned(), measured.to_string()]);
        record.extend(
            figures.iter().map(|figure| point.value(figure).map(|value| value.to_string()).unwrap_or_default()),
        );
        record.push(
            distinct(point.samples.iter().flat_map(|sample| sample.reasons.iter().map(String::as_str))).join("; "),
        );
        writer.write_record(record.iter().map(|cell| inert(cell)))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}
