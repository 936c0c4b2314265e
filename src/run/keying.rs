//! Gathering what a unit's key is made from: its deps, its probes, its rendering and its files.

use pipe_cache::Tree;

use super::Engine;
use super::dispatch::{cancelled, on_pool};
use super::key::{Keyed, Parts};
use super::outcome::{self, Settled};
use crate::graph::UnitId;
use crate::places;
use crate::process::cancel;
use crate::render::{self, Dep, Mode, Read, Upstream};
use crate::results::Status;

impl Engine {
    /// For a job, whose deps were settled by the run that submitted it.
    pub async fn key_given(&'static self, id: UnitId, upstream: &Upstream) -> anyhow::Result<Keyed> {
        for (dep, settled) in upstream {
            self.slots.borrow_mut()[*dep].settled = Some(Settled { dep: settled.clone(), records: Vec::new() });
        }
        self.key(id).await.map_err(|settled| {
            anyhow::anyhow!("{}", settled.records.into_iter().find_map(|record| record.error).unwrap_or_default())
        })
    }

    /// Fails with the unit's end if it has no key: blocked, cancelled, failed, or unknown to a plan.
    pub(super) async fn key(&'static self, id: UnitId) -> Result<Keyed, Settled> {
        let (context, unit) = (self.context, &self.context.graph.units[id]);
        let end = |status, text: String| {
            outcome::without_attempt(context, unit, if cancel::requested() { Status::Cancelled } else { status }, text)
        };
        let checked = self.slots.borrow_mut()[id].rendered.take();
        if cancel::requested() {
            return Err(end(Status::Cancelled, String::new()));
        }
        let has_probes = unit.trial.members.iter().any(|stage| stage.field("probes").is_some());
        if has_probes && !context.planning() {
            self.restore_for_probes(unit, false).await;
        }
        let mut upstream = self.upstream(unit);
        let failed = |dep: &UnitId| matches!(upstream[dep], Dep::Failed);
        let blocked_by = |dep: UnitId| {
            let was_cancelled = self.slots.borrow()[dep].settled.as_ref().is_some_and(Settled::was_cancelled);
            end(
                if was_cancelled { Status::Cancelled } else { Status::Blocked },
                format!("needs {}", context.graph.units[dep].id()),
            )
        };
        if let Some(dep) = unit.upstream.iter().map(|(_, place)| place.unit).find(failed) {
            return Err(blocked_by(dep));
        }
        let is_partial = self.slots.borrow()[id].is_partial;
        if let Some(dep) = unit.deps.iter().copied().find(failed).filter(|_| !is_partial) {
            return Err(blocked_by(dep));
        }
        let mut findings = self.prober.findings(unit, &upstream).await;
        if findings.is_err() && !context.planning() && self.restore_for_probes(unit, true).await {
            upstream = self.upstream(unit);
            findings = self.prober.findings(unit, &upstream).await;
        }
        let maybe = |upstream: &Upstream| outcome::maybe(context, unit, upstream);
        let findings = findings.map_err(|error| end(Status::Failed, error))?.ok_or_else(|| maybe(&upstream))?;
        let rendered = match checked.filter(|rendered| !rendered.incomplete) {
            Some(rendered) => rendered,
            None => render::render(context.graph, unit, &upstream, Some(&findings.probed), Mode::Key)
                .map_err(|problems| end(Status::Failed, problems.cause()))?,
        };
        if rendered.incomplete {
            return Err(maybe(&upstream));
        }
        let mut inputs = Vec::new();
        for read in &rendered.reads {
            let Read::File(path) = read else { continue };
            // Until something has run, the check was a moment ago.
            let seen = rendered.seen.get(path).filter(|_| !self.has_run.get()).cloned();
            let tree = match Tree::of_input_if_quick(path, seen, &context.memo) {
                Some(tree) => tree,
                None => {
                    let path = path.clone();
                    let hashed = tokio::select! {
                        hashed = on_pool(move || Tree::of_input(&path, &context.memo, places::own_folders())) => hashed,
                        () = cancelled() => return Err(end(Status::Cancelled, String::new())),
                    };
                    hashed.map_err(|error| end(Status::Failed, error.to_string()))?
                }
            };
            inputs.push((path.clone(), tree));
        }

        Keyed::new(context, id, Parts { upstream: upstream.clone(), findings, rendered, inputs })
            .ok_or_else(|| maybe(&upstream))
    }
}
