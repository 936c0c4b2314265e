//! Which charts a set of points gets.

use serde::Serialize;
use serde_json::Value;

use super::Report;
use super::pareto::fronts;
use super::plot::{Chart, Line, Mark, Plot};
use super::scale::{Scale, extent};
use super::table::figure_names;
use crate::runs::figure::{describe, in_unit, with_unit};
use crate::runs::point::{Point, axes, several_stages, values};
use crate::runs::record::assignments;
use crate::secret;
use crate::values::{distinct, grouped};

const THROUGHPUT: &str = "tput_per_gpu";
const INTERACTIVITY: &str = "intvty_p90";

/// A title, and its figures with the name of each one's line.
type Panel<'a> = (&'a str, &'a [(&'a str, &'a str)]);

const LATENCY: [Panel; 3] = [
    ("Time to first token", &[("ttft_p50_s", "p50"), ("ttft_p90_s", "p90"), ("ttft_p99_s", "p99")]),
    ("Time between tokens", &[("itl_p50_s", "p50"), ("itl_p90_s", "p90"), ("itl_p99_s", "p99")]),
    ("Whole request", &[("e2el_p50_s", "p50"), ("e2el_p90_s", "p90"), ("e2el_p99_s", "p99")]),
];
const RESOURCES: [Panel; 5] = [
    ("Throughput", &[(THROUGHPUT, "total")]),
    ("Output throughput", &[("output_tput_per_gpu", "output")]),
    ("Prefix cache hits", &[("cache_hit_rate", "measured"), ("best_cache_hit_rate", "best possible")]),
    ("Power", &[("power_w", "all GPUs")]),
    ("Efficiency", &[("tok_per_watt", "total")]),
];

#[derive(Serialize)]
pub struct Charts {
    /// The name of each colour.
    series: Vec<String>,
    load: String,
    pareto: Option<Plot>,
    /// For each point, whether it is on a front.
    pub on_front: Vec<bool>,
    latency: Vec<Plot>,
    others: Vec<Plot>,
}

/// The points as curves: along the param that sets the load, and apart by all the others.
struct Curves<'a> {
    points: &'a [Point],
    load: &'a str,
    /// The load's values in order, and each point's position among them.
    steps: Vec<String>,
    step_of: Vec<usize>,
    /// The positions of each curve's points.
    series: Vec<Vec<usize>>,
    with_stage: bool,
}

pub fn of(report: &Report) -> Charts {
    let curves = Curves::new(&report.points);
    let panels =
        |panels: &[Panel]| -> Vec<Plot> { panels.iter().filter_map(|panel| curves.against_load(panel)).collect() };
    let mut others = panels(&RESOURCES);
    for figure in figure_names(&report.points, |rank, name| rank < 6 && describe(name).0 == name) {
        others.extend(curves.against_load(&(figure, &[(figure, figure)])));
    }
    let pareto = curves.pareto();
    let mut on_front = vec![false; report.points.len()];
    pareto.iter().flat_map(|chart| chart.fronts.iter().flatten()).for_each(|mark| on_front[mark.point] = true);
    let name = |members: &Vec<usize>| curves.series_name(&report.points[members[0]]);
    Charts {
        series: curves.series.iter().map(name).collect(),
        load: if is_concurrency(curves.load) { "concurrency".into() } else { curves.load.into() },
        on_front,
        pareto: pareto.map(Chart::lay_out),
        latency: panels(&LATENCY),
        others,
    }
}

fn is_concurrency(param: &str) -> bool {
    matches!(param, "conc" | "concurrency")
}

impl<'a> Curves<'a> {
    fn new(points: &'a [Point]) -> Self {
        let axes = axes(points);
        let is_numeric = |axis: &str| points.iter().filter_map(|point| point.params.get(axis)).all(Value::is_number);
        let load = axes.iter().max_by_key(|axis| (is_concurrency(axis), is_numeric(axis))).copied().unwrap_or_default();
        let on_axis = |point: &Point| load.is_empty() || point.params.contains_key(load);

        let mut steps: Vec<&Value> = distinct(points.iter().filter_map(|point| point.params.get(load)));
        steps.sort_by(|a, b| a.as_f64().unwrap_or(0.0).total_cmp(&b.as_f64().unwrap_or(0.0)));
        let positions: rustc_hash::FxHashMap<&Value, usize> = steps.iter().copied().zip(0..).collect();
        let step_of: Vec<usize> =
            points.iter().map(|point| point.params.get(load).map_or(0, |value| positions[value])).collect();

        let with_stage = several_stages(points.iter().filter(|point| on_axis(point)));
        let mut curves = Self {
            points,
            load,
            steps: steps.into_iter().map(|step| secret::shown_swept(load, step)).collect(),
            step_of,
            series: Vec::new(),
            with_stage,
        };
        let mut series = grouped((0..points.len()).filter(|&index| on_axis(&points[index])), |&index| {
            (&points[index].stage, points[index].params.iter().filter(|(name, _)| *name != load).collect::<Vec<_>>())
        });
        series.iter_mut().for_each(|members| members.sort_by_key(|&index| curves.step_of[index]));
        curves.series = series;
        curves
    }

