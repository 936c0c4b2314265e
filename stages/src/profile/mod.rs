//! `pipe profile`: taking torch traces during a measurement, and telling whether they are any good.

mod capture;
mod check;
mod event;
mod files;
mod measurement;
mod profiler;
mod series;
mod source;
mod stream;
mod summary;
mod tally;
mod tracelens;

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check and summarise a capture's torch traces. Exits 1 unless each rank has a whole trace with work in it
    Check(check::Args),
    /// Take captures during AIPerf's measured phase
    #[command(hide = true)]
    Capture(series::Args),
    /// Run TraceLens on each capture of a series
    #[command(hide = true)]
    Tracelens(tracelens::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Check(args) => check::run(args),
        Command::Capture(args) => series::run(args),
        Command::Tracelens(args) => tracelens::run(args),
    }
}

/// What does the work: kernels on a GPU, torch operators on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Device {
    Cpu,
    Gpu,
}
