//! Turning what became of a unit into its records, and saving its files to the results.

use std::sync::Arc;

use jiff::Timestamp;
use pipe_cache::{Hit, Tree};

use super::context::gpu_count;
use super::trial::Stopped;
use super::{Context, Keyed, Ran};
use crate::graph::Unit;
use crate::pipeline::stage::Kind;
use crate::render::{Dep, Made, Upstream};
use crate::results::{EarlierTry, StageRecord, Status};

pub struct Settled {
    pub dep: Dep,
    /// One for each member.
    pub records: Vec<StageRecord>,
}

impl Settled {
    pub fn was_cancelled(&self) -> bool {
        self.records.iter().any(|record| record.status == Status::Cancelled)
    }
}

fn records(context: &Context, unit: &Unit, status: Status) -> Vec<StageRecord> {
    let members = unit.trial.members.iter().enumerate();
    let record = members.map(|(member, stage)| StageRecord {
        params: unit.params(),
        sample: unit.sample,
        trial: (member != unit.trial.lead).then(|| unit.id()),
        measurement: unit
            .measurement
            .map(|measurement| context.graph.units[measurement].id())
            .filter(|_| !unit.measures() || member != unit.trial.lead),
        ..StageRecord::new(stage, unit.id_of(stage), status)
    });
    record.collect()
}

fn keyed_records(context: &Context, keyed: &Keyed, status: Status) -> Vec<StageRecord> {
    let mut records = records(context, keyed.unit, status);
    for (record, spec) in records.iter_mut().zip(&keyed.rendered.specs) {
        (record.key, record.gpus) = (Some(keyed.key), spec.gpus);
    }
    records[keyed.unit.trial.lead].gpus = gpu_count(&keyed.rendered.specs) as u32;
    records
}

/// `text` is the error of a failure, and otherwise the reason.
pub fn without_attempt(context: &Context, unit: &Unit, status: Status, text: String) -> Settled {
    let mut records = records(context, unit, if status == Status::Failed { Status::Blocked } else { status });
    let lead = &mut records[unit.trial.lead];
    lead.status = status;
    *(if status == Status::Failed { &mut lead.error } else { &mut lead.reason }) =
        Some(text).filter(|text| !text.is_empty());
    Settled { dep: Dep::Failed, records }
}

fn estimate(context: &Context, unit: &Unit, record: &mut StageRecord) {
    let past = context.history().nearest(unit.lead().name, &record.id);
    record.estimated_seconds = past.map(|past| past.took_ms as f64 / 1000.0);
    if record.key.is_none() {
        record.gpus = past.map_or(0, |past| past.gpus);
    }
}

pub fn planned(context: &Context, keyed: &Keyed, reason: String) -> Settled {
    let mut records = keyed_records(context, keyed, Status::Run);
    records.iter_mut().for_each(|record| record.reason = Some(reason.clone()));
    estimate(context, keyed.unit, &mut records[keyed.unit.trial.lead]);
    Settled { dep: Dep::Planned { key: Some(keyed.key), identities: keyed.planned_identities().collect() }, records }
}

pub fn maybe(context: &Context, unit: &Unit, upstream: &Upstream) -> Settled {
    let mut records = records(context, unit, Status::Maybe);
    let awaited = unit.deps.iter().find(|dep| matches!(upstream[dep], Dep::Planned { .. }));
    let lead = &mut records[unit.trial.lead];
    lead.reason = Some(awaited.map_or("its image or node is not known yet".into(), |dep| {
        format!("if {} changes its output", context.graph.units[*dep].id())
    }));
    estimate(context, unit, lead);
    Settled { dep: Dep::Planned { key: None, identities: Vec::new() }, records }
}

fn keeps(keyed: &Keyed, output: usize, data: Option<&Arc<serde_json::Value>>) -> bool {
    let has_figures = data.is_some_and(|data| data.get("figures").is_some());
    keyed.output_specs()[output]
        .keep
        .unwrap_or(output > 0 || keyed.unit.measures() || keyed.unit.is_final || has_figures)
}

pub fn keeps_any(keyed: &Keyed, hit: &Hit) -> bool {
    hit.outputs.iter().enumerate().any(|(index, output)| keeps(keyed, index, output.data.as_ref()))
}

/// Fills in the records of the outputs, and copies to the results those that are kept.
fn add_outputs(context: &Context, keyed: &Keyed, made: &Made, trees: &[Tree], records: &mut [StageRecord]) {
    let lead = keyed.unit.trial.lead;
    for (index, (output, record)) in made.hit.outputs.iter().zip(&mut records[lead..]).enumerate() {
        let out = made.folder.join(&output.folder);
        if let Some((results, tree)) =
            context.results.as_ref().zip(trees.get(index)).filter(|_| keeps(keyed, index, output.data.as_ref()))
        {
            let kept = results.keep_output(&record.id, &out, tree, context.store.root());
            record.kept = kept.map_err(|error| record.fail(format!("{error:#}"))).ok();
        }
        (record.out, record.data) = (Some(out), output.data.clone());
        record.taken = Timestamp::from_millisecond(made.hit.taken_ms).ok();
    }
    records.iter_mut().for_each(|record| record.attempt = Some(made.hit.attempt));
    records[lead].idle_seconds = made.hit.idle_ms.map(|idle| idle as f64 / 1000.0);
}

