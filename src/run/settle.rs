//! Settling one unit: a hit, or an attempt, after whatever it is fed has been made whole.

use std::sync::Arc;

use pipe_cache::{AttemptId, Hit};

use super::attempt::{self, Attempted, Ran, Reuse};
use super::dispatch::{on_pool, on_thread};
use super::outcome::{self, Settled};
use super::{Context, Engine, Keyed, fed};
use crate::graph::{Unit, UnitId};
use crate::process::cancel;
use crate::render::{Dep, Upstream};
use crate::results::{EarlierTry, Status};

/// A cached attempt that cannot be used, and why.
pub type Spoiled = (AttemptId, String);

/// An input that keeps changing is not waited for for ever.
const MOST_LOOKS: usize = 10;

impl Engine {
    pub(super) async fn settle(&'static self, id: UnitId, spoiled: Option<Spoiled>) {
        let settled = self.produce(id, spoiled).await;
        self.context.progress.settled(&self.context.graph.units[id], &settled.records, self.context);
        if self.slots.borrow_mut()[id].settled.replace(settled).is_some() {
            self.resettled.borrow_mut().insert(id);
        }
    }

    pub(super) fn upstream(&self, unit: &Unit) -> Arc<Upstream> {
        let slots = self.slots.borrow();
        Arc::new(
            unit.deps
                .iter()
                .map(|dep| (*dep, slots[*dep].settled.as_ref().expect("deps settle first").dep.clone()))
                .collect(),
        )
    }

    async fn produce(&'static self, id: UnitId, mut spoiled: Option<Spoiled>) -> Settled {
        let (context, unit) = (self.context, &self.context.graph.units[id]);
        // Only a unit's first settling waits for the run to fall quiet: a rebuild is for a unit that is under way.
        let mut has_turn = self.slots.borrow()[id].settled.is_some();
        let mut earlier: Vec<EarlierTry> = Vec::new();
        let mut looks = 0;
        loop {
            looks += 1;
            if looks > MOST_LOOKS + 2 * unit.deps.len() {
                return outcome::without_attempt(context, unit, Status::Failed, "its inputs keep changing".into());
            }
            let keyed = match self.key(id).await {
                Ok(keyed) => Arc::new(keyed),
                Err(settled) => return settled,
            };
            let forced = self.why_forced(&keyed);
            let mut reuse = if forced.is_some() {
                Reuse::Never
            } else {
                spoiled.as_ref().map_or(Reuse::Any, |(attempt, _)| Reuse::Except(*attempt))
            };
            if let Some(hit) = reuse.lookup(context, &keyed) {
                let attempt = hit.attempt;
                match self.use_hit(&keyed, hit).await {
                    Ok(settled) => return settled,
                    Err(reason) => (reuse, spoiled) = (Reuse::Except(attempt), Some((attempt, reason))),
                }
            }
            let reason =
                forced.or(spoiled.clone().map(|(_, reason)| reason)).unwrap_or_else(|| self.why_missed(&keyed));
            if context.planning() {
                return outcome::planned(context, &keyed, reason);
            }
            let cluster = context.cluster_for(unit, &keyed.rendered.specs);
            let takes_turn =
                unit.measures() || (cluster.is_some() && crate::slurm::is_trial(unit, &keyed.rendered.specs));
            if takes_turn && !std::mem::replace(&mut has_turn, true) {
                let measured = context
                    .history()
                    .of_instance(&unit.id())
                    .filter(|_| context.options.scheduled)
                    .map_or(0, |past| past.taken_ms);
                // A whole round of points before the next sample, so that drift does not pass for a difference.
                self.turns.wait((measured, unit.sample.unwrap_or(1), id)).await;
            }
            if self.validate_deps(unit).await {
                continue;
            }
            loop {
                let slot = if cluster.is_none() { self.jobs.acquire().await.ok() } else { None };
                if let Some(skipped) = self.why_not_now(unit) {
                    return outcome::without_attempt(context, unit, Status::Cancelled, skipped);
                }
                self.has_run.set(true);
                match try_once(context, keyed.clone(), reuse, reason.clone(), earlier.clone()).await {
                    Concluded::Settled(settled) => {
                        if let Dep::Made(made) = &settled.dep {
                            self.took_ms.borrow_mut().insert(unit.lead().name, made.hit.took_ms);
                        }
                        return settled;
                    }
                    Concluded::Retry(failed) => earlier.push(failed),
                    Concluded::Damaged { dep, reason } => {
                        drop(slot);
                        self.rebuild(dep, reason).await;
                        break;
                    }
                    Concluded::LookAgain => break,
                }
            }
        }
    }

