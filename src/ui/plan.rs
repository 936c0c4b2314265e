//! What `pipe plan` prints.

use super::summary::{counts, gpu_hours};
use super::{printable, table};
use crate::pipeline::stage::Kind;
use crate::results::{RunRecord, StageRecord, Status};
use crate::units;

/// `side_by_side` is how many stages, and how many measurements, may run at once.
pub fn plan(run: &RunRecord<&StageRecord>, side_by_side: (usize, usize)) -> String {
    let stages = &run.stages;
    let leads: Vec<_> = stages.iter().filter(|stage| stage.trial.is_none()).collect();
    let row = |stage: &&&StageRecord| {
        let took = stage.estimated_seconds.map(|seconds| format!("~{}", units::duration(seconds)));
        let measured = stage
            .taken
            .filter(|_| stage.kind == Kind::Measure)
            .map(|time| format!("measured {}", units::local_time(time)));
        let why = stage.error.clone().or(stage.reason.clone()).or(measured);
        vec![stage.status.to_string(), stage.id.clone(), took.unwrap_or_default(), printable(&why.unwrap_or_default())]
    };
    let mut text = format!("{}\n{}", table(&leads.iter().map(row).collect::<Vec<_>>(), 2..3), counts(stages));

    let to_run: Vec<_> =
        leads.into_iter().filter(|stage| matches!(stage.status, Status::Run | Status::Maybe)).collect();
    let wall = |measurements: bool, at_once: usize| {
        let times = || {
            to_run
                .iter()
                .filter(|stage| (stage.kind == Kind::Measure) == measurements)
                .filter_map(|stage| stage.estimated_seconds)
        };
        (times().sum::<f64>() / at_once as f64).max(times().fold(0.0, f64::max))
    };
    let unknown = to_run.iter().filter(|stage| stage.estimated_seconds.is_none()).count();
    if unknown < to_run.len() {
        let gpu_seconds =
            to_run.iter().filter_map(|stage| Some(stage.estimated_seconds? * f64::from(stage.gpus))).sum();
        text += &format!(
            "; about {}{}",
            units::duration(wall(false, side_by_side.0) + wall(true, side_by_side.1)),
            gpu_hours(gpu_seconds)
        );
        if unknown > 0 {
            text += &format!(", not counting {} that never ran", units::plural(unknown, "stage"));
        }
    }
    let mut scripts: Vec<(&str, Vec<&str>)> = Vec::new();
    for (id, script) in run.scripts.iter().filter_map(|(id, script)| Some((id, script.as_str()?))) {
        match scripts.iter_mut().find(|(known, _)| *known == script) {
            Some((_, ids)) => ids.push(id),
            None => scripts.push((script, vec![id])),
        }
    }
    text.push('\n');
    text.extend(scripts.iter().map(|(script, ids)| format!("\nThe job of {}:\n{script}", ids.join(", "))));
    text
}