    fn series_name(&self, point: &Point) -> String {
        let others = assignments(point.params.iter().filter(|(name, _)| *name != self.load));
        if self.with_stage { format!("{} {others}", point.stage) } else { others }
    }

    /// A point's value of `figure`, above its step of the load.
    fn mark(&self, index: usize, figure: &str) -> Option<Mark> {
        let point = &self.points[index];
        let (value, repeats) = (point.value(figure)?, values(&point.shown(), figure));
        Some(Mark {
            x: self.step_of[index] as f64,
            y: in_unit(figure, value),
            range: (repeats.len() > 1).then(|| extent(repeats).map(|value| in_unit(figure, value))),
            point: index,
            evidence: point.has_evidence(),
            tip: format!("{}\n{}: {}", point.label(self.with_stage), describe(figure).0, with_unit(figure, value)),
            label: None,
        })
    }

    fn lines(&self, dash: usize, mark: impl Fn(usize) -> Option<Mark>) -> Vec<Line> {
        let line = |(series, members): (usize, &Vec<usize>)| Line {
            series,
            dash,
            marks: members.iter().copied().filter_map(&mark).collect(),
        };
        self.series.iter().enumerate().map(line).filter(|line| !line.marks.is_empty()).collect()
    }

    fn against_load(&self, (title, figures): &Panel) -> Option<Plot> {
        let (mut lines, mut dashes) = (Vec::new(), Vec::new());
        for (dash, (figure, name)) in figures.iter().enumerate() {
            let found = self.lines(dash, |index| self.mark(index, figure));
            dashes.push(if found.is_empty() || figures.len() == 1 { String::new() } else { name.to_string() });
            lines.extend(found);
        }
        if lines.is_empty() || self.steps.is_empty() {
            return None;
        }
        let unit = describe(figures[0].0).1;
        let y = if unit == "s" { Scale::fitting(&heights(&lines)) } else { Scale::linear(heights(&lines)) };
        let x = (self.load.to_owned(), Scale::categories(&self.steps));
        Some(
            Chart {
                title: title.to_string(),
                size: [360.0, 230.0],
                x,
                y: (unit.into(), y),
                lines,
                dashes,
                fronts: Vec::new(),
            }
            .lay_out(),
        )
    }

    fn pareto(&self) -> Option<Chart> {
        let lines = self.lines(0, |index| {
            let (mark, x) = (self.mark(index, THROUGHPUT)?, self.points[index].value(INTERACTIVITY)?);
            let tip = format!("{}\n{}: {}", mark.tip, describe(INTERACTIVITY).0, with_unit(INTERACTIVITY, x));
            let label = self.steps.get(self.step_of[index]).map(|step| format!("{}={step}", self.load));
            Some(Mark { x, tip, label, ..mark })
        });
        let x = Scale::linear(lines.iter().flat_map(|line| &line.marks).map(|mark| mark.x));
        (!lines.is_empty()).then(|| Chart {
            title: "Throughput per GPU against interactivity".into(),
            size: [1120.0, 380.0],
            x: ("Interactivity p90, tok/s/user".into(), x),
            y: (describe(THROUGHPUT).1.into(), Scale::linear(heights(&lines))),
            fronts: fronts(&lines, |mark| (self.step_of[mark.point], &self.points[mark.point].shown()[0].workload)),
            dashes: Vec::new(),
            lines,
        })
    }
}

fn heights(lines: &[Line]) -> Vec<f64> {
    lines.iter().flat_map(|line| &line.marks).flat_map(|mark| mark.range.unwrap_or([mark.y; 2])).collect()
}
