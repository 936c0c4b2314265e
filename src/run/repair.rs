//! Making a cached output whole again when a later stage is about to need it.

use std::sync::Arc;

use super::dispatch::{on_pool, on_thread};
use super::{Engine, fed, probe};
use crate::graph::{Unit, UnitId};
use crate::process::cancel;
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
        if on_pool(move || fed::fault(store, &made.hit)).await.is_some() {
            self.slots.borrow_mut()[dep].unvalidated = None;
            Box::pin(self.settle(dep, Some((attempt, reason)))).await;
        }
    }

    /// Tries the `valid_while` of each cached dep, and of what those point into. Returns whether a dep was rebuilt.
    pub(super) async fn validate_deps(&'static self, unit: &Unit) -> bool {
        let mut rebuilt = false;
        for &dep in &unit.deps {
            rebuilt |= self.validate(dep).await;
        }
        rebuilt
    }

    async fn validate(&'static self, id: UnitId) -> bool {
        let (context, unit, Some(before)) = (self.context, &self.context.graph.units[id], self.made(id)) else {
            return false;
        };
        for &dep in &unit.deps {
            if self.made(dep).is_some_and(|made| before.hit.points_into.contains(&made.hit.attempt)) {
                Box::pin(self.validate(dep)).await;
            }
        }
        if !unit.trial.members.iter().any(|stage| stage.field("valid_while").is_some()) {
            return false;
        }
        let repair = self.slots.borrow_mut()[id].repair.get_or_insert_default().clone();
        let _repairing = repair.lock().await;
        let unvalidated = self.slots.borrow_mut()[id].unvalidated.take();
        if let Some((keyed, made)) = unvalidated.zip(self.made(id)) {
            let attempt = made.hit.attempt;
            let works = context.store.is_evicted(attempt)
                || on_thread(move || probe::is_still_valid(context, &keyed, &made)).await;
            if !works && !cancel::requested() {
                context.store.condemn(attempt);
                Box::pin(self.settle(id, Some((attempt, "its valid_while failed".into())))).await;
            }
        }
        self.made(id).is_none_or(|now| now.hit.attempt != before.hit.attempt)
    }

    /// A rebuilt output may have other bytes. Whatever hit on the old ones is settled again, so that one run's results
    /// never come from two builds.
    pub(super) async fn follow_rebuilds(&'static self) {
        while !self.resettled.borrow().is_empty() && !cancel::requested() {
            let mut changed = self.resettled.take();
            for (id, unit) in self.context.graph.wanted() {
                let Some(made) = self.made(id).filter(|_| unit.deps.iter().any(|dep| changed.contains(dep))) else {
                    continue;
                };
                if self.key(id).await.is_ok_and(|keyed| keyed.key != made.key) {
                    self.settle(id, None).await;
                    changed.insert(id);
                    self.resettled.borrow_mut().remove(&id);
                }
            }
        }
    }

    /// Rebuilds the evicted outputs that a unit's probes may read; after a probe has failed, the damaged and the no
    /// longer valid ones too. Returns whether any was rebuilt.
    pub(super) async fn restore_for_probes(&'static self, unit: &'static Unit, after_failure: bool) -> bool {
        if matches!(self.context.role, super::Role::Job { .. }) {
            return false;
        }
        // A probe's container may mount what such an output points to.
        if after_failure && self.validate_deps(unit).await {
            return true;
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
                self.rebuild(dep, fed::EVICTED.into()).await;
            } else if after_failure {
                self.rebuild(dep, fed::DAMAGED.into()).await;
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
                    self.settle(dep, Some((made.hit.attempt, fed::EVICTED.into()))).await;
                }
            }
        }
    }
}
