//! `pipe drain`: waits until a deployment holds no request.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use ureq::Agent;

use super::Deployment;
use super::flush::flush;
use super::gauges::{self, Engine, Load};

/// A gauge can lag, and a request can be between two workers.
const IDLE_READINGS: u32 = 3;
const UNKNOWN_READINGS: u32 = 10;
const FLUSH_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: super::Args,
    /// Then empty each worker's prefix cache
    #[arg(long)]
    flush: bool,
    /// How long the requests may take to end
    #[arg(long, default_value = "30m", value_parser = duration)]
    timeout: Duration,
    /// The pause between readings. Engines update their gauges between steps, so it should outlast a long prefill
    #[arg(long, default_value = "10s", value_parser = duration)]
    interval: Duration,
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    Ok(text.parse::<jiff::SignedDuration>()?.try_into()?)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let deployment = args.target.find()?;
    if let Err(error) = drain(&deployment, &args) {
        eprintln!("error: {error:#}");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn drain(deployment: &Deployment, args: &Args) -> anyhow::Result<()> {
    let http = crate::http::agent(Duration::from_secs(30));
    let engines = wait(&http, deployment, args)?;
    if args.flush {
        for (url, engine) in deployment.metrics_urls.iter().zip(engines) {
            flush(&http, engine, url, args.interval.min(FLUSH_PAUSE))?;
        }
    }
    Ok(())
}

/// Returns each worker's engine.
fn wait(http: &Agent, deployment: &Deployment, args: &Args) -> anyhow::Result<Vec<Engine>> {
    let started = Instant::now();
    let (mut idle, mut unknown, mut last_state) = (0, 0, String::new());
    loop {
        let state = match read_all(http, deployment) {
            Ok((engines, requests)) => {
                idle = if requests == 0.0 { idle + 1 } else { 0 };
                unknown = 0;
                if idle == IDLE_READINGS {
                    eprintln!("drained after {:.1} s", started.elapsed().as_secs_f64());
                    return Ok(engines);
                }
                format!("{requests} in flight")
            }
            Err(error) => {
                (idle, unknown) = (0, unknown + 1);
                ensure!(unknown < UNKNOWN_READINGS, "cannot tell whether the server is idle: {error:#}");
                format!("unknown: {error:#}")
            }
        };
        ensure!(idle > 0 || started.elapsed() < args.timeout, "not drained after {:?}: {state}", args.timeout);
        if state != last_state {
            eprintln!("{state}");
            crate::progress::report(&format!("draining, {state}"), None);
            last_state = state;
        }
        std::thread::sleep(args.interval);
    }
}

/// Each worker's engine, and the requests in flight.
fn read_all(http: &Agent, deployment: &Deployment) -> anyhow::Result<(Vec<Engine>, f64)> {
    let (mut engines, mut requests) = (Vec::new(), 0.0);
    for url in &deployment.metrics_urls {
        let Some(load) = scrape(http, url)? else {
            bail!("{url} shows no in-flight gauges of vLLM, SGLang, TensorRT-LLM, llama.cpp, ATOM or Dynamo");
        };
        engines.push(load.engine);
        requests += load.requests;
    }
    // A frontend may queue requests that no worker has seen yet. A plain router has no gauges, and its workers tell.
    let frontend = deployment.own_metrics_url();
    if !deployment.metrics_urls.contains(&frontend)
        && let Some(load) = scrape(http, &frontend)?
    {
        requests = requests.max(load.requests);
    }
    Ok((engines, requests))
}

fn scrape(http: &Agent, url: &str) -> anyhow::Result<Option<Load>> {
    let mut reply = http.get(url).call().with_context(|| format!("cannot reach {url}"))?;
    let status = reply.status();
    ensure!(status.is_success() || status == 404, "{url} answers {status}");
    let page = reply.body_mut().with_config().limit(256 << 20).read_to_string();
    Ok(gauges::read(&page.with_context(|| format!("cannot read {url}"))?))
}
