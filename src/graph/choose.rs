//! Which stages there are at each point, as `when` and `uses` decide.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::pipeline::problem::nearest;
use crate::pipeline::stage::{Stage, Written};
use crate::pipeline::sweep::{Point, Sweep};
use crate::pipeline::{Pair, Pipeline, Problem, Problems, StageFiles};
use crate::render::decide;
use crate::template::{Form, Mention, Mentioned};

/// Below this many stages, starting threads costs more than compiling their templates.
pub const PARALLEL_FROM: usize = 200;

pub struct Chosen {
    /// The pipeline's stages, then those that stage files bring along.
    pub written: Vec<Written>,
    pub index: FxHashMap<&'static str, usize>,
    /// Each distinct choice: by the index of `written`, and `None` where removed.
    pub shapes: Vec<Vec<Option<Arc<Stage>>>>,
    pub shape_of_point: Vec<usize>,
}

/// A stage with one value of its `uses`.
struct Variant {
    stage: Arc<Stage>,
    /// The stages that its stage file brings along, and that the pipeline does not have itself.
    brought: Vec<usize>,
}

/// The stages at one point whose `when` or `uses` had to be decided, by index.
type Choice = Vec<(usize, Arc<Stage>)>;

struct Chooser<'a> {
    written: Vec<Written>,
    index: FxHashMap<&'static str, usize>,
    /// How many of `written` are the pipeline's own.
    own_stages: usize,
    /// Those of its own that have a `when` or a `uses`.
    undecided: Vec<usize>,
    variants: FxHashMap<(usize, Option<String>), Variant>,
    stage_files: &'a mut StageFiles,
    problems: &'a mut Problems,
}

pub fn choose(pipeline: &mut Pipeline, sweep: &Sweep, stage_files: &mut StageFiles, problems: &mut Problems) -> Chosen {
    let pairs = std::mem::take(&mut pipeline.stages).0;
    if pairs.is_empty() {
        problems.push(
            Problem::new(None, format!("{} has no stages", pipeline.path))
                .help("add a [stages.NAME] table, or run `pipe init`"),
        );
    }
    let (written, mut fixed) = compile(pairs, problems);
    let mut chooser = Chooser {
        index: written.iter().enumerate().map(|(index, one)| (one.name, index)).collect(),
        own_stages: written.len(),
        undecided: (0..fixed.len()).filter(|index| fixed[*index].is_none()).collect(),
        variants: FxHashMap::default(),
        written,
        stage_files,
        problems,
    };
    let (mut choices, mut known, mut shape_of_point) = (Vec::new(), FxHashMap::default(), Vec::new());
    for point in &sweep.points {
        let choice = chooser.at_point(point);
        let signature: Vec<_> = choice.iter().map(|(_, stage)| Arc::as_ptr(stage)).collect();
        shape_of_point.push(*known.entry(signature).or_insert_with(|| {
            choices.push(choice);
            choices.len() - 1
        }));
    }
    chooser.check_removed();
    let Chooser { written, index, variants, .. } = chooser;
    let stages = fixed.iter().flatten().chain(variants.values().map(|variant| &variant.stage));
    let mentions = stages.flat_map(|stage| &stage.mentions).chain(written.iter().flat_map(Written::mentions));
    check_params(pipeline, sweep, mentions, problems);
    fixed.resize(written.len(), None);
    let shapes = choices.into_iter().map(|choice| shape(fixed.clone(), choice, &index)).collect();
    Chosen { written, index, shapes, shape_of_point }
}

/// Also gives each stage that has no `when` or `uses`, and so is the same at every point.
fn compile(pairs: Vec<Pair>, problems: &mut Problems) -> (Vec<Written>, Vec<Option<Arc<Stage>>>) {
    let one = |pair: Pair| {
        let mut problems = Problems::default();
        let written = Written::new(pair, &mut problems);
        let is_fixed = written.when.is_none() && written.uses.is_none();
        let stage = is_fixed.then(|| Arc::new(Stage::new(&written, None, &mut problems)));
        ((written, stage), problems)
    };
    let compiled: Vec<_> = if pairs.len() < PARALLEL_FROM {
        pairs.into_iter().map(one).collect()
    } else {
        pairs.into_par_iter().map(one).collect()
    };
    let stages = compiled.into_iter().map(|(stage, found)| {
        problems.extend(found);
        stage
    });
    stages.unzip()
}

