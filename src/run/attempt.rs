//! One try at a unit: take its locks, check what it is fed, run it, and publish what it made.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Context as _;
use camino::Utf8Path;
use jiff::Timestamp;
use pipe_cache::{AttemptId, Hit, Tree};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::admit::admit;
use super::fed::{damaged_dep, touched_input};
use super::launch::Launcher;
use super::publish::{publish, read_data};
use super::trial::{MemberRun, Stopped, Trial};
use super::{Context, Keyed};
use crate::graph::UnitId;

use crate::places::cache_advice;
use crate::process::cancel::wait_for;
use crate::render::{self, Mode, Read};
use crate::ui::Line;

/// Which entry under its key would serve in place of running.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Reuse {
    Any,
    /// Any but this one, which is damaged.
    Except(AttemptId),
    Never,
}

impl Reuse {
    pub fn lookup(self, context: &Context, keyed: &Keyed) -> Option<Hit> {
        let hit = context.store.lookup(&keyed.key).filter(|_| self != Reuse::Never)?;
        (self != Reuse::Except(hit.attempt)
            && hit.input_paths.is_none_or(|paths| paths == keyed.input_paths())
            && hit.outputs.len() == keyed.output_specs().len())
        .then_some(hit)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Attempted {
    /// Another process built it meanwhile, or an input has changed since it was keyed.
    LookAgain,
    Damaged {
        dep: UnitId,
        reason: String,
    },
    Ran(Ran),
}

#[derive(Serialize, Deserialize)]
pub struct Ran {
    /// Absent if it never got a folder.
    pub attempt: Option<AttemptId>,
    pub members: Vec<MemberRun>,
    pub result: Result<Hit, Stopped>,
    /// What a lead that failed wrote in its `data.json`.
    pub failed_data: Option<Arc<Json>>,
    /// Of each output, when this process has just read them.
    #[serde(skip)]
    pub trees: Vec<Tree>,
}

impl Ran {
    pub fn not_started(keyed: &Keyed, stopped: Stopped) -> Self {
        let members = vec![MemberRun::default(); keyed.rendered.specs.len()];
        Self { attempt: None, members, result: Err(stopped), failed_data: None, trees: Vec::new() }
    }

    pub fn failed(keyed: &Keyed, error: anyhow::Error) -> Self {
        Self::not_started(keyed, Stopped::because(keyed.unit.trial.lead, error))
    }
}

pub fn attempt(context: &Context, keyed: &Keyed, reuse: Reuse, line: &Line) -> Attempted {
    admit_and_run(context, keyed, reuse, line).unwrap_or_else(|error| Attempted::Ran(Ran::failed(keyed, error)))
}

fn admit_and_run(context: &Context, keyed: &Keyed, reuse: Reuse, line: &Line) -> anyhow::Result<Attempted> {
    let key_lock = wait_for(|long| {
        let lock = context.store.try_lock(&keyed.key).with_context(cache_advice)?;
        if long && lock.is_none() {
            line.phase("waiting for another pipe that is running the same stage");
        }
        Ok(lock)
    })?;
    if reuse.lookup(context, keyed).is_some() {
        return Ok(Attempted::LookAgain);
    }
    let (gpus, mut locks) = admit(context, keyed, line)?;
    // Checked last, since the waits above can take hours. From the flush on, gc leaves the deps alone.
    context.usage.flush();
    if let Some((dep, reason)) = damaged_dep(context, keyed) {
        return Ok(Attempted::Damaged { dep, reason: reason.into() });
    }
    if touched_input(context, keyed).is_some() {
        return Ok(Attempted::LookAgain);
    }
    let attempt = context.store.begin(&context.usage).with_context(cache_advice)?;
    locks.push(key_lock);
    let folder = context.store.attempt(attempt);
    let started = Timestamp::now();
    let (members, result) = match run_members(context, keyed, &folder, &gpus, &locks, line) {
        Ok(Some(ended)) => ended,
        Ok(None) => {
            context.store.discard(attempt);
            return Ok(Attempted::LookAgain);
        }
        Err(error) => return Ok(Attempted::Ran(Ran { attempt: Some(attempt), ..Ran::failed(keyed, error) })),
    };
    // The GPUs and the host are free before anything is hashed or copied.
    let _key_lock = locks.pop();
    drop(locks);
    let mut ran =
        Ran { attempt: Some(attempt), members, result: Err(Stopped::Cancelled), failed_data: None, trees: Vec::new() };
    let lead = keyed.unit.trial.lead;
    ran.result = result.and_then(|()| {
        publish(context, keyed, attempt, started, &mut ran).map_err(|error| Stopped::because(lead, error))
    });
    if let Err(Stopped::Failed { error, .. }) = &mut ran.result
        && context.store.is_full()
    {
        // Its log may have had no room for the cause.
        *error = format!("{error}; the disk is full: {}", cache_advice());
    }
    if ran.result.is_err() {
        ran.failed_data = read_data(keyed, &folder.join("out")).ok().flatten();
    }
    Ok(Attempted::Ran(ran))
}

type Ended = (Vec<MemberRun>, Result<(), Stopped>);

fn run_members(
    context: &Context,
    keyed: &Keyed,
    folder: &Utf8Path,
    gpus: &[String],
    locks: &[File],
    line: &Line,
) -> anyhow::Result<Option<Ended>> {
    let mut lives = super::seats::assign(keyed, folder, gpus)?;
    let real = render::render(
        context.graph,
        keyed.unit,
        &keyed.upstream,
        Some(&keyed.findings.probed),
        Mode::Run(lives.clone()),
    )?;
    let inputs: rustc_hash::FxHashSet<_> = keyed.inputs.iter().map(|(path, _)| path.as_path()).collect();
    if real.reads.iter().any(|read| matches!(read, Read::File(path) if !inputs.contains(path.as_path()))) {
        // A file has come to match a glob since the key was made.
        return Ok(None);
    }
    for (live, url) in lives.iter_mut().zip(&real.specs).filter_map(|(live, spec)| Some((live, spec.url.as_ref()?))) {
        live.url.clone_from(url);
    }
    let mut launcher = Launcher::new(context, &keyed.upstream, &real.reads, &real.specs);
    (launcher.locks, launcher.attempt) = (locks.iter().map(File::as_fd).collect(), Some(folder));
    line.start();
    Ok(Some(Trial::run(keyed, &real.specs, &lives, &launcher, line)))
}
