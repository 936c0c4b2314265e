//! What every part of a run shares.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, OnceLock};

use camino::Utf8PathBuf;
use pipe_cache::{History, Memo, Store, Usage};
use rustc_hash::FxHashSet;

use super::options::{Executor, Options};
use crate::graph::{Graph, Unit};
use crate::host::Description;
use crate::host::folder::Folder;
use crate::host::gpu::Inventory;

use crate::places;
use crate::process::Pool;
use crate::render::Spec;
use crate::results::RunFolder;
use crate::slurm::Cluster;
use crate::ui::Progress;
use crate::units::plural;

pub enum Role {
    Run,
    /// Only probes run.
    Plan,
    /// One attempt, inside a Slurm job.
    Job {
        folder: Utf8PathBuf,
        exclusive: bool,
    },
}

pub struct Context {
    pub graph: &'static Graph,
    pub options: Options,
    pub role: Role,
    /// Where this run submits jobs.
    pub cluster: Option<Cluster>,
    pub store: Store,
    pub usage: Usage,
    pub memo: Memo,
    pub pool: Pool,
    pub progress: Progress,
    /// Absent in a plan.
    pub results: Option<RunFolder>,
    /// Someone else's services that an earlier trial, of any run on this host, has used.
    pub used_urls: Mutex<FxHashSet<String>>,
    pub added_bytes: AtomicU64,
    // Each of these costs time that a run with nothing to do may not need to spend.
    history: OnceLock<History>,
    inventory: OnceLock<Inventory>,
    host: OnceLock<Description>,
    host_folder: OnceLock<Result<Folder, String>>,
}

impl Context {
    pub fn new(graph: &'static Graph, options: Options, role: Role) -> anyhow::Result<Context> {
        let store = places::store()?;
        // A cache that cannot be written still serves hits, and a miss says what is wrong.
        let _ = store.create();
        let job_folder = if let Role::Job { folder, .. } = &role { Some(folder.clone()) } else { None };
        let submits = options.executor == Executor::Slurm && job_folder.is_none();
        // A job's use must not pass for the pipeline's latest run, which gc spares.
        let user = if job_folder.is_some() { "slurm job" } else { graph.pipeline.path.as_str() };
        Ok(Context {
            cluster: submits.then(|| Cluster::connect(graph, &store)).transpose()?,
            usage: if matches!(role, Role::Plan) { Usage::none() } else { Usage::start(&store, user) },
            memo: store.input_memo(&graph.pipeline.path),
            progress: Progress::new(job_folder),
            pool: Pool::default(),
            results: None,
            used_urls: Mutex::default(),
            added_bytes: AtomicU64::new(0),
            history: OnceLock::new(),
            inventory: OnceLock::new(),
            host: OnceLock::new(),
            host_folder: OnceLock::new(),
            graph,
            options,
            role,
            store,
        })
    }

    pub fn planning(&self) -> bool {
        matches!(self.role, Role::Plan)
    }

    /// Whether this is a run on Slurm, or one of its jobs.
    pub fn on_slurm(&self) -> bool {
        self.options.executor == Executor::Slurm
    }

    /// The cluster, if this unit is one of its jobs.
    pub fn cluster_for(&self, unit: &Unit, specs: &[Spec]) -> Option<&Cluster> {
        self.cluster.as_ref().filter(|cluster| cluster.takes(unit, specs))
    }

    /// What a measurement's key says of where it is taken. Of a partition that no job has reported on, it is unknown.
    pub fn measuring_site(&self, unit: &Unit, specs: &[Spec]) -> Option<Vec<(&'static str, String)>> {
        let in_job = |exclusive| if exclusive { "a whole Slurm node" } else { "part of a Slurm node" };
        let (host, sharing) = match (self.cluster_for(unit, specs), &self.role) {
            (Some(cluster), _) => (
                cluster.nodes.recorded(gpu_count(specs) > 0)?,
                ("allocation", in_job(cluster.settings.exclusive).into()),
            ),
            (None, Role::Job { exclusive, .. }) => (self.host().clone(), ("allocation", in_job(*exclusive).into())),
            (None, _) => (self.host().clone(), ("--pack", self.options.pack.to_string())),
        };
        Some([sharing].into_iter().chain(host.facts()).collect())
    }

    pub fn history(&self) -> &History {
        self.history.get_or_init(|| History::load(&self.store, &self.graph.pipeline.name))
    }

    pub fn inventory(&self) -> &Inventory {
        self.inventory.get_or_init(Inventory::detect)
    }

    pub fn host(&self) -> &Description {
        self.host.get_or_init(|| {
            let mut host = Description::of_this_host(self.inventory());
            if matches!(self.role, Role::Job { .. }) {
                // A job may be shown only its own GPUs, so their count says nothing of the node.
                host.gpus.dedup();
            }
            host
        })
    }

    pub fn host_if_known(&self) -> Option<&Description> {
        self.host.get()
    }

    pub fn host_folder(&self) -> anyhow::Result<&Folder> {
        let folder = self.host_folder.get_or_init(|| Folder::open().map_err(|error| format!("{error:#}")));
        folder.as_ref().map_err(|error| anyhow::anyhow!("{error}"))
    }

    /// The GPUs from which a unit with these members may lease. Fails if they can never be enough.
    pub fn gpus_for(&self, unit: &Unit, specs: &[Spec]) -> anyhow::Result<Vec<String>> {
        let wanted = gpu_count(specs);
        if wanted == 0 || self.cluster_for(unit, specs).is_some() {
            return Ok(Vec::new());
        }
        let usable = self.inventory().usable(self.options.gpus.as_deref())?;
        let advice = self.inventory().fault.as_deref().unwrap_or("ask for fewer, or name the GPUs with --gpus");
        anyhow::ensure!(
            wanted <= usable.len(),
            "{} needs {}, and this run can use {}: {advice}",
            unit.id(),
            plural(wanted, "GPU"),
            usable.len()
        );
        Ok(usable)
    }

    /// How a lock's holder is shown to those who wait for it.
    pub fn signature(&self, unit: &Unit) -> String {
        format!("{} of {} (pid {})", unit.id(), self.graph.pipeline.name, std::process::id())
    }
}

pub fn gpu_count(specs: &[Spec]) -> usize {
    specs.iter().filter(|spec| !spec.is_external()).map(|spec| spec.gpus as usize).sum()
}
