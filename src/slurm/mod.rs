//! Running trials as Slurm jobs.
//!
//! A job is `pipe` itself, given an [`order`] in a folder of the cache. It makes the same key and the same attempt
//! as a local run, and publishes its own result. This side only submits, watches and cancels.

mod job;
mod nodes;
pub mod order;
mod partition;
pub mod pyxis;
mod queue;
mod script;
mod shared;

use std::sync::OnceLock;

use anyhow::Context as _;
use pipe_cache::Store;
use tokio::sync::Semaphore;

pub use self::nodes::Nodes;
use self::partition::Partition;
use self::queue::Queue;
use self::shared::Shared;
use crate::graph::{Graph, Unit};
use crate::pipeline::settings::Slurm;
use crate::pipeline::source::Sources;
use crate::pipeline::stage::Kind;
use crate::pipeline::{Problems, Table, fields};
use crate::places;
use crate::render::Spec;
use crate::run::gpu_count;

pub struct Cluster {
    pub settings: Slurm,
    pub nodes: Nodes,
    partition: Partition,
    queue: Queue,
    room: Semaphore,
    /// What one job found that would fail every other.
    fatal: OnceLock<String>,
}

impl Cluster {
    pub fn connect(graph: &Graph, store: &Store) -> anyhow::Result<Cluster> {
        let settings = settings(graph)?;
        let partition =
            Partition::look_up(settings.partition.as_deref()).context("--executor slurm needs a Slurm cluster")?;
        for shared in [Shared::Cache, Shared::Executable] {
            anyhow::ensure!(!(partition.has_other_hosts && shared.is_surely_local(store)), "{}", shared.unseen(store));
        }
        Ok(Cluster {
            nodes: Nodes::new(store, &partition, &settings),
            room: Semaphore::new(settings.max_jobs),
            queue: Queue::default(),
            fatal: OnceLock::new(),
            partition,
            settings,
        })
    }

    /// Whether a unit is a job. The rest run here, before the jobs or after them.
    pub fn takes(&self, unit: &Unit, specs: &[Spec]) -> bool {
        let is_set_up = unit.sample.is_none() && unit.gathered.is_empty();
        // Trials of someone else's service take turns, which jobs cannot.
        !specs.iter().any(Spec::is_external)
            && (is_trial(unit, specs)
                || specs.iter().any(|spec| spec.container.is_some())
                || (is_set_up && self.settings.setup_as_jobs))
    }
}

/// It measures, serves or holds GPUs, so it starts only when all set-up is done.
pub fn is_trial(unit: &Unit, specs: &[Spec]) -> bool {
    gpu_count(specs) > 0 || unit.trial.members.iter().any(|stage| matches!(stage.kind, Kind::Measure | Kind::Service))
}

/// The pipeline's `[slurm]` over the user's.
fn settings(graph: &Graph) -> anyhow::Result<Slurm> {
    let (mut table, mut problems) = (Table::default(), Problems::default());
    if let Some(path) = places::config_file().filter(|path| path.exists()) {
        let mut file = Table::parse(Sources::default().open(path.as_str(), places::current_folder())?)?;
        fields::keep_known(&mut file, fields::CONFIG, &mut problems);
        table = file.remove_table("slurm", &mut problems);
    }
    table.merge(graph.pipeline.slurm.clone());
    let settings = Slurm::read(&table, &mut problems);
    Ok(problems.or(settings)?)
}
