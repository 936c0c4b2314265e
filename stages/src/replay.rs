//! `pipe replay`: runs AIPerf against a server, follows it, and judges what it exports.

pub mod client;
pub mod command;
mod follow;
pub mod prepare;

use std::net::TcpListener;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use regex::Regex;
use serde_json::{Value, json};

use self::client::{Client, Inputs, Scratch, existing};
use self::command::Blanks;
use self::follow::{Failure, Follower};
use crate::judge::{LOW_COVERAGE, Rules, judge, percent};
use crate::outcome::{Outcome, SIMULATED, Verdict};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// The server, such as http://127.0.0.1:8000
    #[arg(long)]
    url: String,
    /// How many sessions run at once
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    conc: u32,
    /// The server's Prometheus pages [default: URL/metrics]
    #[arg(long, num_args = 0.., value_name = "URL")]
    metrics_urls: Vec<String>,
    /// A dataset cache that `pipe prepare-dataset` filled. It is only read
    #[arg(long, value_name = "FOLDER", value_parser = existing)]
    dataset: Option<Utf8PathBuf>,
    /// The loopback port of AIPerf's progress API [default: a free one]
    #[arg(long)]
    api_port: Option<u16>,
    /// End the client after this many seconds in which no request completes
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    stall_timeout: u64,
    /// The share of measured requests that may fail
    #[arg(long, default_value_t = Rules::default().max_error_rate)]
    max_error_rate: f64,
    /// Each must match the start of a line of the server's metrics after the replay
    #[arg(long, value_name = "REGEX")]
    expect_metrics: Vec<Regex>,
    /// Further departures from InferenceX's rules
    #[arg(long = "difference", value_name = "TEXT")]
    differences: Vec<String>,
    /// Why the result is only a diagnostic, such as a profiler
    #[arg(long, value_name = "TEXT")]
    diagnostic: Option<String>,
    /// The server is simulated, so its results are compared with no real one's
    #[arg(long)]
    simulated: bool,
    /// What identifies the corpus in the recorded workload
    #[arg(long, value_name = "COMMIT")]
    corpus_revision: Option<String>,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    ensure!((0.0..=1.0).contains(&args.max_error_rate), "--max-error-rate is a share, from 0 to 1");
    let artifacts = args.inputs.out.join("aiperf_artifacts");
    ensure!(!artifacts.exists(), "{artifacts} holds an earlier run; choose another --out");
    args.url = args.url.trim_end_matches('/').into();
    if args.metrics_urls.is_empty() {
        args.metrics_urls.push(format!("{}/metrics", args.url));
    }
    if let Some(dataset) = &args.dataset {
        args.differences.extend(Outcome::read(dataset)?.reasons);
    }
    let workload = workload(&args)?;
    let ending = replay(&args)?;

    let rules = Rules {
        max_error_rate: args.max_error_rate,
        expected_requests: args.inputs.command.expected_requests,
        is_profiled: args.diagnostic.is_some(),
    };
    let mut outcome = Outcome { workload, ..judge(&artifacts, &rules)? };
    let objections = outcome.details["submission_invalid_reasons"].as_array();
    let is_excused = rules.is_profiled && objections.is_some_and(|all| all.contains(&LOW_COVERAGE.into()));
    let failure = ending.failure.filter(|failure| !(is_excused && failure.code == Some(1)));
    let faults: Vec<_> = failure.map(|failure| failure.cause).into_iter().chain(ending.unmet).collect();
    if !faults.is_empty() {
        outcome.verdict = Some(Verdict::Invalid);
        outcome.reasons.splice(..0, faults);
    }
    outcome.warnings.extend(args.simulated.then(|| SIMULATED.into()));
    outcome.warnings.extend(ending.delays);

    if outcome.verdict != Some(Verdict::Invalid) {
        rank(&mut outcome, &args);
    }
    outcome.write(&args.inputs.out)?;
    if outcome.verdict == Some(Verdict::Invalid) {
        eprintln!("invalid: {}", outcome.reasons.join("; "));
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

struct Ending {
    failure: Option<Failure>,
    /// The expected metrics that the server lacks.
    unmet: Vec<String>,
    /// What kept the server idle.
    delays: Vec<String>,
}

fn replay(args: &Args) -> anyhow::Result<Ending> {
    let inputs = &args.inputs;
    let scratch = Scratch::new(inputs)?;
    // A cache of links, so that on a miss AIPerf writes here and not into the prepared one.
    let cache = scratch.path.join("prepared");
    if let Some(dataset) = &args.dataset {
        for entry in prepare::entries(dataset)? {
            scratch.link(&cache.join(&entry), &dataset.join(&entry))?;
        }
    }
    let prepared = prepare::entries(&cache)?.len();
    let api_port = match args.api_port {
        Some(port) => port,
        None => TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
    };
    let blanks = Blanks {
        url: &args.url,
        metrics_urls: &args.metrics_urls,
        conc: args.conc,
        out: inputs.out.as_str(),
        traces: inputs.traces.as_deref().map(Utf8Path::as_str),
    };
    let env = [
        ("AIPERF_DATASET_MMAP_CACHE_DIR", cache.as_str()),
        ("AIPERF_API_SERVER_HOST", "127.0.0.1"),
        ("AIPERF_API_SERVER_PORT", &api_port.to_string()),
        // By default it lingers for 5 s, and the server with it.
        ("AIPERF_API_SERVER_POST_COMPLETE_GRACE", "0"),
    ];
    let client = Client::start(inputs, &scratch, &blanks, &env)?;
    let mut follower = Follower::new(&client, api_port, &inputs.out, Duration::from_secs(args.stall_timeout));
    follower.until_done_with_server()?;
    let unmet = unmet_metrics(args);
    // The export of an hour's run is slow, and needs no server.
    crate::progress::release_services();
    let mut delays = Vec::new();
    if follower.waited_needlessly {
        delays.push("AIPerf sat out its grace period with no request in flight, so the server waited too".into());
    }
    let failure = follower.until_ended()?;
    if args.dataset.is_some() && prepare::entries(&cache)?.len() > prepared {
        delays.push("AIPerf did not use the prepared dataset, so the server waited for a new one".into());
    }
    Ok(Ending { failure, unmet, delays })
}

/// Lifts a sound result to canonical, unless something stands against it.
fn rank(outcome: &mut Outcome, args: &Args) {
    let simulated = Vec::from_iter(args.simulated.then(|| "the server is simulated".to_owned()));
    let mut differences = [simulated.as_slice(), &args.inputs.command.differences, &args.differences].concat();
    let canonical_rate = Rules::default().max_error_rate;
    if args.max_error_rate > canonical_rate {
        let (allowed, canonical) = (percent(args.max_error_rate), percent(canonical_rate));
        differences.push(format!("{allowed} of requests may fail, not {canonical}"));
    }
    if differences.is_empty() && outcome.details.get("submission_valid") != Some(&Value::Bool(true)) {
        let why = outcome.details.get("submission_invalid_reasons").unwrap_or(&Value::Null);
        differences.push(format!("AIPerf does not call it a valid submission: {why}"));
    }
    outcome.verdict = Some(Verdict::Canonical);
    args.diagnostic.iter().for_each(|reason| outcome.demote(Verdict::Diagnostic, reason));
    differences.into_iter().for_each(|reason| outcome.demote(Verdict::Valid, reason));
}

/// Checked after the load, because engines export many series only once they have a value.
fn unmet_metrics(args: &Args) -> Vec<String> {
    if args.expect_metrics.is_empty() {
        return Vec::new();
    }
    let agent = crate::http::agent(Duration::from_secs(30));
    let scrape = |url: &String| agent.get(url).call().and_then(|mut reply| reply.body_mut().read_to_string());
    let pages = match args.metrics_urls.iter().map(scrape).collect::<Result<Vec<_>, _>>() {
        Ok(pages) => pages.join("\n"),
        Err(error) => return vec![format!("the server's metrics cannot be read: {error}")],
    };
    let met = |regex: &Regex| pages.lines().any(|line| regex.find(line).is_some_and(|found| found.start() == 0));
    let unmet = args.expect_metrics.iter().filter(|regex| !met(regex));
    unmet.map(|regex| format!("no line of the server's metrics starts with `{regex}`")).collect()
}

fn workload(args: &Args) -> anyhow::Result<Value> {
    let mut workload = args.inputs.command.workload();
    workload.insert("conc".into(), json!(args.conc));
    if let Some(traces) = &args.inputs.traces {
        workload.insert("traces".into(), json!(digest(traces).with_context(|| format!("cannot read {traces}"))?));
    }
    if let Some(revision) = &args.corpus_revision {
        workload.insert("corpus_revision".into(), json!(revision));
    }
    if args.simulated {
        workload.insert("simulated".into(), true.into());
    }
    Ok(workload.into())
}

/// Of a file, or of a folder's files in the order in which they are replayed.
fn digest(path: &Utf8Path) -> anyhow::Result<String> {
    let mut hasher = blake3::Hasher::new();
    for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            hasher.update_mmap_rayon(entry.path())?;
        }
    }
    Ok(hasher.finalize().to_hex()[..16].into())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        args: Args,
    }

    fn ranked(differences: &[&str], submission_valid: bool, flags: &[&str]) -> (Verdict, Vec<String>) {
        let argv = ["--url", "{url}", "--output-artifact-dir", "{out}/aiperf_artifacts"];
        let command = json!({"format": 1, "argv": argv, "differences": differences}).to_string();
        let line = ["replay", "--url", "u", "--conc", "1", "--tokenizer", ".", "--command", &command];
        let mut outcome = Outcome { verdict: Some(Verdict::Valid), ..Outcome::default() };
        outcome.details.insert("submission_valid".into(), json!(submission_valid));
        outcome.details.insert("submission_invalid_reasons".into(), json!(["unsafe_override"]));
        rank(&mut outcome, &Cli::parse_from([&line, flags].concat()).args);
        (outcome.verdict.unwrap(), outcome.reasons)
    }

    #[test]
    fn canonical_needs_no_difference_and_aiperfs_consent() {
        assert_eq!(ranked(&[], true, &[]), (Verdict::Canonical, vec![]));
        assert_eq!(ranked(&["other client"], true, &[]), (Verdict::Valid, vec!["other client".into()]));
        assert!(ranked(&[], false, &[]).1[0].contains("unsafe_override"));
        assert_eq!(ranked(&[], true, &["--max-error-rate", "0.2"]).1, ["20% of requests may fail, not 10%"]);
        assert_eq!(ranked(&["other client"], true, &["--diagnostic", "profiled"]).0, Verdict::Diagnostic);
    }
}
