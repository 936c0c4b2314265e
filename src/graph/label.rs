//! Names for the instances of one stage.

use pipe_cache::Digest;
use rustc_hash::FxHashSet;

use super::Unit;
use crate::pipeline::sweep::Sweep;
use crate::pipeline::types::plain;

/// Leaves room for a stage's name within a file name's 255 bytes.
const LONGEST: usize = 120;

/// Instances can differ by an axis that they do not read: a preset, or a `when` that adds a companion.
/// Such an axis joins their names.
pub fn assign(units: &mut [Unit], sweep: &Sweep) {
    let with = |unit: &Unit, extra: &[&'static str]| -> Vec<_> {
        sweep.axes.iter().copied().filter(|axis| unit.axes.contains(axis) || extra.contains(axis)).collect()
    };
    let candidates = std::iter::once(&[][..]).chain(sweep.axes.chunks(1));
    let tells_apart = |extra: &&[&'static str]| {
        let mut seen = FxHashSet::default();
        units.len() == 1 || units.iter().all(|unit| seen.insert(suffix(unit, &with(unit, extra), sweep)))
    };
    let extra = candidates.into_iter().find(tells_apart).unwrap_or(&sweep.axes);
    for unit in units {
        unit.axes = with(unit, extra);
        unit.suffix = suffix(unit, &unit.axes, sweep);
    }
}

fn suffix(unit: &Unit, axes: &[&str], sweep: &Sweep) -> String {
    let sample = unit.sample.filter(|_| sweep.repeat > 1).map(|sample| format!("sample={sample}"));
    let parts: Vec<_> =
        axes.iter().map(|axis| format!("{axis}={}", plain(unit.point.value(axis)))).chain(sample).collect();
    if parts.is_empty() {
        return String::new();
    }
    let full = format!("@{}", parts.join(","));
    let mut safe: String =
        full.chars().map(|c| if c.is_alphanumeric() || "@=,._+-".contains(c) { c } else { '_' }).collect();
    safe.truncate(safe.floor_char_boundary(LONGEST));
    if safe == full { full } else { format!("{safe}-{}", &Digest::of(&full).short()[..8]) }
}