    fn why_forced(&self, keyed: &Keyed) -> Option<String> {
        let (options, unit) = (&self.context.options, keyed.unit);
        let members = || unit.trial.members.iter().zip(&keyed.rendered.specs);
        if let Some((stage, _)) = members().find(|(stage, _)| options.force.iter().any(|name| name == stage.name)) {
            return Some(format!("--force {}", stage.name));
        }
        if unit.measures() && (options.remeasure || options.scheduled) {
            return Some(if options.scheduled { "scheduled" } else { "--remeasure" }.into());
        }
        let external = members()
            .find(|(_, spec)| spec.is_external())
            .map(|(stage, _)| format!("{} is someone else's service", stage.name));
        external.or_else(|| members().any(|(_, spec)| spec.always_runs).then(|| "cache = false".into()))
    }

    fn why_missed(&self, keyed: &Keyed) -> String {
        let past = self.context.history().nearest(keyed.unit.lead().name, &keyed.unit.id());
        match past.map(|past| self.context.store.entry(past.attempt)) {
            Some(_) if keyed.site.is_none() => "first run on these nodes".into(),
            None => "first run".into(),
            Some(Some(entry)) if entry.key != keyed.key => keyed.explained().explain(&entry.ingredients),
            Some(_) => fed::EVICTED.into(),
        }
    }

    fn why_not_now(&self, unit: &Unit) -> Option<String> {
        if cancel::requested() {
            return Some(String::new());
        }
        let deadline = self.context.options.deadline.filter(|_| unit.measures() || unit.trial.has_services())?;
        let (history, name) = (self.context.history(), unit.lead().name);
        let own = history.of_instance(&unit.id()).map(|past| past.took_ms);
        let took_ms = own
            .or(self.took_ms.borrow().get(name).copied())
            .or(history.nearest(name, "").map(|past| past.took_ms))
            .unwrap_or(0);
        (jiff::Timestamp::now().as_millisecond() + took_ms as i64 > deadline.as_millisecond())
            .then(|| "it would end after the deadline".into())
    }

    /// Fails with the reason if an output that must be copied to the results is not whole.
    async fn use_hit(&'static self, keyed: &Arc<Keyed>, hit: Hit) -> Result<Settled, String> {
        let context = self.context;
        context.usage.add(hit.attempt);
        if let Some(cluster) = context.cluster_for(keyed.unit, &keyed.rendered.specs).filter(|_| keyed.unit.measures())
        {
            cluster.nodes.rely_on(super::gpu_count(&keyed.rendered.specs) > 0);
        }
        if keyed.output_specs().iter().any(|spec| spec.valid_while.is_some()) {
            self.slots.borrow_mut()[keyed.id].unvalidated = Some(keyed.clone());
        }
        if !outcome::keeps_any(keyed, &hit) {
            return Ok(outcome::cached(context, keyed, hit, &[]));
        }
        let keyed = keyed.clone();
        on_pool(move || {
            context.usage.flush();
            let trees = fed::whole_outputs(&context.store, &hit)?;
            Ok(outcome::cached(context, &keyed, hit, &trees))
        })
        .await
    }
}

enum Concluded {
    Settled(Settled),
    Retry(EarlierTry),
    LookAgain,
    Damaged { dep: UnitId, reason: String },
}

async fn try_once(
    context: &'static Context,
    mut keyed: Arc<Keyed>,
    reuse: Reuse,
    reason: String,
    earlier: Vec<EarlierTry>,
) -> Concluded {
    let line =
        move |keyed: &Keyed, reason: &str| context.progress.line(&keyed.unit.id(), reason, context.results.as_ref());
    let mut by_job = None;
    if let Some(cluster) = context.cluster_for(keyed.unit, &keyed.rendered.specs) {
        let (attempted, key) = cluster.attempt(context, &keyed, reuse, &line(&keyed, &reason)).await;
        (by_job, Arc::make_mut(&mut keyed).key) = (Some(attempted), key);
    }
    on_thread(move || {
        match by_job.unwrap_or_else(|| attempt::attempt(context, &keyed, reuse, &line(&keyed, &reason))) {
            Attempted::Ran(ran) => conclude(context, &keyed, ran, reason, earlier),
            Attempted::LookAgain => Concluded::LookAgain,
            Attempted::Damaged { dep, reason } => Concluded::Damaged { dep, reason },
        }
    })
    .await
}

fn conclude(context: &Context, keyed: &Keyed, ran: Ran, reason: String, earlier: Vec<EarlierTry>) -> Concluded {
    let retries = keyed.rendered.specs.iter().map(|spec| spec.retries).max().unwrap_or(0) as usize;
    if matches!(ran.result, Err(super::trial::Stopped::Failed { .. }))
        && earlier.len() < retries
        && !cancel::requested()
    {
        return Concluded::Retry(outcome::failed_try(context, keyed, &ran, earlier.len() + 1));
    }
    Concluded::Settled(outcome::ran(context, keyed, ran, reason, earlier))
}
