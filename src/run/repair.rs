//! Making a cached output whole again when a later stage is about to need it.

use std::sync::Arc;

use pipe_cache::Condition;

use super::dispatch::{on_pool, on_thread};
use super::{Engine, probe};
use crate::graph::{Unit, UnitId};
use crate::render::{self, Dep, Mode};

impl Engine {
    pub(super) fn made(&self, dep: UnitId) -> Option<Arc<render::Made>> {
        match &self.slots.borrow()[dep].settled.as_ref()?.dep {
            Dep::Made(made) => Some(made.clone()),
            _ => None,
        }
    }

    /// Runs `dep` again, unless another unit that found it spoiled has already seen to that.
    pub(super) async fn rebuild(&'static self, dep: UnitId, reason: String) {
        let repair = self.slots.borrow_mut()[dep].repair.get_or_insert_default().clone();
        let _repairing = repair.lock().await;
        let (store, Some(made)) = (&self.context.store, self.made(dep)) else { return };
        let attempt = made.hit.attempt;
        if !on_pool(move || {
            matches!(store.inspect(&made.hit), Condition::Whole(_)) && store.targets_are_whole(&made.hit)
        })
        .await
        {
            self.slots.borrow_mut()[dep].unvalidated = None;
            Box::pin(self.settle(dep, Some((attempt, reason)))).await;
        }
    }

    /// Tries the `valid_while` of each cached dep. Returns whether any had to be rebuilt.
    pub(super) async fn validate_deps(&'static self, unit: &Unit) -> bool {
        let mut rebuilt = false;
        for &dep in &unit.deps {
            let Some(before) = self.made(dep).filter(|_| {
                self.context.graph.units[dep].trial.members.iter().any(|stage| stage.field("valid_while").is_some())
            }) else {
                continue;
            };
            let repair = self.slots.borrow_mut()[dep].repair.get_or_insert_default().clone();
            let _repairing = repair.lock().await;
            let unvalidated = self.slots.borrow_mut()[dep].unvalidated.take();
            if let Some((keyed, made)) = unvalidated.zip(self.made(dep)) {
                let (context, attempt) = (self.context, made.hit.attempt);
                if !context.store.is_evicted(attempt)
                    && !on_thread(move || probe::is_still_valid(context, &keyed, &made)).await
                {
                    Box::pin(self.settle(dep, Some((attempt, "its valid_while failed".into())))).await;
                }
            }
            rebuilt |= self.made(dep).is_none_or(|now| now.hit.attempt != before.hit.attempt);
        }
        rebuilt
    }

    /// Rebuilds the evicted outputs that a unit's probes may read; after a probe has failed, the damaged ones too.
    /// Returns whether any was rebuilt.
    pub(super) async fn restore_for_probes(&'static self, unit: &'static Unit, after_failure: bool) -> bool {
        if matches!(self.context.role, super::Role::Job { .. }) {
            return false;
        }
        let before = self.upstream(unit);
        let Ok(rendered) = render::render(self.context.graph, unit, &before, None, Mode::Probe) else { return false };
        let probes = rendered.specs.iter().flat_map(|spec| spec.probes.iter().flatten());
        let text: String = probes.map(|probe| probe.text()).collect();
        let mut rebuilt = false;
        for &dep in &unit.deps {
            let Some(made) = self.made(dep).filter(|made| text.contains(&made.hit.attempt.to_string())) else {
                continue;
            };
            if self.context.store.is_evicted(made.hit.attempt) {
                self.rebuild(dep, "evicted".into()).await;
            } else if after_failure {
                self.rebuild(dep, "its cached output was damaged".into()).await;
            }
            rebuilt |= self.made(dep).is_some_and(|now| now.hit.attempt != made.hit.attempt);
        }
        rebuilt
    }

    /// In a plan: a hit whose output is gone runs after all, if a unit that runs is fed with it.
    pub(super) async fn plan_rebuilds(&'static self) {
        for (id, unit) in self.context.graph.wanted().collect::<Vec<_>>().into_iter().rev() {
            if self.made(id).is_some() {
                continue;
            }
            for &dep in &unit.deps {
                if let Some(made) = self.made(dep).filter(|made| self.context.store.is_evicted(made.hit.attempt)) {
                    self.settle(dep, Some((made.hit.attempt, "evicted".into()))).await;
                }
            }
        }
    }
}
