//! InferenceX's result files as points: AgentX aggregates, `bmk` rows, and lists of either.

use anyhow::{Context, ensure};
use camino::Utf8PathBuf;
use serde_json::{Map, Value, json};

use super::Report;
use crate::judge::{Rules, percent};
use crate::outcome::Verdict;
use crate::runs::point::{Point, Sample};
use crate::runs::record::{Params, Run};
use crate::values::{distinct, grouped, plain};

/// The fields that say what was run. Those that differ between the files become the points' params.
const LABELS: [&str; 23] = [
    "model",
    "hw",
    "framework",
    "image",
    "precision",
    "spec_decoding",
    "disagg",
    "tp",
    "pp",
    "ep",
    "dp_attention",
    "dcp_size",
    "pcp_size",
    "prefill_num_workers",
    "prefill_tp",
    "prefill_ep",
    "decode_num_workers",
    "decode_tp",
    "decode_ep",
    "kv_offloading",
    "isl",
    "osl",
    "conc",
];

pub fn read(files: &[Utf8PathBuf]) -> anyhow::Result<Report> {
    let mut samples = Vec::new();
    for path in files {
        let rows = match crate::text::read_json(path)? {
            Value::Array(rows) => rows,
            row => vec![row],
        };
        ensure!(!rows.is_empty(), "{path} is an empty list");
        for row in rows {
            let sample = sample(&row).with_context(|| format!("{path} is not one of InferenceX's result files"))?;
            samples.push((labels(&row), sample));
        }
    }
    let mut fixed = samples[0].0.clone();
    fixed.retain(|name, value| samples.iter().all(|(labels, _)| labels.get(name) == Some(value)));
    let title = ["model", "hw"].iter().filter_map(|name| fixed.get(*name)).map(plain).collect::<Vec<_>>().join(" on ");

    samples.sort_by_key(|(labels, _)| labels.get("conc").and_then(Value::as_u64));
    let same_labels = grouped(samples, |(labels, sample)| (labels.clone(), sample.workload.to_string()));
    let points = same_labels.into_iter().map(|repeats| Point {
        stage: "result".into(),
        params: repeats[0].0.clone().into_iter().filter(|(name, _)| !fixed.contains_key(name)).collect(),
        samples: repeats.into_iter().map(|(_, sample)| sample).collect(),
    });
    let points = points.collect();
    let pipeline = if title.is_empty() { "InferenceX results".into() } else { title };
    let id = format!("{} of InferenceX's result files", distinct(files).len());
    Ok(Report { run: Run { pipeline, id, params: fixed, ..Run::default() }, points })
}

fn labels(row: &Value) -> Params {
    let mut labels: Params = LABELS.iter().map(|name| (name.to_string(), row[name].clone())).collect();
    // Older files hold the backend's name, and newer ones a table with it.
    let backend = &row["kv_offload_backend"];
    if let Some(backend) = backend.as_str().or(backend["name"].as_str()).filter(|name| !name.is_empty()) {
        labels["kv_offloading"] = format!("{}/{backend}", plain(&row["kv_offloading"])).into();
    }
    labels.retain(|_, value| !value.is_null() && value != "");
    labels
}

fn sample(row: &Value) -> anyhow::Result<Sample> {
    let is_agentic = row["request_metrics"].is_object();
    ensure!(is_agentic || row["tput_per_gpu"].is_number(), "it has neither `request_metrics` nor `tput_per_gpu`");
    let rate = &row["request_metrics"]["throughput"]["per_gpu"]["total_tput_tps"];
    ensure!(rate.is_number() || rate.is_null(), "its throughput is {rate}, which is not a number");
    let mut sample = Sample {
        attempt: Some(blake3::hash(row.to_string().as_bytes()).to_string()),
        verdict: Some(Verdict::Valid),
        reasons: vec!["InferenceX's files do not record whether a run was canonical".into()],
        warnings: row["warnings"].as_array().into_iter().flatten().map(plain).collect(),
        workload: json!({ "model": row["model"], "dataset": row["dataset"], "isl": row["isl"], "osl": row["osl"], "simulated": (row["hw"] == "simulated").then_some(true) }),
        figures: figures(row),
        ..Sample::default()
    };
    let limit = Rules::default().max_error_rate;
    let fault = match sample.figure("error_rate") {
        Some(rate) if rate > limit => {
            Some(format!("{} of the measured requests failed; the limit is {}", percent(rate), percent(limit)))
        }
        _ => sample.figure("tput_per_gpu").is_none_or(|rate| rate <= 0.0).then(|| "no request succeeded".into()),
    };
    if let Some(fault) = fault {
        (sample.verdict, sample.reasons) = (Some(Verdict::Invalid), vec![fault]);
    }
    Ok(sample)
}

fn figures(row: &Value) -> Map<String, Value> {
    let first = |pointers: &[&str]| pointers.iter().find_map(|pointer| row.pointer(pointer)?.as_f64());
    let latency = |metric: &str, statistic: &str| {
        let flat = if statistic == "p50" { "median" } else { statistic };
        // A `bmk` row's `tpot` is per request, as AgentX's `itl` is.
        let metric_in_row = if metric == "itl" { "tpot" } else { metric };
        first(&[
            // InferenceX's dashboard plots these wherever the client recorded them.
            &format!("/request_metrics/latency/full_response_{metric}/{statistic}"),
            &format!("/request_metrics/latency/{metric}/{statistic}"),
            &format!("/{statistic}_{metric_in_row}"),
            &format!("/{flat}_{metric_in_row}"),
        ])
    };
    let accounting = |name: &str| row["request_accounting"][name].as_f64();
    // A failed warmup request is counted both as warmup and as an error.
    let errors =
        accounting("records_dropped_total").zip(accounting("records_warmup_dropped")).map(|(all, warmup)| all - warmup);
    let error_rate = errors.zip(accounting("records_profiled")).map(|(errors, kept)| errors / (errors + kept));
    let per_watt = |joules: &str, direct: &str| first(&[direct]).or(first(&[joules]).map(f64::recip));

    let mut figures = json!({
        "tput_per_gpu": first(&["/request_metrics/throughput/per_gpu/total_tput_tps", "/tput_per_gpu"]),
        "output_tput_per_gpu": first(&["/request_metrics/throughput/per_gpu/output_tput_tps", "/output_tput_per_gpu"]),
        "intvty_p90": latency("intvty", "p90"),
        "ttft_p50_s": latency("ttft", "p50"),
        "ttft_p90_s": latency("ttft", "p90"),
        "cache_hit_rate": first(&["/server_metrics/cache/overall_cache_hit_rate"]),
        "requests": first(&["/num_requests_successful"]),
        "intvty_p50": latency("intvty", "p50"),
        "best_cache_hit_rate": first(&["/request_metrics/cache/theoretical_cache_hit_rate"]),
        "error_rate": error_rate,
        "power_w": first(&["/avg_total_gpu_power_w", "/mean_power_w"]),
        "tok_per_watt": per_watt("/joules_per_total_token", "/tok_per_watt_total"),
        "output_tok_per_watt": per_watt("/joules_per_output_token", "/tok_per_watt_output"),
    });
    for metric in ["ttft", "itl", "e2el"] {
        for statistic in ["p50", "p90", "p99"] {
            figures[format!("{metric}_{statistic}_s")] = latency(metric, statistic).into();
        }
    }
    figures
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
