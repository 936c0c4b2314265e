//! `pipe run` and `pipe plan`.

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use rustc_hash::FxHashSet;
use serde_json::{Map, Value as Json};

use crate::graph::Graph;
use crate::pipeline::source::{Sources, shown};
use crate::pipeline::stage::Kind;
use crate::pipeline::sweep::{Point, Sweep};
use crate::pipeline::{Problem, Problems};
use crate::process::{cancel, environment};
use crate::render::Checked;
use crate::results::{RunFolder, RunRecord, RunStatus, StageRecord, Status};
use crate::run::{Context, Engine, Options, Role, block_on, gpu_count};
use crate::{domain, ui};

const FAILED: u8 = 1;
const REGRESSION: u8 = 3;

pub fn run(options: Options, role: Role) -> anyhow::Result<ExitCode> {
    let started = Timestamp::now();
    let checked = options.check(Sources::default())?;
    tracing::debug!(units = checked.graph.units.len(), "checked");
    let mut context = Context::new(checked.graph, options, role)?;
    refuse_the_impossible(&context, &checked)?;
    warn_of_lost_variables(&checked);
    if !context.planning() {
        context.results = Some(RunFolder::create(&context.options.results, &checked.graph.pipeline.name)?);
    }
    let context: &'static Context = Box::leak(Box::new(context));
    let scripts = if context.planning() { job_scripts(context, &checked) } else { Vec::new() };
    let engine = Engine::new(context, checked.rendered);
    let unconsumed = context.graph.unconsumed.iter().filter(|_| context.options.targets.is_empty());
    let unconsumed: Vec<_> =
        unconsumed.map(|stage| StageRecord::new(stage, stage.name.into(), Status::Unneeded)).collect();
    let checkpoint = || {
        engine.records(|stages| {
            let record = RunRecord { status: RunStatus::Running, ..record(context, started, stages) };
            // The last write reports a failure; this one must not end a night's work.
            let _ = context.results.as_ref().map(|results| results.write_record(&encode(&record)));
        });
    };
    checkpoint();
    block_on(engine.run(checkpoint))?;
    tracing::debug!("settled");
    context.usage.flush();
    context.memo.save();
    context.pool.shut_down();
    engine.records(|stages| {
        let record = record(context, started, stages.into_iter().chain(&unconsumed).collect());
        match &context.results {
            Some(results) => Ok(conclude(context, results, record)),
            None => show_plan(context, record, scripts),
        }
    })
}

fn refuse_the_impossible(context: &Context, checked: &Checked) -> Result<(), Problems> {
    let mut problems = Problems::default();
    for name in &context.options.force {
        problems.take(checked.graph.stage_named(name));
    }
    // One point stands for all that ask for as many.
    let mut refused = FxHashSet::default();
    for (id, unit) in checked.graph.wanted() {
        let specs = checked.rendered[id].as_ref().map_or(&[][..], |rendered| &rendered.specs);
        if let Err(error) = context.gpus_for(unit, specs)
            && refused.insert((unit.lead().name, gpu_count(specs)))
        {
            let asking = unit
                .trial
                .members
                .iter()
                .zip(specs)
                .find(|(_, spec)| spec.gpus > 0)
                .and_then(|(stage, _)| stage.field("gpus"));
            problems.push(Problem::new(asking.map(|expr| expr.at), error.to_string()));
        }
    }
    problems.or(())
}

fn warn_of_lost_variables(checked: &Checked) {
    let specs = || checked.rendered.iter().flatten().flat_map(|rendered| &rendered.specs);
    for (name, _) in environment::matching(domain::TUNING_VARIABLES) {
        let mut received = specs().flat_map(|spec| environment::passed(spec).chain(environment::secrets(spec)));
        if !received.any(|(received, _)| received == name) {
            ui::say(&format!(
                "warning: {name} is set, but no stage receives it; set it in a stage's `env`, or name it in `pass_env`"
            ));
        }
    }
}

fn record<'a>(context: &Context, started: Timestamp, stages: Vec<&'a StageRecord>) -> RunRecord<&'a StageRecord> {
    let graph = context.graph;
    let has_failure = stages.iter().any(|stage| stage.status == Status::Failed);
    let status = match (cancel::requested(), has_failure) {
        (true, _) => RunStatus::Cancelled,
        (false, true) => RunStatus::Failed,
        (false, false) => RunStatus::Ok,
    };
    let saved_ms: u64 =
        stages.iter().filter_map(|stage| stage.saved_seconds).map(|saved| (saved * 1000.0).round() as u64).sum();
    RunRecord {
        format: RunRecord::<()>::FORMAT,
        id: context.results.as_ref().map(|results| results.id.clone()).unwrap_or_default(),
        pipeline: graph.pipeline.name.clone(),
        file: graph.pipeline.path.clone(),
        results: context.results.as_ref().map(|results| results.path.clone()),
        seconds: Timestamp::now().duration_since(started).as_millis() as f64 / 1000.0,
        scheduled: context.options.scheduled,
        saved_seconds: saved_ms as f64 / 1000.0,
        params: fixed_params(graph),
        host: match &context.cluster {
            Some(cluster) => cluster.nodes.recorded(true).or_else(|| cluster.nodes.recorded(false)),
            None => context.host_if_known().cloned(),
        },
        regressions: Vec::new(),
        scripts: Default::default(),
        status,
        started,
        stages,
    }
}

