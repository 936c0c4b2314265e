//! Each point's deciding figures over its recent nights, as small charts.

use serde::Serialize;

use super::Report;
use super::scale::extent;
use crate::runs::figure::{describe, percent_change, show, with_unit};
use crate::runs::history::{self, Night};
use crate::runs::point::{Point, mean_of, several_stages};
use crate::stats::median;
use crate::values::distinct;

const SIZE: [f64; 2] = [200.0, 40.0];
const PADDING: f64 = 5.0;
/// A chart spans at least this much above and below the median, so that noise looks like noise.
const LEAST_SPAN: f64 = 0.1;

#[derive(Serialize)]
pub struct Trends {
    size: [f64; 2],
    since: String,
    figures: Vec<(String, &'static str)>,
    /// A point's label, and a trend for each figure that it has a past of.
    rows: Vec<(String, Vec<Option<Trend>>)>,
}

#[derive(Serialize)]
struct Trend {
    /// Position and tooltip, oldest first.
    nights: Vec<(f64, f64, String)>,
    median_y: f64,
    /// This run's value and its change from the median, if it has a valid one. It is then the last of `nights`.
    now: Option<(String, Option<String>)>,
    regressed: bool,
}

pub fn of(report: &Report) -> Option<Trends> {
    let histories = if report.is_stored() { history::of(&report.run, &report.points) } else { Vec::new() };
    let since = histories.iter().flatten().map(|night| night.started).min()?;
    let longest = histories.iter().map(Vec::len).max()?;
    let latest = histories.iter().filter_map(|nights| nights.last()).map(|night| night.samples()[0]);
    let figures = distinct(latest.flat_map(|sample| sample.deciding_figures()).map(|(name, _)| name));
    let with_stage = several_stages(&report.points);
    let mut rows = Vec::new();
    for ((point, nights), regressed) in report.points.iter().zip(&histories).zip(report.regressed()) {
        let cell = |figure: &&str| {
            trend(point, nights, figure, longest).map(|trend| Trend { regressed: regressed.contains(figure), ..trend })
        };
        if !nights.is_empty() {
            rows.push((point.label(with_stage), figures.iter().map(cell).collect()));
        }
    }
    let since = since.strftime("%Y-%m-%d").to_string();
    (!figures.is_empty()).then(|| Trends {
        size: SIZE,
        since,
        figures: figures.iter().map(|name| describe(name)).collect(),
        rows,
    })
}

fn trend(point: &Point, nights: &[Night], figure: &str, longest: usize) -> Option<Trend> {
    let past: Vec<_> =
        nights.iter().filter_map(|night| Some((night.run.as_str(), mean_of(&night.samples(), figure)?))).collect();
    if past.is_empty() {
        return None;
    }
    let usual = median(past.iter().map(|(_, value)| *value));
    let now = mean_of(&point.evidence(), figure);
    let all = || past.iter().copied().chain(now.map(|value| ("this run", value)));
    let [low, high] =
        extent(all().map(|(_, value)| value).chain([usual * (1.0 - LEAST_SPAN), usual * (1.0 + LEAST_SPAN)]));

    let [width, height] = SIZE.map(|side| side - 2.0 * PADDING);
    let x = |index: usize| (PADDING + width * (index + longest - past.len()) as f64 / longest as f64).round();
    let y = |value: f64| {
        (10.0 * (PADDING + height * if high > low { (high - value) / (high - low) } else { 0.5 })).round() / 10.0
    };
    let night = |(index, (run, value))| (x(index), y(value), format!("{run}\n{}", with_unit(figure, value)));
    Some(Trend {
        nights: all().enumerate().map(night).collect(),
        median_y: y(usual),
        now: now.map(|value| (show(figure, now), (usual > 0.0).then(|| percent_change(value / usual - 1.0)))),
        regressed: false,
    })
}
