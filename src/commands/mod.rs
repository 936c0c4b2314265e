//! The command line. Each command is a file beside this one.

mod cache;
mod graph;
mod init;
mod logs;
pub mod run;
mod runs;
mod schema;
mod stages;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

use crate::pipeline::source::Sources;
use crate::pipeline::sweep::Choices;
use crate::render::Checked;
use crate::run::Role;
use crate::units::plural;

pub const DEFAULT_FILE: &str = "pipeline.toml";

/// A pipeline engine for benchmarking LLM servers
#[derive(Parser)]
#[command(
    name = "pipe",
    version,
    after_help = "Exit codes: 0 done, 1 a stage failed or a result is invalid, 2 refused, 3 a regression, 128+N signal N"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the stages that are stale
    Run(crate::run::Options),
    /// Say what would run, why, and for how long
    Plan(crate::run::Options),
    /// Find every mistake in a pipeline, without running anything
    Check(Selection),
    /// Run pipelines at the times in their [schedule], and judge each run against its history
    Schedule(crate::schedule::Args),
    /// Print the stages and their edges
    Graph(graph::Args),
    /// List past runs
    Runs(runs::Args),
    /// Print a stage's log, also while it runs
    Logs(logs::Args),
    /// List, bound or check the cache
    #[command(subcommand)]
    Cache(cache::Command),
    /// Start a pipeline file
    Init(init::Args),
    /// List the library's stages, or show one's inputs
    Stages(stages::Args),
    /// Print the JSON Schema of a pipeline file, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print a digest of this executable, for the probe of a stage that summarises
    BuildId,
    #[command(hide = true)]
    SlurmJob { folder: camino::Utf8PathBuf },
    #[command(flatten)]
    Domain(crate::domain::Command),
}

/// A pipeline, under the command line's params.
#[derive(clap::Args)]
struct Selection {
    /// A pipeline file, or builtin:NAME
    #[arg(default_value = DEFAULT_FILE)]
    file: String,
    #[command(flatten)]
    choices: Choices,
}

impl Selection {
    fn check(&self) -> anyhow::Result<Checked> {
        Ok(crate::render::check(&self.file, Sources::default(), &self.choices, &[])?)
    }
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        camino::absolute_utf8(".").context("the current folder is gone, or its name is not UTF-8")?;
        match self.command {
            Command::Run(options) => run::run(options, Role::Run),
            Command::Plan(options) => run::run(options, Role::Plan),
            Command::Check(selection) => {
                let graph = selection.check()?.graph;
                let instances = graph.units.iter().map(|unit| unit.trial.members.len()).sum();
                print(&format!(
                    "ok: {} at {}\n",
                    plural(instances, "stage instance"),
                    plural(graph.sweep.points.len(), "point")
                ))
            }
            Command::Schedule(args) => crate::schedule::run(args),
            Command::Graph(args) => graph::run(&args),
            Command::Runs(args) => runs::run(&args),
            Command::Logs(args) => logs::run(&args),
            Command::Cache(command) => cache::run(command),
            Command::Init(args) => init::run(&args),
            Command::Stages(args) => stages::run(&args),
            Command::Schema => print(&schema::text()),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "pipe", &mut script);
                print(&String::from_utf8(script)?)
            }
            Command::BuildId => {
                let digest = pipe_cache::Tree::of_input("/proc/self/exe".into(), &Default::default(), &[])?.digest();
                print(&format!("{}\n", digest.short()))
            }
            Command::SlurmJob { folder } => crate::slurm::order::carry_out(&folder),
            Command::Domain(command) => command.run(),
        }
    }
}

fn print(text: &str) -> anyhow::Result<ExitCode> {
    crate::domain::print(text)?;
    Ok(ExitCode::SUCCESS)
}
