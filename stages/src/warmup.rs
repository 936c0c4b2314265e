//! `pipe warmup`: proves that a server is the one asked for and can answer, before an hour is spent on it.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use regex::bytes::Regex;
use serde_json::{Value, json};
use ureq::http::Response;

#[derive(clap::Args)]
pub struct Args {
    /// The server, such as http://127.0.0.1:8000
    #[arg(long)]
    url: String,
    /// The name that it must serve
    #[arg(long)]
    model: String,
    /// The server's log
    #[arg(long)]
    log: Option<Utf8PathBuf>,
    /// Each must match somewhere in the log
    #[arg(long, value_name = "REGEX", value_parser = line_regex)]
    expect_log: Vec<Regex>,
}

fn line_regex(pattern: &str) -> Result<Regex, regex::Error> {
    regex::bytes::RegexBuilder::new(pattern).multi_line(true).crlf(true).build()
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        args.log.is_some() || args.expect_log.is_empty(),
        "there is no log to check: pipe did not start this server"
    );
    let checked = answers(args.url.trim_end_matches('/'), &args.model)
        .and_then(|()| args.log.map_or(Ok(()), |log| log_matches(&log, &args.expect_log)));
    Ok(checked.map_or_else(
        |error| {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn answers(url: &str, model: &str) -> anyhow::Result<()> {
    // The first request may compile kernels.
    let agent = crate::http::agent(Duration::from_secs(1800));
    let listed = body(agent.get(format!("{url}/v1/models")).call()).with_context(|| format!("GET {url}/v1/models"))?;
    let served: Vec<_> = listed["data"].as_array().into_iter().flatten().filter_map(|one| one["id"].as_str()).collect();
    ensure!(served.contains(&model), "the server serves {served:?}, not {model}");

    let request = json!({"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1});
    let reply = body(agent.post(format!("{url}/v1/chat/completions")).send_json(request))
        .with_context(|| format!("POST {url}/v1/chat/completions"))?;
    let tokens = reply["usage"]["completion_tokens"].as_u64().unwrap_or(0);
    ensure!(tokens > 0, "the server's reply counts no generated token: {reply}");
    eprintln!("{model} answered");
    Ok(())
}

fn body(reply: Result<Response<ureq::Body>, ureq::Error>) -> anyhow::Result<Value> {
    let mut reply = reply?;
    let text = reply.body_mut().read_to_string()?;
    ensure!(reply.status().is_success(), "{}: {text}", reply.status());
    serde_json::from_str(&text).with_context(|| format!("not JSON: {text:.200}"))
}

fn log_matches(log: &Utf8Path, expected: &[Regex]) -> anyhow::Result<()> {
    if expected.is_empty() {
        return Ok(());
    }
    let text = std::fs::read(log).with_context(|| format!("cannot read {log}"))?;
    let missing: Vec<_> = expected.iter().filter(|regex| !regex.is_match(&text)).map(|r| format!("`{r}`")).collect();
    ensure!(missing.is_empty(), "the server's log has no match for {}", missing.join(" or for "));
    Ok(())
}
