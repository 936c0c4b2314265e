//! One try at a unit: take its locks, check what it is fed, run it, and publish what it made.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Context as _;
use camino::Utf8Path;
use jiff::Timestamp;
use pipe_cache::{AttemptId, Condition, Digest, Entry, Hit, Output, Past, Tree};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::context::gpu_count;
use super::launch::Launcher;
use super::trial::{self, MemberRun, Stopped, Trial};
use super::{Context, Keyed};
use crate::graph::UnitId;
use crate::host::folder::{Access, sign};
use crate::host::hold::{self, Hold};
use crate::host::lease;
use crate::pipeline::source::shown;
use crate::pipeline::stage::Kind;
use crate::places::cache_advice;
use crate::process::cancel::wait_for;
use crate::process::{environment, mask};
use crate::render::{self, Dep, Mode, Read};
use crate::ui::Line;

/// `data.json` is copied into the entry and the run record.
const MAX_DATA_BYTES: u64 = 16 << 20;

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

/// Takes locks in the order that every `pipe` does: after the key's come GPUs, others' services, and the host.
/// Gives the leased GPUs, and the locks to hold while it runs.
fn admit(context: &Context, keyed: &Keyed, line: &Line) -> anyhow::Result<(Vec<String>, Vec<File>)> {
    let (unit, specs) = (keyed.unit, &keyed.rendered.specs);
    let (folder, who, waiting) = (context.host_folder()?, context.signature(unit), |text: String| line.phase(&text));
    let (usable, count) = (context.gpus_for(unit, specs)?, gpu_count(specs));
    let (mut gpus, mut locks) = (Vec::new(), Vec::new());
    if count > 0 {
        lease::Lease { gpus, locks } = lease::take(folder, context.inventory(), &usable, count, &who, &waiting)?;
    }
    let urls: std::collections::BTreeSet<_> =
        specs.iter().filter(|spec| spec.is_external()).filter_map(|spec| spec.url.as_ref()).collect();
    for url in urls {
        let name = format!("url-{}", Digest::of(url).short());
        let lock = wait_for(|long| {
            if long {
                waiting(format!("waiting for {}, which uses the same service", folder.holder(&name)));
            }
            folder.try_lock(&name, Access::Exclusive)
        })?;
        if lock.metadata()?.len() > 0 {
            context.used_urls.lock().unwrap().insert(url.clone());
        }
        sign(&lock, &who);
        locks.push(lock);
    }
    let kind = match (unit.measures(), context.options.pack) {
        (false, _) => Hold::Work,
        (true, false) => Hold::Measurement,
        (true, true) => Hold::Packed,
    };
    locks.push(hold::take(folder, kind, &who, &waiting)?);
    Ok((gpus, locks))
}

pub fn damaged_dep(context: &Context, keyed: &Keyed) -> Option<(UnitId, &'static str)> {
    keyed.unit.deps.iter().find_map(|dep| {
        let Dep::Made(made) = &keyed.upstream[dep] else { return None };
        let reason = match context.store.inspect(&made.hit) {
            Condition::Evicted => "evicted",
            Condition::Damaged => "its cached output was damaged",
            Condition::Whole(_) if !context.store.targets_are_whole(&made.hit) => {
                "an output that it points into is gone"
            }
            Condition::Whole(_) => return None,
        };
        Some((*dep, reason))
    })
}

fn touched_input<'a>(context: &Context, keyed: &'a Keyed) -> Option<&'a Utf8Path> {
    let untouched = |path, before| {
        Tree::of_input(path, &context.memo, crate::places::own_folders()).is_ok_and(|now| now.untouched_since(before))
    };
    keyed.inputs.iter().find(|(path, before)| !untouched(path, before)).map(|(path, _)| path.as_path())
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
    let mut lives = trial::prepare(keyed, folder, gpus)?;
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

