//! Where a run's time went: a row for each trial, one for each other stage that ran, and one for the cached rest.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::outcome::Busy;
use crate::runs::record::{Run, Stage};
use crate::values::{distinct, grouped};

const MOST_ROWS: usize = 150;
const MOST_BARS: usize = 300;

#[derive(Serialize)]
pub struct Timeline {
    /// A position in percent, and its time.
    ticks: Vec<(f64, String)>,
    rows: Vec<Row>,
    left_out: usize,
}

#[derive(Serialize)]
struct Row {
    name: String,
    bars: Vec<Bar>,
    /// What did not run, and why.
    note: String,
    cached: bool,
    total: String,
}

#[derive(Serialize)]
struct Bar {
    kind: &'static str,
    left: f64,
    width: f64,
    tip: String,
}

/// Seconds since the run began.
struct Span {
    kind: &'static str,
    what: String,
    from: f64,
    to: f64,
}

pub fn of(run: &Run) -> Option<Timeline> {
    let length =
        run.stages.iter().filter_map(|stage| Some(interval(run, stage)?[1])).fold(run.seconds, f64::max).max(0.001);
    let trials = grouped(&run.stages, |stage| stage.trial.as_ref().unwrap_or(&stage.id));
    let is_trial = |members: &[&Stage]| members.iter().any(|stage| stage.kind == "measure" || stage.kind == "service");
    let is_cached_task = |members: &[&Stage]| !is_trial(members) && consumer(members).status == "cached";
    let (cached, trials): (Vec<_>, Vec<_>) = trials.into_iter().partition(|members| is_cached_task(members));
    let rows =
        grouped(trials, |members| if is_trial(members) { &consumer(members).id } else { &consumer(members).name });
    let left_out = rows.len().saturating_sub(MOST_ROWS);
    let mut rows: Vec<Row> = rows.iter().take(MOST_ROWS).map(|instances| row(run, instances, length)).collect();
    let last_start = |row: &Row| row.bars.iter().map(|bar| bar.left).fold(-1.0, f64::max);
    rows.sort_by(|a, b| last_start(a).total_cmp(&last_start(b)));
    if !cached.is_empty() {
        let note = distinct(cached.iter().map(|members| consumer(members).name.as_str())).join(", ");
        rows.insert(
            0,
            Row {
                name: format!("cached ×{}", cached.len()),
                bars: Vec::new(),
                note,
                cached: true,
                total: String::new(),
            },
        );
    }

    let steps =
        [0.001, 0.01, 0.05, 0.2, 1.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 7200.0, 21600.0];
    let step = steps.into_iter().find(|step| length / step <= 10.0).unwrap_or(length / 5.0);
    let ticks = (0..=10).map(|index| f64::from(index) * step).filter(|time| *time < length * 0.97);
    let ticks = ticks.map(|time| (100.0 * time / length, duration(time))).collect();
    (!rows.is_empty()).then_some(Timeline { ticks, rows, left_out })
}

fn consumer<'a>(members: &[&'a Stage]) -> &'a Stage {
    members.iter().find(|stage| stage.trial.is_none()).unwrap_or(&members[0])
}

fn offset(run: &Run, moment: Timestamp) -> f64 {
    moment.duration_since(run.started).as_secs_f64()
}

fn interval(run: &Run, stage: &Stage) -> Option<[f64; 2]> {
    let start = offset(run, stage.started.filter(|_| stage.status != "cached")?);
    Some([start, start + stage.seconds])
}

