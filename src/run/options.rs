//! The options of `pipe run` and `pipe plan`.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::pipeline::source::Sources;
use crate::pipeline::sweep::Choices;
use crate::places;
use crate::render::{self, Checked};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Executor {
    #[default]
    Local,
    Slurm,
}

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Options {
    /// A pipeline file, or builtin:NAME
    #[arg(default_value = crate::commands::DEFAULT_FILE)]
    pub file: String,
    /// Run only these stages and what they need
    #[arg(value_name = "STAGE")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub choices: Choices,
    /// Take new measurements, and keep the cached set-up
    #[arg(long)]
    pub remeasure: bool,
    /// Run this stage even if it is cached
    #[arg(long, value_name = "STAGE")]
    pub force: Vec<String>,
    /// How many stages or trials run at once [default: the number of cores]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    /// The GPUs that may be leased
    #[arg(long, value_name = "0,1,2,3", value_delimiter = ',')]
    pub gpus: Option<Vec<String>>,
    /// Let measurements on different GPUs overlap
    #[arg(long)]
    pub pack: bool,
    /// Where trials run
    #[arg(long, value_enum, default_value_t)]
    pub executor: Executor,
    /// The folder that holds each pipeline's runs
    #[arg(long, value_name = "DIR", default_value = "results")]
    pub results: Utf8PathBuf,
    /// Print the run record, and nothing else, on stdout
    #[arg(long)]
    pub json: bool,
    /// Run as `pipe schedule` does: pull images, remeasure the stalest points first, and exit 3 on a regression
    #[arg(long)]
    pub scheduled: bool,
    /// Start no measurement that would end after this time (RFC 3339)
    #[arg(long, value_name = "TIME")]
    pub deadline: Option<jiff::Timestamp>,
}

impl Options {
    pub fn check(&self, sources: Sources) -> anyhow::Result<Checked> {
        let results = places::current_folder().join(&self.results);
        // With `--results .`, that folder is the user's too.
        let name = Utf8Path::new(self.file.trim_start_matches("builtin:")).file_stem().unwrap_or_default();
        let holds_pipeline =
            places::current_folder().join(&self.file).starts_with(&results) || self.results.ends_with("..");
        places::set_own_folders(vec![
            places::store()?.root().into(),
            if holds_pipeline { results.join(name) } else { results },
        ]);
        Ok(render::check(&self.file, sources, &self.choices, &self.targets)?)
    }

    pub fn jobs(&self) -> usize {
        self.jobs.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from)
    }
}