/// Copies logs and receipts to the results under `name`, and points each member's record at its own.
fn add_record(
    context: &Context,
    keyed: &Keyed,
    attempt: pipe_cache::AttemptId,
    name: &str,
    with_outputs: bool,
    records: &mut [StageRecord],
) {
    let (Some(results), trial) = (&context.results, &keyed.unit.trial) else { return };
    let folders: Vec<_> =
        (0..trial.members.len()).map(|member| (trial.folder_of(member), with_outputs || member < trial.lead)).collect();
    match results.keep_record(name, &context.store.attempt(attempt), &folders, keyed.unit.measures()) {
        Ok(path) => records.iter_mut().zip(folders).for_each(|(record, (folder, _))| {
            record.record = Some(format!("{path}/{folder}").trim_end_matches('/').into())
        }),
        Err(error) => records[trial.lead].fail(format!("{error:#}")),
    }
}

/// `trees` is empty if no output is kept.
pub fn cached(context: &Context, keyed: &Keyed, hit: Hit, trees: &[Tree]) -> Settled {
    let (made, lead) = (keyed.made(context, hit, Vec::new()), keyed.unit.trial.lead);
    let mut records = keyed_records(context, keyed, Status::Cached);
    records[..lead].iter_mut().for_each(|record| record.status = Status::Unneeded);
    records[lead].saved_seconds = Some(made.hit.took_ms as f64 / 1000.0);
    add_outputs(context, keyed, &made, trees, &mut records);
    if keyed.unit.measures() && !trees.is_empty() {
        add_record(context, keyed, made.hit.attempt, &keyed.unit.id(), false, &mut records);
    }
    Settled { dep: Dep::Made(made), records }
}

pub fn ran(context: &Context, keyed: &Keyed, ran: Ran, reason: String, earlier: Vec<EarlierTry>) -> Settled {
    let lead = keyed.unit.trial.lead;
    let mut records = member_records(context, keyed, &ran, &keyed.unit.id());
    records
        .iter_mut()
        .filter(|record| record.started.is_some())
        .for_each(|record| record.reason = Some(reason.clone()));
    (records[lead].reason, records[lead].earlier_tries) = (Some(reason), earlier);
    let Ok(hit) = ran.result else { return Settled { dep: Dep::Failed, records } };
    let failed = ran.members[lead..].iter().enumerate().filter(|(_, member)| member.error.is_some());
    let made = keyed.made(context, hit, failed.map(|(output, _)| output).collect());
    add_outputs(context, keyed, &made, &ran.trees, &mut records);
    Settled { dep: Dep::Made(made), records }
}

pub fn failed_try(context: &Context, keyed: &Keyed, ran: &Ran, number: usize) -> EarlierTry {
    let records = member_records(context, keyed, ran, &format!("{}.try{number}", keyed.unit.id()));
    let member = if let Err(Stopped::Failed { member, .. }) = ran.result { member } else { keyed.unit.trial.lead };
    let StageRecord { id, error, record, .. } = records[member].clone();
    let failed = EarlierTry { stage: id, error: error.unwrap_or_default(), record };
    context.progress.say(&format!("retry   {}  try {number}: {} {}", keyed.unit.id(), failed.stage, failed.error));
    failed
}

/// A failed build's own logs are worth keeping; half of an environment is not.
fn is_small(out: &camino::Utf8Path) -> bool {
    const MOST_FILES: usize = 1000;
    let sizes: Vec<_> = walkdir::WalkDir::new(out)
        .into_iter()
        .flatten()
        .take(MOST_FILES)
        .filter_map(|item| Some(item.metadata().ok()?.len()))
        .collect();
    sizes.len() < MOST_FILES && sizes.iter().sum::<u64>() < 64 << 20
}

/// Also saves the attempt's logs, and then removes an attempt that failed.
fn member_records(context: &Context, keyed: &Keyed, ran: &Ran, name: &str) -> Vec<StageRecord> {
    let (trial, lead) = (&keyed.unit.trial, keyed.unit.trial.lead);
    let mut records = keyed_records(context, keyed, Status::Ran);
    for (member, (record, run)) in records.iter_mut().zip(&ran.members).enumerate() {
        let since_start =
            |time: Option<Timestamp>| Some(time?.duration_since(run.started?).as_millis() as f64 / 1000.0);
        (record.started, record.seconds) = (run.started, since_start(run.ended));
        record.ready_seconds = since_start(run.ready).filter(|_| trial.members[member].kind == Kind::Service);
        match &ran.result {
            Ok(_) => run.error.iter().for_each(|error| record.fail(error.clone())),
            Err(Stopped::Cancelled) => record.status = Status::Cancelled,
            Err(Stopped::Failed { member: culprit, error }) if *culprit == member => record.fail(error.clone()),
            Err(Stopped::Failed { member: culprit, error }) if member == lead => {
                record.status = if run.started.is_some() { Status::Failed } else { Status::Blocked };
                record.error = Some(format!("{} {error}", trial.members[*culprit].name));
                record.failed_with = Some(keyed.unit.id_of(&trial.members[*culprit]));
            }
            Err(_) if run.started.is_none() => record.status = Status::Blocked,
            Err(_) if member > lead => record.status = Status::Cancelled,
            Err(_) => {}
        }
    }
    records[lead].data.clone_from(&ran.failed_data);
    if let Some(attempt) = ran.attempt {
        let failed = ran.result.is_err();
        add_record(
            context,
            keyed,
            attempt,
            name,
            failed
                && (keeps(keyed, 0, ran.failed_data.as_ref()) || is_small(&context.store.attempt(attempt).join("out"))),
            &mut records,
        );
        if failed {
            context.store.discard(attempt);
        }
    }
    records
}
