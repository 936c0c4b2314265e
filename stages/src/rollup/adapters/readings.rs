//! Arithmetic on scraped series, in which whatever is missing stays unknown.

use std::collections::BTreeMap;

use crate::aiperf_export::server_metrics::{Labels, Series};
use crate::stats::mean;

pub fn sum(values: impl Iterator<Item = f64>) -> Option<f64> {
    values.reduce(|sum, value| sum + value)
}

pub fn total<'a>(series: impl IntoIterator<Item = &'a Series>) -> Option<f64> {
    sum(series.into_iter().filter_map(Series::count))
}

pub fn totals_by(series: &[Series], label: fn(&Labels) -> &Option<Box<str>>) -> BTreeMap<String, f64> {
    let mut totals = BTreeMap::new();
    for (label, count) in series.iter().filter_map(|series| series.label(label).zip(series.count())) {
        *totals.entry(label.to_owned()).or_default() += count;
    }
    totals
}

pub fn peak<'a>(series: impl IntoIterator<Item = &'a Series>) -> Option<f64> {
    series.into_iter().filter_map(Series::peak).reduce(f64::max)
}

pub fn average(series: &[Series]) -> Option<f64> {
    let values: Vec<_> = series.iter().filter_map(Series::average).collect();
    (!values.is_empty()).then(|| mean(&values))
}

pub fn rate(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole.filter(|whole| *whole > 0.0)?)
}

/// Engines disagree on whether a gauge runs to 1 or to 100.
pub fn fraction(gauge: Option<f64>) -> Option<f64> {
    gauge.map(|value| if value > 1.5 { value / 100.0 } else { value })
}

pub fn whole(count: Option<f64>) -> Option<u64> {
    count.map(|count| count.round_ties_even() as u64)
}
