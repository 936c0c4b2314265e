//! `pipe rollup`: an AIPerf export as InferenceX's result row, with a verdict and the figures of the closing table.

mod adapters;
mod distribution;
mod findings;
mod labels;
mod measurement;
mod power;
mod recorded_lengths;
mod requests;
mod rows;
mod server;
mod server_log;
mod shape;
mod trial;

use std::process::ExitCode;

use anyhow::{Context, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Map, Value};

use crate::judge::Rules;
use crate::outcome::{Outcome, Verdict};
use crate::text;
use measurement::Measurement;

#[derive(clap::Args)]
pub struct Args {
    /// Also write the row to FOLDER/aggregate.json, and the verdict and figures to FOLDER/data.json
    #[arg(long, value_name = "FOLDER")]
    out: Option<Utf8PathBuf>,
    /// The share of measured requests that may fail [default: the measurement's own, else 0.1]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    max_error_rate: Option<f64>,
    /// Call the run invalid if it made fewer requests
    #[arg(long, value_name = "N")]
    expected_requests: Option<u64>,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(clap::Args)]
struct Inputs {
    /// The folder that holds aiperf_artifacts/
    #[arg(value_name = "DIR")]
    results: Utf8PathBuf,
    /// The kind of row
    #[arg(long, value_enum, default_value = "agentx")]
    format: rows::Format,
    /// The measurement's record folder, for its servers' logs, settings and GPUs
    #[arg(long, value_name = "FOLDER")]
    record: Option<Utf8PathBuf>,
    /// A server's log, for the size of its KV cache; may be repeated [default: DIR/server.log]
    #[arg(long, value_name = "FILE")]
    server_log: Vec<Utf8PathBuf>,
    /// The Weka traces that were replayed, for their output lengths [default: the corpus in the Hugging Face cache]
    #[arg(long, value_name = "PATH")]
    traces: Option<Utf8PathBuf>,
    /// The best cache hit rate that the trace allows, as `pipe trace` gives it [default: AIPerf's, for Weka traces]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    best_cache_hit_rate: Option<f64>,
    /// Power samples: the folder of `pipe power`, or a CSV file [default: DIR/gpu_metrics.csv]
    #[arg(long, value_name = "PATH")]
    power: Option<Utf8PathBuf>,
    /// Call the run invalid if it has no valid power figures
    #[arg(long, env = "REQUIRE_POWER", value_parser = labels::switch)]
    require_power: bool,
    /// Count only these GPUs of the samples
    #[arg(long, value_name = "0,1,..", value_delimiter = ',')]
    power_gpus: Vec<String>,
    #[command(flatten)]
    labels: labels::Labels,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.0..=1.0).contains(rate)).ok_or("it must be a number from 0 to 1")
}

pub fn run(Args { out, max_error_rate, expected_requests, inputs }: Args) -> anyhow::Result<ExitCode> {
    let has_claim = inputs.results.join("data.json").exists();
    let claimed = if has_claim { Outcome::read(&inputs.results)? } else { Outcome::default() };
    if let Some(out) = out.as_ref().filter(|out| out.exists()) {
        let is_input = out.canonicalize().ok() == inputs.results.canonicalize().ok();
        ensure!(!is_input, "--out must be another folder than {out}, whose data.json is the measurement's own");
    }
    let own_limit = claimed.details.get("max_error_rate").and_then(Value::as_f64);
    let max_error_rate = max_error_rate.or(own_limit).unwrap_or(Rules::default().max_error_rate);

    let measurement = Measurement::read(inputs)?;
    let row = serde_json::to_string_pretty(&rows::row(&measurement)?)? + "\n";
    let is_profiled = claimed.verdict == Some(Verdict::Diagnostic);
    let outcome = findings::outcome(&measurement, claimed, &Rules { max_error_rate, expected_requests, is_profiled });
    if let Some(out) = out {
        let written = std::fs::create_dir_all(&out).and_then(|()| std::fs::write(out.join("aggregate.json"), &row));
        written.with_context(|| format!("cannot write {out}/aggregate.json"))?;
        outcome.write(&out)?;
    }
    text::print(&row)?;
    account(&outcome);
    Ok(outcome.exit_code())
}

/// Says what the row cannot hold: the known figures, p99 among them, and the verdict.
fn account(outcome: &Outcome) {
    let known = outcome.figures.iter().filter_map(|(name, value)| Some((name, value.as_f64()?)));
    let figures = known.map(|(name, value)| format!("{name:<20} {}", rows::rounded(value, 4)));
    let warnings = outcome.warnings.iter().map(|warning| format!("warning: {warning}"));
    let verdict = format!("verdict: {}", serde_json::json!(outcome.verdict).as_str().unwrap_or_default());
    let reasons = outcome.reasons.iter().map(|reason| format!("  - {reason}"));
    figures.chain(warnings).chain([verdict]).chain(reasons).for_each(|line| text::remark(&line));
}

/// In order, and without hidden ones. A folder that cannot be read has none.
fn children(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let entries = folder.read_dir_utf8().into_iter().flatten().flatten();
    let mut paths: Vec<_> =
        entries.filter(|entry| !entry.file_name().starts_with('.')).map(|entry| entry.into_path()).collect();
    paths.sort();
    paths
}

/// The fields of a `json!({ .. })`.
fn fields(object: Value) -> Map<String, Value> {
    match object {
        Value::Object(fields) => fields,
        _ => unreachable!("it is only given object literals"),
    }
}