fn shape(
    mut stages: Vec<Option<Arc<Stage>>>,
    choice: Choice,
    index: &FxHashMap<&str, usize>,
) -> Vec<Option<Arc<Stage>>> {
    for (at, stage) in choice {
        stages[at] = Some(stage);
    }
    // A companion goes with its stage.
    for at in 0..stages.len() {
        let accompanied = stages[at].as_ref().and_then(|stage| index.get(stage.during?.0));
        if accompanied.is_some_and(|accompanied| stages[*accompanied].is_none()) {
            stages[at] = None;
        }
    }
    stages
}

impl Chooser<'_> {
    fn at_point(&mut self, point: &Arc<Point>) -> Choice {
        let (mut choice, mut queue, mut next) = (Choice::new(), self.undecided.clone(), 0);
        while let Some(&index) = queue.get(next) {
            next += 1;
            let written = &self.written[index];
            // An unknown param is reported once, by name, and not as a failure to render.
            if written.mentions().any(|one| matches!(one.what, Mention::Param(name) if point.get(name).is_none())) {
                continue;
            }
            let when = written.when.as_ref().and_then(|when| self.problems.take(decide(when, point)));
            if when.is_some_and(|when| !when.is_true()) {
                continue;
            }
            let uses = written.uses.as_ref().and_then(|uses| self.problems.take(decide(uses, point)));
            let variant = self.variant(index, uses.filter(|name| !name.is_none()).map(|name| name.to_string()));
            choice.push((index, variant.stage.clone()));
            for brought in &variant.brought {
                if !queue.contains(brought) {
                    queue.push(*brought);
                }
            }
        }
        choice
    }

    /// A stage that is removed today is still checked, so that turning it on holds no surprise.
    fn check_removed(&mut self) {
        for index in self.undecided.clone() {
            let uses = match self.written[index].uses.as_ref().map(|uses| &uses.form) {
                None => None,
                Some(Form::Constant(name)) if !name.is_none() => Some(name.to_string()),
                Some(_) => continue,
            };
            self.variant(index, uses);
        }
    }

    fn variant(&mut self, index: usize, uses: Option<String>) -> &Variant {
        self.variants.entry((index, uses)).or_insert_with_key(|(_, uses)| {
            let written = &self.written[index];
            let named = uses.as_ref().zip(written.uses.as_ref());
            let file = named.and_then(|(name, expr)| self.stage_files.open(name, expr.at, self.problems));
            let stage = Arc::new(Stage::new(written, file.as_deref(), self.problems));
            let brought = file.iter().flat_map(|file| &file.stages.0).map(|pair| {
                *self.index.entry(pair.name).or_insert_with(|| {
                    self.written.push(Written::new(pair.clone(), self.problems));
                    self.written.len() - 1
                })
            });
            Variant { stage, brought: brought.filter(|index| *index >= self.own_stages).collect() }
        })
    }
}

fn check_params<'a>(
    pipeline: &Pipeline,
    sweep: &Sweep,
    mentions: impl Iterator<Item = &'a Mentioned>,
    problems: &mut Problems,
) {
    let mut read: FxHashSet<&str> = sweep.axes.iter().copied().collect();
    for mentioned in mentions {
        if let Mention::Param(name) = mentioned.what
            && !(read.contains(name) && pipeline.params.defaults.contains_key(name))
        {
            read.insert(name);
            problems.take(pipeline.params.declared(name, Some(mentioned.place())));
        }
    }
    // A misspelt param in an extending file would otherwise leave the default in force, unnoticed.
    for (name, at) in pipeline.added_params.iter().filter(|(name, _)| !read.contains(name)) {
        let inherited = pipeline
            .params
            .defaults
            .iter()
            .filter(|(_, param)| param.at.is_none_or(|other| !std::ptr::eq(other.source, at.source)));
        if let Some(meant) = nearest(name, inherited.map(|(known, _)| *known)) {
            problems.push(
                Problem::at(*at, format!("unknown param `{name}`, which no stage reads"))
                    .help(format!("did you mean `{meant}`?")),
            );
        }
    }
}
