//! The HTML page. It has no script and fetches nothing; the template escapes every value.

use minijinja::value::Serde;
use serde::Serialize;
use serde_json::{Value, json};

use super::table::Table;
use super::timeline::{duration, moment};
use super::{Report, charts, timeline, trends};
use crate::runs::figure::{describe, number, percent_change, show, with_unit};
use crate::runs::point::{Point, Sample, label, several_stages, simulation_note, verdict_name};
use crate::runs::receipt::{self, Facts};
use crate::secret::masked;
use crate::values::{distinct, grouped, plain};

pub fn render(report: &Report) -> anyhow::Result<String> {
    let Report { run, points } = report;
    let with_stage = several_stages(points);
    let context = json!({
        "style": include_str!("page.css"),
        "title": run.pipeline,
        "id": run.id,
        "status": run.status,
        "on_cpu": run.params.get("device").is_some_and(|device| device == "cpu"),
        "about": about(report),
        "tiles": tiles(report, with_stage),
        "regressions": grouped(&run.regressions, |regression| (&regression.stage, &regression.params)),
        "table": Table::new(report),
        "charts": charts::of(report),
        "settings": settings(points, with_stage),
        "trends": trends::of(report),
        "timeline": timeline::of(run),
        "points": points.iter().map(|point| evidence(point, with_stage)).collect::<Vec<_>>(),
        "params": Facts::of_table(&run.params).rows(),
    });
    let mut templates = minijinja::Environment::new();
    templates.add_filter("number", number);
    templates.add_filter("change", percent_change);
    templates.add_filter("figure", |value: f64, name: &str| with_unit(name, value));
    templates.add_filter("title_of", |name: &str| describe(name).0);
    Ok(templates.render_named_str("page.html", include_str!("page.html"), Serde(&context))?)
}

/// The line under the title.
fn about(report: &Report) -> Vec<String> {
    let run = &report.run;
    let params = ["model", "engine", "framework", "precision", "image"].map(|name| run.params.get(name).map(plain));
    let params = params.into_iter().flatten().filter(|text| !run.pipeline.contains(text));
    let stored = [run.host.gpu_summary().or(run.host.cpu.clone()), report.is_stored().then(|| moment(run.started))];
    simulation_note(&report.points).into_iter().chain(params).chain(stored.into_iter().flatten()).collect()
}

#[derive(Serialize)]
struct Tile {
    title: String,
    value: String,
    unit: &'static str,
    note: String,
}

fn tiles(Report { run, points }: &Report, with_stage: bool) -> Vec<Tile> {
    let valid: Vec<&Point> = points.iter().filter(|point| point.has_evidence()).collect();
    let deciding = valid.iter().flat_map(|point| point.shown()[0].deciding_figures());
    let mut tiles = Vec::new();
    for same in grouped(deciding, |(figure, _)| *figure).into_iter().take(4) {
        let (figure, better) = same[0];
        let known = valid.iter().filter_map(|point| Some((point, point.value(figure)?)));
        let best = known.max_by(|(_, a), (_, b)| (a * better.sign()).total_cmp(&(b * better.sign())));
        let (title, unit) = describe(figure);
        tiles.extend(best.map(|(point, value)| Tile {
            title,
            value: show(figure, Some(value)),
            unit,
            note: if same.len() > 1 {
                format!("best, at {}", point.label(with_stage))
            } else {
                point.label(with_stage)
            },
        }));
    }
    let verdicts = grouped(points, |point| verdict_name(point.verdict()));
    let counts: Vec<_> =
        verdicts.iter().map(|same| format!("{} {}", same.len(), verdict_name(same[0].verdict()))).collect();
    let value = format!("{} of {}", valid.len(), points.len());
    tiles.push(Tile { title: "Points with evidence".into(), value, unit: "", note: counts.join(", ") });
    if !run.stages.is_empty() {
        let idle =
            run.stages.iter().filter(|stage| stage.status != "cached").filter_map(|stage| stage.idle_seconds).sum();
        let notes = [(run.saved_seconds, "saved by the cache"), (idle, "of idle server")].into_iter();
        let notes: Vec<_> = notes
            .filter(|(seconds, _)| *seconds > 0.0)
            .map(|(seconds, what)| format!("{} {what}", duration(seconds)))
            .collect();
        tiles.push(Tile { title: "Wall time".into(), value: duration(run.seconds), unit: "", note: notes.join(", ") });
    }
    tiles
}

