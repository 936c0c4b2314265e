//! All that can be known to be wrong before anything runs.

use std::sync::Arc;

use rayon::prelude::*;

use super::{Mode, Rendered, render};
use crate::graph::{Graph, PARALLEL_FROM, Unit};
use crate::pipeline::Problems;
use crate::pipeline::source::Sources;
use crate::pipeline::sweep::Choices;
use crate::template::Mention;

pub struct Checked {
    pub graph: &'static Graph,
    /// For each wanted unit. One that is complete serves for its key as it is.
    pub rendered: Vec<Option<Rendered>>,
}

pub fn check(file: &str, sources: Sources, choices: &Choices, targets: &[String]) -> Result<Checked, Problems> {
    let mut problems = Problems::default();
    let Some(graph) = Graph::build(file, sources, choices, targets, &mut problems) else { return Err(problems) };
    let (nothing, all_sound) = (Arc::default(), problems.is_empty());
    let one = |unit: &'static Unit| {
        (unit.wanted && (all_sound || is_sound(unit))).then(|| render(graph, unit, &nothing, None, Mode::Key))
    };
    let results: Vec<_> = if graph.units.len() < PARALLEL_FROM {
        graph.units.iter().map(one).collect()
    } else {
        graph.units.par_iter().map(one).collect()
    };
    let rendered = results.into_iter().map(|result| result?.map_err(|found| problems.extend(found)).ok()).collect();
    problems.or(Checked { graph, rendered })
}

/// Whether rendering it would say more than that a name already reported is undefined.
fn is_sound(unit: &Unit) -> bool {
    let resolves = |what| match what {
        Mention::Param(name) => unit.point.get(name).is_some(),
        Mention::Points(name) => unit.gathered.iter().any(|(known, _)| *known == name),
        Mention::Stage { name, attribute, .. } if unit.upstream.iter().any(|(known, _)| *known == name) => {
            matches!(attribute, None | Some("out" | "data" | "record"))
        }
        Mention::Stage { name, attribute, .. } => {
            unit.trial.members.iter().any(|member| member.name == name) && !matches!(attribute, Some("data" | "record"))
        }
        _ => true,
    };
    unit.trial
        .members
        .iter()
        .all(|stage| !stage.broken && stage.mentions.iter().all(|mentioned| resolves(mentioned.what)))
}
