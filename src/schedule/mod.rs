//! `pipe schedule`: runs pipelines at the times in their `[schedule]` tables.

mod job;
mod serve;
mod summary;
mod system;
mod timetable;
mod unit;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use camino::Utf8PathBuf;
use jiff::Timestamp;

use self::job::Job;
use self::serve::{Stopped, World};
use self::system::System;
use self::timetable::{Mistake, Timetable};
use crate::pipeline::Schedule;

#[derive(clap::Args)]
pub struct Args {
    /// Pipelines that have a [schedule]
    #[arg(value_name = "FILE", required = true)]
    files: Vec<Utf8PathBuf>,
    /// Run each file now, as a scheduled run, and exit: for cron, CI and scrontab
    #[arg(long, group = "mode")]
    once: bool,
    /// List the next N times and exit
    #[arg(long, value_name = "N", group = "mode", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    next: Option<u32>,
    /// Print a systemd user unit for this command and exit
    #[arg(long, group = "mode")]
    unit: bool,
    /// The folder of stored runs
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: Utf8PathBuf,
    /// Options for every `pipe run`, such as `-- --gpus 0,1 --executor slurm`
    #[arg(last = true, value_name = "RUN OPTIONS")]
    run_options: Vec<String>,
}

pub fn validate(schedule: &Schedule) -> Result<(), Mistake> {
    Timetable::new(schedule).map(drop)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut jobs = args.files.iter().map(|file| Job::load(file, &args.results)).collect::<anyhow::Result<Vec<_>>>()?;
    for (index, job) in jobs.iter().enumerate() {
        ensure!(
            args.once || job.timetable.is_some(),
            "{} has no [schedule]; add one with cron = \"0 2 * * *\"",
            job.file
        );
        ensure!(
            jobs[..index].iter().all(|other| other.name != job.name),
            "two files are named {}, so they would share one history",
            job.name
        );
    }
    if let Some(count) = args.next {
        list_times(&jobs, count as usize)?;
        return Ok(ExitCode::SUCCESS);
    }
    let results = format!("--results={}", args.results);
    if args.unit {
        let start = [crate::places::executable().as_str(), "schedule", &results].map(String::from);
        let separator = (!args.run_options.is_empty()).then(|| "--".to_owned());
        let argv: Vec<_> = start
            .into_iter()
            .chain(args.files.into_iter().map(String::from))
            .chain(separator)
            .chain(args.run_options)
            .collect();
        let names: Vec<_> = jobs.iter().map(|job| job.name.as_str()).collect();
        std::io::stdout().write_all(unit::render(&names, crate::places::current_folder(), &argv)?.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut system = System::new([vec![results], args.run_options].concat())?;
    let ended = if args.once { once(&jobs, &mut system)? } else { Err(serve::serve(&mut jobs, &mut system)) };
    Ok(ended.unwrap_or_else(|Stopped(signal)| 128 + signal as u8).into())
}

fn list_times(jobs: &[Job], count: usize) -> std::io::Result<()> {
    let mut times = Vec::new();
    for (job, timetable) in jobs.iter().filter_map(|job| Some((job, job.timetable.as_ref()?))) {
        let coming =
            std::iter::successors(Some(Timestamp::now()), |last| timetable.next_after(*last)).skip(1).take(count);
        times.extend(coming.map(|time| (time, format!("{}  {}", timetable.show(time), job.name))));
    }
    times.sort();
    times.iter().take(count).try_for_each(|(_, line)| writeln!(std::io::stdout(), "{line}"))
}

/// The exit code is the first failure's, and otherwise 3 if anything regressed.
fn once(jobs: &[Job], system: &mut System) -> anyhow::Result<Result<u8, Stopped>> {
    let busy = |job: &Job| format!("a scheduled run of {} is still going, and runs never overlap", job.name);
    let locks =
        jobs.iter().map(|job| job.try_lock()?.with_context(|| busy(job))).collect::<anyhow::Result<Vec<_>>>()?;
    let run = |worst: u8, (job, lock): (&Job, std::fs::File)| {
        let now = system.now();
        let exit =
            system.run(job, job.timetable.as_ref().and_then(|timetable| timetable.deadline(now, now)), Some(&lock))?;
        Ok(if matches!(worst, 0 | 3) && exit != 0 { exit } else { worst })
    };
    Ok(jobs.iter().zip(locks).try_fold(0, run))
}
