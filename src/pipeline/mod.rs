//! Reading a pipeline: its files merged, its keys known, its params typed. Nothing here runs anything.

pub mod builtin;
pub mod fields;
mod inherit;
pub mod lookalike;
mod node;
pub mod params;
pub mod problem;
pub mod settings;
pub mod source;
pub mod stage;
mod stage_file;
pub mod sweep;
pub mod types;

use camino::{Utf8Path, Utf8PathBuf};

pub use self::node::{Node, Pair, Table, Value};
use self::params::Params;
pub use self::problem::{Problem, Problems};
pub use self::settings::Schedule;
use self::source::{At, Source, Sources};
pub use self::stage_file::StageFiles;
use self::sweep::Product;

pub struct Pipeline {
    /// The file's stem, which names its results.
    pub name: String,
    pub path: Utf8PathBuf,
    pub params: Params,
    /// Params that an extending file is the first to declare: each may be a slip for one of its base's.
    pub added_params: Vec<(&'static str, At)>,
    pub sweeps: Vec<Product>,
    pub stages: Table,
    pub schedule: Option<Schedule>,
    /// Not yet laid over the user's configuration.
    pub slurm: Table,
}

/// The files of a pipeline, laid one over another.
#[derive(Default)]
struct Layers {
    params: Params,
    added_params: Vec<(&'static str, At)>,
    presets: Table,
    sweep: Option<Node>,
    stages: Table,
    schedule: Table,
    slurm: Table,
    /// The chain of `extends` being read, and the files finished. Canonical, so that no spelling hides a loop.
    open: Vec<Utf8PathBuf>,
    done: Vec<Utf8PathBuf>,
}

impl Pipeline {
    pub fn load(file: &str, sources: &mut Sources) -> Result<Pipeline, Problems> {
        let mut problems = Problems::default();
        let pipeline = Self::read(file, sources, &mut problems)?;
        problems.or(pipeline)
    }

    /// Goes on past mistakes, which it adds to `problems`. It fails only where nothing more could be said.
    pub fn read(file: &str, sources: &mut Sources, problems: &mut Problems) -> Result<Pipeline, Problems> {
        let source = sources.open(file, crate::places::current_folder()).map_err(|error| unopened(file, &error))?;
        let mut layers = Layers::default();
        layers.add(source, sources, problems)?;
        inherit::copy_likes(&mut layers.stages, problems);
        let mut params = layers.params;
        params.add_presets(layers.presets, problems);
        settings::Slurm::read(&layers.slurm, problems);
        Ok(Pipeline {
            name: source.path.file_stem().unwrap_or("pipeline").to_owned(),
            path: source.path.clone(),
            sweeps: layers.sweep.map(|node| sweep::read_products(node, &params, problems)).unwrap_or_default(),
            params,
            added_params: layers.added_params,
            stages: layers.stages,
            schedule: Schedule::read(&layers.schedule, problems),
            slurm: layers.slurm,
        })
    }
}

fn unopened(file: &str, error: &anyhow::Error) -> Problem {
    let problem = Problem::new(None, format!("{error:#}"));
    if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::NotFound) {
        return problem;
    }
    match builtin::pipelines().find(|(name, _)| Utf8Path::new(file).file_stem() == Some(name)) {
        Some((name, _)) => problem.help(format!("the built-in one is builtin:{name}")),
        None => problem.help("`pipe init` starts a pipeline, and `pipe stages` lists the built-in ones"),
    }
}

impl Layers {
    fn add(&mut self, source: &'static Source, sources: &mut Sources, problems: &mut Problems) -> Result<(), Problems> {
        let identity = |source: &Source| source.path.canonicalize_utf8().unwrap_or_else(|_| source.path.clone());
        let mut table = Table::parse(source)?;
        fields::keep_known(&mut table, fields::PIPELINE, problems);
        let bases = table.remove("extends").map(Node::into_items).unwrap_or_default();
        if !bases.is_empty() {
            self.open.push(identity(source));
        }
        for node in &bases {
            let base = sources
                .open(node.text()?, node.at.folder())
                .map_err(|error| Problem::at(node.at, format!("{error:#}")))?;
            let base_identity = identity(base);
            if self.open.contains(&base_identity) {
                return Err(Problem::at(node.at, format!("{} extends itself", base.name))
                    .help("remove one `extends`")
                    .into());
            }
            if !self.done.contains(&base_identity) {
                self.add(base, sources, problems)?;
                self.done.push(base_identity);
            }
        }
        let declared = self.params.declare(table.remove_table("params", problems), problems);
        if !bases.is_empty() {
            self.open.pop();
            self.added_params.extend(declared);
        }
        self.presets
            .merge_by(table.remove_table("presets", problems), |base, over| base.merge_by(over, |old, new| *old = new));
        self.sweep = table.remove("sweep").or(self.sweep.take());
        self.stages.merge_by(table.remove_table("stages", problems), inherit::merge_fields);
        self.schedule.merge(table.remove_table("schedule", problems));
        self.slurm.merge(table.remove_table("slurm", problems));
        Ok(())
    }
}