/// The engines' effective settings, a column for each different set. Nothing when all points share one.
fn settings(points: &[Point], with_stage: bool) -> Option<Value> {
    let rows = |point: &Point| Facts::of_table(&point.shown()[0].settings).rows();
    let known = points.iter().map(|point| (point, rows(point))).filter(|(_, rows)| !rows.is_empty());
    let columns = grouped(known, |(_, rows)| rows.clone());
    if columns.len() < 2 {
        return None;
    }
    let heading = |same: &Vec<(&Point, _)>| {
        let mut params = same[0].0.params.clone();
        params.retain(|name, value| same.iter().all(|(point, _)| point.params.get(name) == Some(value)));
        label(&same[0].0.stage, &params, with_stage)
    };
    let names = distinct(columns.iter().flat_map(|same| &same[0].1).map(|(name, _)| name));
    let row = |name: &String| {
        let values: Vec<_> =
            columns.iter().map(|same| same[0].1.iter().find(|(own, _)| own == name).map(|(_, value)| value)).collect();
        json!({ "name": name, "differs": distinct(&values).len() > 1, "values": values })
    };
    Some(
        json!({ "columns": columns.iter().map(heading).collect::<Vec<_>>(), "rows": names.into_iter().map(row).collect::<Vec<_>>() }),
    )
}

fn evidence(point: &Point, with_stage: bool) -> Value {
    json!({
        "label": point.label(with_stage),
        "verdict": verdict_name(point.verdict()),
        "reason": point.samples.iter().min_by_key(|sample| sample.verdict).and_then(|worst| worst.reasons.first()),
        "warnings": distinct(point.samples.iter().flat_map(|sample| &sample.warnings)).len(),
        "captures": point.samples.iter().flat_map(|sample| &sample.captures).filter_map(capture).collect::<Vec<_>>(),
        "samples": point.samples.iter().map(sample).collect::<Vec<_>>(),
    })
}

fn sample(sample: &Sample) -> Value {
    let figures =
        sample.figures.keys().filter_map(|name| Some((describe(name).0, with_unit(name, sample.figure(name)?))));
    let rows = |name, value: &Value| Facts::of_value(name, value).rows();
    json!({
        "verdict": verdict_name(sample.verdict),
        "taken": sample.taken.map(moment),
        "cached": sample.cached,
        "reasons": sample.reasons,
        "warnings": sample.warnings,
        "figures": figures.collect::<Vec<_>>(),
        "asked": ([rows("workload", &sample.workload), rows("settings", &sample.settings.clone().into())].concat()),
        "receipts": receipt::read(sample).iter().map(|(stage, receipt)| receipt_view(stage, receipt)).collect::<Vec<_>>(),
    })
}

fn receipt_view(stage: &str, receipt: &Value) -> Value {
    let mut rows = receipt["facts"].as_object().map(|facts| Facts::of_table(facts).rows()).unwrap_or_default();
    for name in ["image", "env", "host", "url", "exit"] {
        rows.extend(Facts::of_value(name, &receipt[name]).rows());
    }
    for probe in receipt["probes"].as_array().into_iter().flatten() {
        let [command, output] = ["command", "output"].map(|part| masked(&plain(&probe[part])));
        rows.push((format!("probe {command}"), output));
    }
    // Masked twice: quoting disguises a key inside a word, and only the whole line shows one after its option.
    let argv: Vec<String> = receipt::argv(receipt).iter().map(|word| masked(word)).collect();
    let command = shlex::try_join(argv.iter().map(String::as_str)).unwrap_or_else(|_| argv.join(" "));
    json!({ "stage": stage, "command": masked(&command), "rows": rows })
}

/// Any stage may report captures, so the template is given only what has the shape that it expects.
fn capture(capture: &Value) -> Option<Value> {
    let summary = &capture["summary"];
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let share = |value: &Value| value.as_f64().map(|share| (share * 1e3).round() / 10.0);
    let count = |value: &Value| value.as_f64().map(number).unwrap_or_default();
    let top = |row: Value| json!({ "name": row["name"], "calls": count(&row["calls"]), "ms": count(&row["ms"]), "share": share(&row["share"]) });
    let step = |row: Value| json!({ "kind": row["kind"], "count": count(&row["count"]), "p50": count(&row["p50_ms"]), "max": count(&row["max_ms"]) });
    capture.is_object().then(|| {
        json!({
            "folder": capture["folder"],
            "offset": capture["offset_seconds"].as_f64().map(duration),
            "failed": capture["status"] == "failed",
            "notes": ([list(&capture["reasons"]), list(&capture["warnings"])].concat()),
            "on_cpu": summary["device"] == "cpu",
            "busy": share(&summary["busy_share"]),
            "communication": share(&summary["communication_share"]),
            "slowest_rank": summary["slowest_rank"],
            "top": list(&summary["top"]).into_iter().map(top).collect::<Vec<_>>(),
            "steps": list(&summary["steps"]).into_iter().map(step).collect::<Vec<_>>(),
        })
    })
}