fn publish(
    context: &Context,
    keyed: &Keyed,
    attempt: AttemptId,
    started: Timestamp,
    ran: &mut Ran,
) -> anyhow::Result<Hit> {
    let (trial, folder, ended) = (&keyed.unit.trial, context.store.attempt(attempt), Timestamp::now());
    if let Some(path) = touched_input(context, keyed) {
        anyhow::bail!("{} changed while it ran, so its output is not used; run it again", shown(path));
    }
    let is_whole =
        |dep: &Dep| !matches!(dep, Dep::Made(made) if !matches!(context.store.inspect(&made.hit), Condition::Whole(_)));
    if let Some(dep) = keyed.unit.deps.iter().find(|dep| !is_whole(&keyed.upstream[dep])) {
        let name = context.graph.units[*dep].id();
        anyhow::bail!("the output of {name} changed while it ran; this stage or another wrote outside its own `out`");
    }
    let folders: Vec<_> = (trial.lead..trial.members.len()).map(|member| trial.folder_of(member) + "out").collect();
    let mut sealed = context.store.seal(attempt, &folders)?;
    for (index, (output, tree)) in sealed.outputs.iter_mut().zip(&sealed.trees).enumerate() {
        if tree.items.iter().any(|item| item.path.as_os_str() == "data.json") {
            match read_data(keyed, &folder.join(&output.folder)).and_then(accepted) {
                Ok(data) => output.data = data,
                Err(error) if index == 0 => return Err(error),
                Err(error) => drop(ran.members[trial.lead + index].error.get_or_insert(format!("{error:#}"))),
            }
        }
    }
    let measures = keyed.unit.measures();
    let links_to_input = |(output, tree): (&Output, &Tree)| {
        let links = tree.items.iter().filter(|item| output.links_outside && item.kind == pipe_cache::Kind::Link);
        let mut targets = links
            .filter_map(|link| folder.join(&output.folder).as_std_path().join(&link.path).canonicalize().ok())
            .peekable();
        let inputs: Vec<_> = targets
            .peek()
            .iter()
            .flat_map(|_| &keyed.inputs)
            .filter_map(|(path, _)| path.canonicalize().ok())
            .collect();
        targets.any(|target| inputs.iter().any(|input| target.starts_with(input)))
    };
    let hit = Hit {
        input_paths: sealed.outputs.iter().zip(&sealed.trees).any(links_to_input).then(|| keyed.input_paths()),
        services: sealed.services,
        attempt,
        taken_ms: ended.as_millisecond(),
        took_ms: ended.duration_since(started).as_millis().max(0) as u64,
        idle_ms: idle_ms(keyed, &ran.members, sealed.outputs[0].data.as_deref()),
        // A measurement is data: a path in it is a mention, and needs no target.
        points_into: if measures { Vec::new() } else { sealed.points_into },
        outputs: sealed.outputs,
    };
    let logs = (0..trial.members.len())
        .filter_map(|member| folder.join(trial.folder_of(member)).join("log").metadata().ok())
        .map(|log| log.len());
    let files = sealed.trees.iter().flat_map(|tree| &tree.items).filter(|item| item.is_file()).map(|item| item.size());
    let entry = Entry {
        format: Entry::FORMAT,
        key: keyed.key,
        pipeline: context.graph.pipeline.name.clone(),
        stage: keyed.unit.id(),
        precious: measures || keyed.lead().precious,
        // The folders, the receipt and the entry take about this much.
        bytes: 16 * 1024 + logs.chain(files).sum::<u64>(),
        ingredients: keyed.explained(),
        hit,
    };
    if ran.members.iter().any(|member| member.error.is_some()) {
        context.store.describe(&entry).with_context(cache_advice)?;
        // An older success must not stand in for the try that the next run owes.
        context.store.withdraw(&keyed.key);
    } else {
        context.store.publish(&entry).with_context(cache_advice)?;
        let (stage, gpus) = (keyed.unit.lead().name.into(), gpu_count(&keyed.rendered.specs) as u32);
        let Hit { taken_ms, took_ms, .. } = entry.hit;
        context.history().append(&Past { stage, instance: entry.stage.clone(), attempt, taken_ms, took_ms, gpus });
    }
    context.added_bytes.fetch_add(entry.bytes, std::sync::atomic::Ordering::Relaxed);
    ran.trees = sealed.trees;
    Ok(entry.hit)
}

fn read_data(keyed: &Keyed, out: &Utf8Path) -> anyhow::Result<Option<Arc<Json>>> {
    let path = out.join("data.json");
    anyhow::ensure!(
        path.metadata()?.len() <= MAX_DATA_BYTES,
        "its data.json is over the limit of 16 MiB; give large results another name"
    );
    let text = std::fs::read_to_string(&path).context("its data.json cannot be read")?;
    let text = mask::text(&text, &keyed.rendered.specs.iter().flat_map(environment::secret_values).collect::<Vec<_>>());
    Ok(Some(serde_json::from_str(text.trim_start_matches('\u{feff}')).context("its data.json is not JSON")?))
}

fn accepted(data: Option<Arc<Json>>) -> anyhow::Result<Option<Arc<Json>>> {
    anyhow::ensure!(data.as_ref().is_none_or(|data| data["verdict"] != "invalid"), "judged its result invalid");
    Ok(data)
}

/// From the last service being ready to the first request, and from the last response to the last service's end.
fn idle_ms(keyed: &Keyed, members: &[MemberRun], data: Option<&Json>) -> Option<u64> {
    let trial = &keyed.unit.trial;
    let own_services = || {
        (0..trial.lead).filter(|member| {
            trial.members[*member].kind == Kind::Service && !keyed.rendered.specs[*member].is_external()
        })
    };
    let ready = own_services().filter_map(|member| members[member].ready).max()?;
    let stopped = own_services().filter_map(|member| members[member].ended).max()?;
    let reported = |name: &str| Timestamp::from_nanosecond(data?["busy"][name].as_i64()?.into()).ok();
    let (first, last) =
        (reported("start_ns").or(members[trial.lead].started)?, reported("end_ns").or(members[trial.lead].ended)?);
    Some((first.duration_since(ready).as_millis().max(0) + stopped.duration_since(last).as_millis().max(0)) as u64)
}
