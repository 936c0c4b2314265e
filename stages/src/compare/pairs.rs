//! Matching the points of a baseline with those of a candidate, and deciding what counts as evidence.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::runs::point::{Point, Sample, axes, verdict_name};
use crate::runs::receipt::Facts;
use crate::runs::record::Params;
use crate::values::{distinct, grouped};

/// A whole run, or the part of one that has some value of a param.
pub struct Side<'a> {
    pub name: String,
    pub points: Vec<&'a Point>,
    /// The params that the run did not sweep.
    pub fixed: &'a Params,
}

pub struct Pair<'a> {
    pub baseline: &'a Point,
    pub candidate: &'a Point,
    /// The params that the two were matched on.
    pub params: Params,
}

/// The pairs, in the baseline's order.
pub fn pair<'a>(baseline: &Side<'a>, candidate: &Side<'a>) -> Vec<Pair<'a>> {
    let mut pairs = Vec::new();
    for ours in grouped(baseline.points.iter().copied(), |point| &point.stage) {
        let theirs: Vec<_> = candidate.points.iter().copied().filter(|point| point.stage == ours[0].stage).collect();
        // A param with one value on each side is what is being compared, not a way to tell points apart.
        let varies = |points: &[&Point], axis: &str| {
            points.iter().any(|point| point.params.get(axis) != points[0].params.get(axis))
        };
        let mut axes = axes(ours.iter().chain(&theirs).copied());
        axes.retain(|axis| varies(&ours, axis) || varies(&theirs, axis));
        let theirs: FxHashMap<_, _> =
            theirs.into_iter().map(|point| (point.identity(&axes, candidate.fixed), point)).collect();
        for point in ours {
            let Some(&other) = theirs.get(&point.identity(&axes, baseline.fixed)) else { continue };
            let all = point.params.iter().chain(&other.params);
            let shared = all.filter(|(name, _)| {
                axes.contains(&name.as_str()) || point.params.get(*name) == other.params.get(*name)
            });
            let params = shared.map(|(name, value)| (name.clone(), value.clone())).collect();
            pairs.push(Pair { baseline: point, candidate: other, params });
        }
    }
    pairs
}

impl<'a> Pair<'a> {
    /// The samples of each side that may be held against each other, or why there are none.
    pub fn evidence(&self) -> Result<[Vec<&'a Sample>; 2], String> {
        let mut sides = [self.baseline.evidence(), self.candidate.evidence()];
        for (role, point) in [("baseline", self.baseline), ("candidate", self.candidate)] {
            if !point.has_evidence() {
                let reasons =
                    distinct(point.samples.iter().flat_map(|sample| sample.reasons.first().cloned())).join("; ");
                let verdict = format!("the {role} is {}", verdict_name(point.verdict()));
                return Err(if reasons.is_empty() { verdict } else { format!("{verdict} ({reasons})") });
            }
        }
        let workload = &sides[0][0].workload;
        if let Some(other) = sides.iter().flatten().find(|sample| sample.workload != *workload) {
            let differences =
                Facts::of_value("workload", workload).differences(&Facts::of_value("workload", &other.workload));
            let differences: Vec<_> = differences.iter().map(ToString::to_string).collect();
            return Err(format!("the workloads differ ({})", differences.join("; ")));
        }
        let [ours, theirs] = sides
            .each_ref()
            .map(|side| side.iter().filter_map(|sample| sample.attempt.as_ref()).collect::<FxHashSet<_>>());
        let is_shared = |attempt: &String| ours.contains(attempt) && theirs.contains(attempt);
        for side in &mut sides {
            side.retain(|sample| !sample.attempt.as_ref().is_some_and(is_shared));
        }
        if sides.iter().any(Vec::is_empty) {
            return Err("both sides hold the same cached measurement; --remeasure takes a new one".into());
        }
        Ok(sides)
    }

    /// The candidate failed more often than the baseline, which no gain elsewhere makes up for.
    pub fn candidate_broke(&self) -> bool {
        let valid_share = |point: &Point| {
            point.samples.iter().filter(|sample| sample.is_evidence()).count() as f64 / point.samples.len() as f64
        };
        valid_share(self.candidate) < valid_share(self.baseline)
    }
}
