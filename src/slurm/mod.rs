//! Running trials as Slurm jobs.
//!
//! A job is `pipe` itself, given an [`order`] in a folder of the cache. It makes the same key and the same attempt
//! as a local run, and publishes its own result. This side only submits, watches and cancels.

mod job;
mod nodes;
pub mod order;
pub mod pyxis;
mod queue;
mod script;

use std::sync::OnceLock;

use anyhow::Context as _;
use camino::Utf8Path;
use pipe_cache::Store;
use tokio::sync::Semaphore;

pub use self::nodes::Nodes;
use self::nodes::Partition;
use self::queue::Queue;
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
        for (what, path) in [("the cache", store.root()), ("pipe", places::executable())] {
            anyhow::ensure!(!(partition.has_other_hosts && is_surely_local(path)), "{}", unseen(what, path));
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

/// A disk of this host may be exported to the nodes, which only a job can tell. Memory and /tmp never are.
fn is_surely_local(path: &Utf8Path) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    let kind =
        path.ancestors().find_map(|folder| rustix::fs::statfs(folder.as_str()).ok()).map(|found| found.f_type as u32);
    kind == Some(TMPFS) || ["/tmp", "/var/tmp"].iter().any(|folder| path.starts_with(folder))
}

fn unseen(what: &str, path: &Utf8Path) -> String {
    let how = if what == "the cache" { "set PIPE_CACHE_DIR to a folder" } else { "put it" };
    format!("the nodes cannot see {what} at {path}; {how} on a shared file system")
}
