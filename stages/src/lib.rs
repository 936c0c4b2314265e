//! The stage library of `pipe`, and the commands that its stages call.
//!
//! Every command here also works alone, on files that `pipe` did not write.

pub mod accuracy;
pub mod aiperf_export;
pub mod aiperf_progress;
pub mod attach;
pub mod compare;
pub mod git;
mod gpu_count;
pub mod http;
pub mod hub;
pub mod import;
pub mod inferencex;
mod json_outline;
pub mod judge;
pub mod options;
pub mod outcome;
pub mod power;
pub mod profile;
pub mod progress;
pub mod regression;
pub mod replay;
pub mod report;
pub mod rollup;
pub mod runs;
pub mod secret;
pub mod stats;
mod templates;
pub mod text;
pub mod trace;
pub mod values;
pub mod warmup;
pub mod window;
pub mod yaml;

use std::process::ExitCode;

use include_dir::{Dir, include_dir};

pub use self::templates::add_template_functions;

/// The library: one `NAME.toml` a stage, beside the scripts and locks that they mention.
pub static LIBRARY: Dir = include_dir!("$CARGO_MANIFEST_DIR/library");

#[derive(clap::Subcommand)]
pub enum Command {
    /// Work with torch profiler traces
    Profile(profile::Args),
    /// Judge one run against another, or two values of a param within a run
    Compare(compare::Args),
    /// Write a run, or InferenceX's result files, as an HTML page, Markdown or CSV
    Report(report::Args),
    /// Hold lm-eval's GSM8K score against a pass mark
    #[command(hide = true)]
    Accuracy(accuracy::Args),
    /// Run AIPerf against a server, follow it, and judge its export
    #[command(hide = true)]
    Replay(Box<replay::Args>),
    /// Fill AIPerf's dataset cache without a server
    #[command(hide = true)]
    PrepareDataset(replay::prepare::Args),
    /// Check a server's model, and ask for one completion
    #[command(hide = true)]
    Warmup(warmup::Args),
    /// Check that a server's context window holds the workload
    #[command(hide = true)]
    CheckWindow(window::Args),
    /// Resolve or export one commit of a repository
    #[command(hide = true, subcommand)]
    Git(git::Args),
    /// Print the commit of a Hugging Face branch or tag
    #[command(hide = true)]
    HubResolve(hub::Args),
    /// Print a pipeline for a Magpie benchmark, or for an entry of an InferenceX master config
    Import(import::Args),
    /// Ask an InferenceX checkout for its layout, its replay command or a recipe
    Inferencex(inferencex::Args),
    /// Wait until a running server holds no request, and optionally flush its cache
    Drain(attach::drain::Args),
    /// Print the URLs of a deployment that is already up
    #[command(hide = true)]
    Locate(attach::Args),
    /// Size a request trace: lengths, best cache hit rate and the context window that it needs
    Trace(trace::Args),
    /// Sample the power of GPUs until stopped by a signal
    Power(power::Args),
    /// Summarise an AIPerf run as InferenceX does, and judge it
    Rollup(Box<rollup::Args>),
}

impl Command {
    /// An `Err` is a refusal (exit 2). A command that ran and found a bad result returns exit 1.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Profile(args) => profile::run(args),
            Self::Compare(args) => compare::run(args),
            Self::Report(args) => report::run(args),
            Self::Accuracy(args) => accuracy::run(args),
            Self::Replay(args) => replay::run(*args),
            Self::PrepareDataset(args) => replay::prepare::run(args),
            Self::Warmup(args) => warmup::run(args),
            Self::CheckWindow(args) => window::run(args),
            Self::Git(args) => git::run(args),
            Self::HubResolve(args) => hub::run(args),
            Self::Import(args) => import::run(args),
            Self::Inferencex(args) => inferencex::run(args),
            Self::Drain(args) => attach::drain::run(args),
            Self::Locate(args) => attach::locate(args),
            Self::Trace(args) => trace::run(args),
            Self::Power(args) => power::run(args),
            Self::Rollup(args) => rollup::run(*args),
        }
    }
}