fn row(run: &Run, instances: &[Vec<&Stage>], length: f64) -> Row {
    let stages: Vec<&Stage> = instances.iter().map(|members| consumer(members)).collect();
    let spans: Vec<Vec<Span>> =
        instances.iter().map(|members| spans(run, members)).filter(|spans| !spans.is_empty()).collect();
    let held = |spans: &Vec<Span>| super::scale::extent(spans.iter().flat_map(|span| [span.from, span.to]));
    let total: f64 = spans.iter().map(held).map(|[from, to]| to - from).sum();
    let percent = |seconds: f64| (1e4 * seconds / length).round() / 100.0;
    let bar = |span: &Span| Bar {
        kind: span.kind,
        left: percent(span.from),
        width: percent(span.to - span.from),
        tip: format!("{}: {}", span.what, duration(span.to - span.from)),
    };
    let not_run = grouped(stages.iter().filter(|stage| interval(run, stage).is_none()), |stage| &stage.status);
    let note = |same: &Vec<&&Stage>| match (stages.len(), same[0].taken) {
        (1, Some(taken)) => format!("{}, from {}", same[0].status, moment(taken)),
        (1, None) => same[0].status.clone(),
        _ => format!("{} {}", same.len(), same[0].status),
    };
    Row {
        name: if stages.len() == 1 { stages[0].id.clone() } else { format!("{} ×{}", stages[0].name, stages.len()) },
        bars: spans.iter().flatten().take(MOST_BARS).map(bar).collect(),
        note: not_run.iter().map(note).collect::<Vec<_>>().join(", "),
        cached: not_run.iter().any(|same| same[0].status == "cached"),
        total: if spans.is_empty() { String::new() } else { duration(total) },
    }
}

/// Later spans are drawn over earlier ones, so a server shows as idle wherever nothing covers it.
fn spans(run: &Run, members: &[&Stage]) -> Vec<Span> {
    let ran = |kind: &'static str| {
        members.iter().filter(move |stage| stage.kind == kind).filter_map(|stage| Some((stage, interval(run, stage)?)))
    };
    let mut spans = Vec::new();
    let mut add = |kind, what: String, [from, to]: [f64; 2]| spans.push(Span { kind, what, from, to });
    for (service, interval) in ran("service") {
        add("idle", format!("{} was up for", service.name), interval);
    }
    for (service, [from, to]) in ran("service") {
        add(
            "starting",
            format!("{} starting", service.name),
            [from, service.ready_seconds.map_or(to, |seconds| from + seconds)],
        );
    }
    for (warmup, interval) in ran("warmup") {
        add("warmup", warmup.name.clone(), interval);
    }
    let stage = consumer(members);
    if let Some(whole) = interval(run, stage) {
        let kind = match (stage.status.as_str(), stage.kind.as_str()) {
            ("failed" | "cancelled", _) => "failed",
            (_, "measure") => "measuring",
            _ => "running",
        };
        let busy = Busy::deserialize(&stage.data["busy"]).ok().filter(|_| ran("service").next().is_some());
        let within = |ns: u64| (ns as f64 / 1e9 - run.started.as_duration().as_secs_f64()).max(whole[0]).min(whole[1]);
        add(kind, stage.id.clone(), busy.map_or(whole, |busy| [busy.start_ns, busy.end_ns].map(within)));
    }
    spans
}

pub fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let pair = |large: u64, unit: &str, small: u64, next: &str| match small {
        0 => format!("{large} {unit}"),
        _ => format!("{large} {unit} {small} {next}"),
    };
    match seconds {
        ..=0.0 => "0".into(),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..59.5 => format!("{} s", (seconds * 10.0).round() / 10.0),
        ..3599.5 => pair(whole / 60, "min", whole % 60, "s"),
        _ => pair(whole / 3600, "h", whole % 3600 / 60, "min"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_trial_shows_start_idle_and_busy_time() {
        let run = json!({ "started": "1970-01-01T00:00:00Z", "seconds": 100, "stages": [
            { "name": "server", "id": "server", "kind": "service", "trial": "measure", "status": "ran",
              "started": "1970-01-01T00:00:10Z", "seconds": 80, "ready_seconds": 20 },
            { "name": "measure", "id": "measure", "kind": "measure", "status": "ran", "started": "1970-01-01T00:00:30Z",
              "seconds": 55, "data": { "busy": { "start_ns": 40_000_000_000_u64, "end_ns": 80_000_000_000_u64 } } },
            { "name": "client", "id": "client", "kind": "task", "status": "cached", "taken": "1970-01-01T00:00:00Z" },
        ]});
        let rows = of(&serde_json::from_value(run).unwrap()).unwrap().rows;
        assert_eq!((rows[0].name.as_str(), rows[0].note.as_str()), ("cached ×1", "client"));
        let bars: Vec<_> = rows[1].bars.iter().map(|bar| (bar.kind, bar.left, bar.width)).collect();
        assert_eq!(bars, [("idle", 10.0, 80.0), ("starting", 10.0, 20.0), ("measuring", 40.0, 40.0)]);
        assert_eq!(rows[1].total, "1 min 20 s");
    }
}
