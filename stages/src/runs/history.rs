//! The earlier evidence for each point of a run.

use std::sync::Arc;

use camino::Utf8PathBuf;
use jiff::Timestamp;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::point::{Point, Sample, axes};
use super::record::{Params, Run, param};

/// How many earlier nights a point is held against.
const NIGHTS: usize = 30;
/// How many runs are opened to find them, however many are stored.
const RUNS_READ: usize = 150;

/// One earlier run's new, valid samples of a point.
pub struct Night {
    pub run: String,
    pub started: Timestamp,
    pub params: Arc<Params>,
    samples: Vec<Sample>,
}

impl Night {
    pub fn samples(&self) -> Vec<&Sample> {
        self.samples.iter().collect()
    }
}

/// For each of `points`, its nights on the same hardware and workload, oldest first.
pub fn of(run: &Run, points: &[Point]) -> Vec<Vec<Night>> {
    let axes = axes(points);
    let identities = points.iter().map(|point| point.identity(&axes, &run.params));
    let positions: FxHashMap<String, usize> = identities.zip(0..).collect();
    let mut seen: FxHashSet<(usize, String)> = FxHashSet::default();
    for (position, point) in points.iter().enumerate() {
        seen.extend(point.samples.iter().filter_map(|sample| Some((position, sample.attempt.clone()?))));
    }

    let mut histories: Vec<Vec<Night>> = points.iter().map(|_| Vec::new()).collect();
    let folders: Vec<Utf8PathBuf> = super::find::before(&run.dir).take(RUNS_READ).collect();
    for batch in folders.chunks(NIGHTS) {
        // A record that cannot be read is one night less, not a reason to lose tonight's verdict.
        let runs = batch.par_iter().filter_map(|folder| Run::read(folder).ok()).filter(|earlier| is_peer(run, earlier));
        let runs: Vec<_> = runs.map(|earlier| (earlier.points(), Run { stages: Vec::new(), ..earlier })).collect();
        for (earlier_points, earlier) in runs {
            let params = Arc::new(earlier.params);
            for point in earlier_points {
                let Some(&position) = positions.get(&point.identity(&axes, &params)) else { continue };
                let fixed_alike = |(name, value): (&String, _)| {
                    axes.contains(&name.as_str()) || param(&run.params, name) == Some(value)
                };
                if histories[position].len() == NIGHTS || !point.params.iter().all(fixed_alike) {
                    continue;
                }
                let workload = &points[position].shown()[0].workload;
                let mut samples = point.samples;
                samples.retain(|sample| {
                    let is_new = |attempt: &String| seen.insert((position, attempt.clone()));
                    sample.is_evidence() && sample.workload == *workload && sample.attempt.as_ref().is_none_or(is_new)
                });
                if let Some(first) = samples.first() {
                    let started = first.taken.filter(|_| first.cached).unwrap_or(earlier.started);
                    histories[position].push(Night {
                        run: earlier.id.clone(),
                        started,
                        params: params.clone(),
                        samples,
                    });
                }
            }
        }
        if histories.iter().all(|nights| nights.len() == NIGHTS) {
            break;
        }
    }
    histories.iter_mut().for_each(|nights| nights.sort_by_key(|night| night.started));
    histories
}

/// An edit of the scheduled file is a change to be judged. A run by hand with other params is an experiment.
fn is_peer(run: &Run, earlier: &Run) -> bool {
    let is_swept =
        |name: String| run.stages.iter().chain(&earlier.stages).any(|stage| stage.params.contains_key(&name));
    let same_params = run.params.iter().all(|(name, value)| match (value, earlier.params.get(name)) {
        (Value::Object(ours), Some(Value::Object(theirs))) => ours
            .keys()
            .chain(theirs.keys())
            .all(|key| ours.get(key) == theirs.get(key) || is_swept(format!("{name}.{key}"))),
        (_, other) => other.is_none_or(|other| other == value),
    });
    (earlier.host.cpu == run.host.cpu && earlier.host.gpus == run.host.gpus)
        && ((earlier.scheduled && run.scheduled) || same_params)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::runs::record::Stage;

    fn run(args: Value, swept: &[&str]) -> Run {
        let swept = swept.iter().map(|name| (name.to_string(), json!(1))).collect();
        let stages = vec![Stage { params: swept, ..Stage::default() }];
        Run { params: Params::from_iter([("args".into(), args)]), stages, ..Run::default() }
    }

    #[test]
    fn a_run_that_changes_a_key_beside_the_swept_one_is_an_experiment() {
        let night = run(json!({ "mode": "fast" }), &["args.size"]);
        assert!(is_peer(&night, &run(json!({ "mode": "fast", "size": 2 }), &[])));
        assert!(!is_peer(&night, &run(json!({ "mode": "slow" }), &["args.size"])));
        assert!(!is_peer(&night, &run(json!({ "mode": "fast", "eager": true }), &["args.size"])));
    }
}
