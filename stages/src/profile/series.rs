//! `pipe profile capture`: the companion of a measurement that takes a series of captures.

use std::process::ExitCode;
use std::time::Duration;

use camino::Utf8PathBuf;
use serde::Serialize;
use serde_json::json;

use super::capture::{self, Manifest, seconds};
use super::check::Status;
use super::measurement::Measurement;
use crate::outcome::{Outcome, Verdict};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    capture: capture::Settings,
    /// AIPerf's API
    #[arg(long)]
    client_url: String,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    num_profiles: u32,
    /// From the start of the measured phase to the first capture
    #[arg(long, value_parser = seconds)]
    start_seconds: Duration,
    /// From the end of one capture's flush to the next capture
    #[arg(long, value_parser = seconds)]
    interval_seconds: Duration,
    #[arg(long)]
    out: Utf8PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum StopReason {
    Completed,
    /// More were asked for than could fit even if they took no time.
    DurationCap,
    InsufficientMeasurementTime,
    ReplayFinished,
    NoMeasurement,
    CaptureFailed,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let measurement = Measurement::follow(&args.client_url)?;
    // The stage is ready at this line, since from here on a signal ends it in good order.
    eprintln!("waiting for the measured phase");
    let mut captures = Vec::new();
    let stop_reason = take_all(&args, &measurement, &mut captures)?;
    outcome(&args, planned(&args, measurement.seconds()), stop_reason, &captures).conclude(&args.out)
}

fn folder_name(index: usize) -> String {
    format!("profile_{:03}", index + 1)
}

fn take_all(args: &Args, measurement: &Measurement, captures: &mut Vec<Manifest>) -> anyhow::Result<StopReason> {
    let Some(start_ns) = measurement.wait_for_start() else { return Ok(StopReason::NoMeasurement) };
    let mut due_ns = start_ns + args.start_seconds.as_nanos() as u64;
    let mut source = args.capture.source();
    loop {
        let seconds = measurement.seconds();
        if captures.len() == args.num_profiles as usize {
            return Ok(StopReason::Completed);
        } else if captures.len() >= planned(args, seconds) as usize {
            return Ok(StopReason::DurationCap);
        } else if seconds.is_some_and(|seconds| due_ns.saturating_sub(start_ns) as f64 / 1e9 >= seconds) {
            return Ok(StopReason::InsufficientMeasurementTime);
        } else if !measurement.wait_until(due_ns) {
            return Ok(StopReason::ReplayFinished);
        }
        let name = folder_name(captures.len());
        crate::progress::report(&format!("capturing {name}"), None);
        let manifest = args.capture.capture(measurement, start_ns, due_ns, &args.out.join(&name), &mut source)?;
        crate::progress::report("waiting", None);
        let (status, is_final) = (manifest.report.status, manifest.report.is_final);
        eprintln!("{name}: {status:?}");
        due_ns = manifest.flushed_ns + args.interval_seconds.as_nanos() as u64;
        captures.push(manifest);
        if status == Status::Failed {
            // A further capture that was whole but caught only the end of the load is nobody's fault.
            let came_too_late = captures.len() > 1 && is_final && measurement.has_ended();
            return Ok(if came_too_late { StopReason::ReplayFinished } else { StopReason::CaptureFailed });
        }
    }
}

/// How many of the captures could start within a measurement of this length, if each took no time.
fn planned(args: &Args, seconds: Option<f64>) -> u32 {
    let Some(length) = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) else {
        return args.num_profiles;
    };
    let left = length.saturating_sub(args.start_seconds).as_nanos();
    left.div_ceil(args.interval_seconds.as_nanos().max(1)).min(args.num_profiles.into()) as u32
}

fn outcome(args: &Args, planned: u32, stop_reason: StopReason, captures: &[Manifest]) -> Outcome {
    let mut outcome = Outcome { verdict: Some(Verdict::Diagnostic), ..Outcome::default() };
    let mut listed = Vec::new();
    for (index, Manifest { report, phase_start_ns, started_ns, .. }) in captures.iter().enumerate() {
        let folder = folder_name(index);
        let named = |text: &String| format!("{folder}: {text}");
        if stop_reason == StopReason::CaptureFailed {
            report.reasons.iter().for_each(|reason| outcome.demote(Verdict::Invalid, named(reason)));
        } else {
            outcome.warnings.extend(report.reasons.iter().map(named));
        }
        outcome.warnings.extend(report.warnings.iter().map(named));
        listed.push(json!({
            "folder": folder,
            "status": report.status,
            "offset_seconds": started_ns.saturating_sub(*phase_start_ns) as f64 / 1e9,
            "reasons": report.reasons,
            "warnings": report.warnings,
            "summary": report.summary,
        }));
    }
    let complete = captures.iter().filter(|capture| capture.report.status == Status::Complete).count();
    match stop_reason {
        StopReason::Completed | StopReason::CaptureFailed => {}
        StopReason::NoMeasurement => outcome.demote(Verdict::Invalid, "the client ended before its measured phase"),
        _ if complete == 0 => {
            let delay = args.start_seconds;
            outcome.demote(
                Verdict::Invalid,
                format!("the measurement ends before the first capture, due after {delay:?}"),
            );
        }
        _ => {
            outcome.warnings.push(format!("the measurement had room for {complete} of {} captures", args.num_profiles))
        }
    }
    if outcome.reasons.is_empty() {
        outcome.reasons.push("profiled".into());
    }
    outcome.figures.insert("captures".into(), complete.into());
    outcome.details.extend([
        ("format".into(), json!(1)),
        ("requested".into(), json!(args.num_profiles)),
        ("planned".into(), json!(planned)),
        ("stop_reason".into(), json!(stop_reason)),
        ("captures".into(), json!(listed)),
    ]);
    outcome
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn cap(start: &str, interval: &str, seconds: Option<f64>) -> u32 {
        #[derive(Parser)]
        struct Cli {
            #[command(flatten)]
            args: Args,
        }
        let line = format!(
            "x --engine vllm --url u --client-url c --traces t --out o --ranks 1 --device cpu --num-steps 3 \
             --capture-seconds 1 --flush-seconds 1 --num-profiles 99 --start-seconds {start} --interval-seconds {interval}"
        );
        planned(&Cli::parse_from(line.split(' ')).args, seconds)
    }

    #[test]
    fn the_count_is_capped_to_the_measurement() {
        assert_eq!(cap("30", "200", Some(1200.0)), 6);
        assert_eq!(cap("0", "200", Some(1200.0)), 6);
        assert_eq!(cap("0", "0.3", Some(2.1)), 7);
        assert_eq!(cap("1200", "200", Some(1200.0)), 0);
        assert_eq!(cap("30", "0", Some(1200.0)), 99);
        assert_eq!(cap("30", "200", None), 99);
    }
}
