//! Names for the instances of one stage.

use pipe_cache::Digest;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value as Json;

use super::Unit;
use crate::domain::{plain, without_credentials};
use crate::pipeline::sweep::Sweep;

/// Leaves room for a stage's name within a file name's 255 bytes.
const LONGEST: usize = 120;

/// Instances can differ by an axis that they do not read: a preset, or a `when` that adds a companion.
/// Such an axis joins their names.
pub fn assign(units: &mut [Unit], sweep: &Sweep) {
    let extra = telling_apart(units, sweep);
    let mut taken = FxHashMap::default();
    for unit in units {
        unit.axes = axes_with(unit, extra, sweep);
        unit.suffix = suffix(unit, sweep);
        // Values can differ and read the same, as 1 and "1" do.
        if !unit.suffix.is_empty() {
            let count = *taken.entry(unit.suffix.clone()).and_modify(|count| *count += 1).or_insert(1);
            if count > 1 {
                unit.suffix += &format!("~{count}");
            }
        }
    }
}

/// No axis, or one, if that gives each unit a name of its own. Otherwise all of them.
fn telling_apart<'a>(units: &[Unit], sweep: &'a Sweep) -> &'a [&'static str] {
    let is_enough = |extra: &[&str]| {
        let mut seen = FxHashSet::default();
        units.iter().all(|unit| seen.insert(in_full(unit, &axes_with(unit, extra, sweep), sweep)))
    };
    if units.len() == 1 || is_enough(&[]) {
        return &[];
    }
    sweep.axes.chunks(1).find(|extra| is_enough(extra)).unwrap_or(&sweep.axes)
}

fn axes_with(unit: &Unit, extra: &[&str], sweep: &Sweep) -> Vec<&'static str> {
    sweep.axes.iter().copied().filter(|axis| unit.axes.contains(axis) || extra.contains(axis)).collect()
}

fn spelled(unit: &Unit, axes: &[&str], sweep: &Sweep, show: fn(&str, &Json) -> String) -> String {
    let sample = unit.sample.filter(|_| sweep.repeat > 1).map(|sample| format!("sample={sample}"));
    let parts: Vec<_> =
        axes.iter().map(|axis| format!("{axis}={}", show(axis, unit.point.value(axis)))).chain(sample).collect();
    if parts.is_empty() { String::new() } else { format!("@{}", parts.join(",")) }
}

fn in_full(unit: &Unit, axes: &[&str], sweep: &Sweep) -> String {
    spelled(unit, axes, sweep, |_, value| plain(value))
}

/// It names folders, and gets into CI logs and reports.
fn suffix(unit: &Unit, sweep: &Sweep) -> String {
    let (full, shown) = (in_full(unit, &unit.axes, sweep), spelled(unit, &unit.axes, sweep, without_credentials));
    let mut safe: String =
        shown.chars().map(|c| if c.is_alphanumeric() || "@=,._+-".contains(c) { c } else { '_' }).collect();
    safe.truncate(safe.floor_char_boundary(LONGEST));
    if safe == full { full } else { format!("{safe}-{}", &Digest::of(&full).short()[..8]) }
}