/// The params that are the same at every point. Of a table, that is all but its swept keys.
fn fixed_params(graph: &Graph) -> Map<String, Json> {
    let Sweep { points, axes, .. } = &graph.sweep;
    let unswept = |point: &Point, name: &str| {
        let mut value = point.value(name).clone();
        for key in axes.iter().filter_map(|axis| axis.strip_prefix(name)?.strip_prefix('.')) {
            value.as_object_mut().map(|table| table.shift_remove(key));
        }
        value
    };
    let names = points.iter().take(1).flat_map(|point| point.names()).filter(|name| !axes.contains(name));
    let values = names.map(|name| (name, unswept(&points[0], name)));
    let is_fixed = |(name, value): &(&str, Json)| {
        !graph.varying.contains(name) || points.iter().all(|point| unswept(point, name) == *value)
    };
    values.filter(is_fixed).map(|(name, value)| (name.to_owned(), value)).collect()
}

fn encode(record: &RunRecord<&StageRecord>) -> Vec<u8> {
    let is_readable = record.stages.len() <= 200;
    let mut bytes =
        if is_readable { serde_json::to_vec_pretty(record) } else { serde_json::to_vec(record) }.expect("plain data");
    bytes.push(b'\n');
    bytes
}

/// The batch script of each unit that is a job, by its id.
fn job_scripts(context: &Context, checked: &Checked) -> Vec<(String, String)> {
    let scripts = checked.graph.wanted().filter_map(|(id, unit)| {
        let specs = &checked.rendered[id].as_ref()?.specs;
        Some((unit.id(), context.cluster_for(unit, specs)?.script(unit, specs)))
    });
    scripts.collect()
}

fn show_plan(
    context: &Context,
    mut record: RunRecord<&StageRecord>,
    scripts: Vec<(String, String)>,
) -> anyhow::Result<ExitCode> {
    let to_run = record.stages.iter().filter(|stage| matches!(stage.status, Status::Run | Status::Maybe));
    let to_run: FxHashSet<_> = to_run.map(|stage| &stage.id).collect();
    record.scripts =
        scripts.into_iter().filter(|(id, _)| to_run.contains(id)).map(|(id, script)| (id, script.into())).collect();
    let jobs = context.options.jobs();
    let measurements = context
        .cluster
        .as_ref()
        .map_or(if context.options.pack { jobs } else { 1 }, |cluster| cluster.settings.max_jobs);
    let text = if context.options.json {
        String::from_utf8(encode(&record))?
    } else {
        ui::plan::plan(&record, (jobs, measurements))
    };
    domain::print(&text)?;
    Ok(exit_code(&record))
}

/// Stages have run by now, so nothing that goes wrong here is a refusal.
fn conclude(context: &Context, results: &RunFolder, mut record: RunRecord<&StageRecord>) -> ExitCode {
    let mut bytes = encode(&record);
    let mut saved = results.write_record(&bytes);
    let mut closing = ui::summary::summary(&record, &results.path);
    if context.options.scheduled && saved.is_ok() {
        saved = domain::find_regressions(&results.path).and_then(|regressions| {
            closing.extend(regressions.iter().map(|regression| format!("\nregression: {regression}")));
            record.regressions = regressions.iter().map(serde_json::to_value).collect::<Result<_, _>>()?;
            bytes = encode(&record);
            results.write_record(&bytes)
        });
    }
    let is_new = |stage: &&StageRecord| stage.status == Status::Ran;
    let reports = |stage: &&StageRecord| {
        stage.kind == Kind::Measure || stage.data.as_ref().is_some_and(|data| data.get("figures").is_some())
    };
    if saved.is_ok() && record.stages.iter().any(|stage| is_new(stage) && reports(stage)) {
        closing += &match domain::write_report(&results.path) {
            Ok(path) => format!("\nreport:  {}", shown(&path)),
            Err(error) => format!("\nwarning: no report was written: {error:#}"),
        };
    }
    results.close();
    ui::say(&closing);
    if context.options.json {
        // The run's own exit code matters more than a reader that has gone.
        let _ = std::io::stdout().write_all(&bytes);
    }
    let added = context.added_bytes.load(Ordering::Relaxed);
    if added > 0 && !cancel::requested() && super::cache::collect_if_due(&context.store, added) {
        results.tidy();
    }
    match saved {
        Ok(()) => exit_code(&record),
        Err(error) => {
            ui::say(&format!("error: {error:#}"));
            ExitCode::from(FAILED)
        }
    }
}

fn exit_code(record: &RunRecord<&StageRecord>) -> ExitCode {
    ExitCode::from(match cancel::signal() {
        Some(signal) => 128 + signal as u8,
        None if !record.regressions.is_empty() => REGRESSION,
        None if record.status == RunStatus::Failed => FAILED,
        None => 0,
    })
}
