//! Turning a finished trial into an entry, unless what it was fed changed under it or it calls itself invalid.

use std::cell::LazyCell;
use std::sync::Arc;

use anyhow::Context as _;
use camino::Utf8Path;
use jiff::Timestamp;
use pipe_cache::{AttemptId, Entry, Hit, Past, Sealed};
use serde_json::Value as Json;

use super::fed::{touched_input, whole_outputs};
use super::trial::MemberRun;
use super::{Context, Keyed, Ran, gpu_count};
use crate::pipeline::source::shown;
use crate::pipeline::stage::Kind;
use crate::places::cache_advice;
use crate::process::{mask, secret};
use crate::render::Dep;

/// `data.json` is copied into the entry and the run record.
const MAX_DATA_BYTES: u64 = 16 << 20;

pub fn publish(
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
    let was_written_to =
        |dep: &Dep| matches!(dep, Dep::Made(made) if whole_outputs(&context.store, &made.hit).is_err());
    if let Some(dep) = keyed.unit.deps.iter().find(|dep| was_written_to(&keyed.upstream[dep])) {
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
    let hit = Hit {
        input_paths: links_to_an_input(keyed, &folder, &sealed).then(|| keyed.input_paths()),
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

fn links_to_an_input(keyed: &Keyed, attempt: &Utf8Path, sealed: &Sealed) -> bool {
    let inputs =
        LazyCell::new(|| keyed.inputs.iter().filter_map(|(path, _)| path.canonicalize().ok()).collect::<Vec<_>>());
    let linking = sealed.outputs.iter().zip(&sealed.trees).filter(|(output, _)| output.links_outside);
    let links = linking.flat_map(|(output, tree)| {
        let links = tree.items.iter().filter(|item| item.kind == pipe_cache::Kind::Link);
        links.map(|link| attempt.join(&output.folder).as_std_path().join(&link.path))
    });
    links.filter_map(|link| link.canonicalize().ok()).any(|target| inputs.iter().any(|input| target.starts_with(input)))
}

pub fn read_data(keyed: &Keyed, out: &Utf8Path) -> anyhow::Result<Option<Arc<Json>>> {
    let path = out.join("data.json");
    anyhow::ensure!(
        path.metadata()?.len() <= MAX_DATA_BYTES,
        "its data.json is over the limit of 16 MiB; give large results another name"
    );
    let text = std::fs::read_to_string(&path).context("its data.json cannot be read")?;
    let text = mask::text(&text, &keyed.rendered.specs.iter().flat_map(secret::values).collect::<Vec<_>>());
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
    let lead = &members[trial.lead];
    let (first, last) = (reported("start_ns").or(lead.started)?, reported("end_ns").or(lead.released).or(lead.ended)?);
    Some((first.duration_since(ready).as_millis().max(0) + stopped.duration_since(last).as_millis().max(0)) as u64)
}
