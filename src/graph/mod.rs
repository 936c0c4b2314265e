//! From a pipeline to the units of one run.
//!
//! At each point, `when` and `uses` choose the stages ([`choose`]). Those form trials ([`trial`]). A trial at the points
//! where all that it reads is equal is one unit ([`expand`]): the thing that is keyed, scheduled and cached.

mod choose;
mod deps;
mod expand;
mod label;
mod links;
mod order;
mod trial;

use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use self::choose::Chosen;
pub use self::choose::PARALLEL_FROM;
use self::deps::Deps;
use self::trial::Shape;
pub use self::trial::{Trial, member_folder};
use crate::pipeline::params::{PRESET, whole_of};
use crate::pipeline::source::Sources;
use crate::pipeline::stage::{Kind, Stage};
use crate::pipeline::sweep::{Choices, Point, Sweep};
use crate::pipeline::{Pipeline, Problem, Problems, StageFiles};

pub type UnitId = usize;

/// An output that later stages can read: a unit's own (0), or one of its companions'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub unit: UnitId,
    pub output: usize,
}

pub struct Unit {
    pub trial: Arc<Trial>,
    /// The first point that needs it. Its other points agree on all that it reads.
    pub point: Arc<Point>,
    /// The swept params that it depends on.
    pub axes: Vec<&'static str>,
    /// For a measurement, and for what follows one.
    pub sample: Option<u32>,
    /// Tells it from its stage's other instances, and is safe in a file name: `@conc=8`.
    pub suffix: String,
    /// The stages outside it that it mentions or needs.
    pub upstream: Vec<(&'static str, Place)>,
    /// Every instance of each stage whose `points` it mentions.
    pub gathered: Arc<[(&'static str, Vec<Place>)]>,
    pub deps: Deps,
    /// The measurement that it is or follows, if there is exactly one.
    pub measurement: Option<UnitId>,
    /// This run's targets need it.
    pub wanted: bool,
    /// It is a target, or nothing follows it.
    pub is_final: bool,
}

impl Unit {
    pub fn lead(&self) -> &Stage {
        &self.trial.members[self.trial.lead]
    }

    pub fn id(&self) -> String {
        self.id_of(self.lead())
    }

    pub fn id_of(&self, member: &Stage) -> String {
        [member.name, &self.suffix].concat()
    }

    pub fn measures(&self) -> bool {
        self.lead().kind == Kind::Measure
    }

    pub fn params(&self) -> Map<String, Json> {
        self.axes.iter().map(|axis| (axis.to_string(), self.point.value(axis).clone())).collect()
    }
}

pub struct Graph {
    pub pipeline: Pipeline,
    pub sources: Sources,
    pub sweep: Sweep,
    /// The params that may differ between points.
    pub varying: Vec<&'static str>,
    pub units: Vec<Unit>,
    /// Services and warmups that no stage consumes.
    pub unconsumed: Vec<Arc<Stage>>,
}

impl Graph {
    /// Goes on past mistakes, which it adds to `problems`, unless they leave no graph.
    /// A graph lives as long as the process: threads and templates borrow from it.
    pub fn build(
        file: &str,
        mut sources: Sources,
        choices: &Choices,
        targets: &[String],
        problems: &mut Problems,
    ) -> Option<&'static Graph> {
        let mut pipeline = Pipeline::read(file, &mut sources, problems).map_err(|fatal| problems.extend(fatal)).ok()?;
        let sweep = Sweep::new(&pipeline.params, std::mem::take(&mut pipeline.sweeps), choices, problems);
        let mut stage_files = StageFiles::new(sources);
        let chosen = choose::choose(&mut pipeline, &sweep, &mut stage_files, problems);
        let shapes: Vec<_> =
            chosen.shapes.iter().map(|stages| Shape::new(stages, &chosen, &pipeline.path, problems)).collect();
        let mut varying: Vec<_> = sweep.axes.iter().map(|axis| whole_of(axis)).collect();
        if varying.contains(&PRESET) {
            varying.extend(pipeline.params.presets.values().flat_map(|preset| preset.keys()));
        }
        let units = expand::expand(&chosen, &shapes, &sweep, &varying, problems)?;
        let unconsumed = unconsumed(&chosen, &shapes);
        let mut graph = Graph { pipeline, sources: stage_files.sources, sweep, varying, units, unconsumed };
        graph.select(targets, problems);
        Some(Box::leak(Box::new(graph)))
    }

    fn select(&mut self, targets: &[String], problems: &mut Problems) {
        for target in targets {
            if problems.take(self.stage_named(target)).is_some_and(|stage| stage.kind.serves()) {
                problems.push(
                    Problem::new(None, format!("`{target}` runs only for a stage that uses it"))
                        .help("name that stage instead"),
                );
            }
        }
        let mut marked_gatherings = FxHashSet::default();
        for index in (0..self.units.len()).rev() {
            let (earlier, [unit, ..]) = self.units.split_at_mut(index) else { unreachable!("the index is in range") };
            let is_target = unit.trial.members.iter().any(|member| targets.iter().any(|target| target == member.name));
            unit.is_final = is_target || !unit.wanted;
            unit.wanted |= is_target || targets.is_empty();
            if unit.wanted {
                let Deps { own, gathered } = &unit.deps;
                let unmarked = if marked_gatherings.insert(gathered.as_ptr()) { &gathered[..] } else { &[] };
                own.iter().chain(unmarked).for_each(|dep| earlier[*dep].wanted = true);
            }
        }
    }

    pub fn stage_named(&self, name: &str) -> Result<&Stage, Problem> {
        let stages = || self.units.iter().flat_map(|unit| &unit.trial.members).chain(&self.unconsumed);
        let unknown = || Problem::unknown(None, "stage", name, stages().map(|stage| stage.name));
        stages().find(|stage| stage.name == name).map(Arc::as_ref).ok_or_else(unknown)
    }

    pub fn wanted(&self) -> impl Iterator<Item = (UnitId, &Unit)> {
        self.units.iter().enumerate().filter(|(_, unit)| unit.wanted)
    }

    pub fn stage_at(&self, place: Place) -> &Stage {
        let trial = &self.units[place.unit].trial;
        &trial.members[trial.lead + place.output]
    }
}

fn unconsumed(chosen: &Chosen, shapes: &[Shape]) -> Vec<Arc<Stage>> {
    let trials = shapes.iter().flat_map(|shape| shape.trials.iter().flatten());
    let mut seen: FxHashSet<_> =
        trials.flat_map(|trial| &trial.members[..trial.lead]).map(|stage| stage.name).collect();
    let stages = chosen.shapes.iter().flatten().flatten();
    stages.filter(|stage| stage.kind.serves() && seen.insert(stage.name)).cloned().collect()
}
