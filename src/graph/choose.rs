//! Which stages there are at each point, as `when` and `uses` decide.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::pipeline::problem::nearest;
use crate::pipeline::stage::{Stage, Written};
use crate::pipeline::sweep::{Point, Sweep};
use crate::pipeline::{Library, Pair, Pipeline, Problem, Problems};
use crate::render::decide;
use crate::template::{Form, Mention};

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

/// A stage with one value of its `uses`, and the stages that this brings along.
type Variant = (Arc<Stage>, Vec<usize>);

struct Chooser<'a> {
    written: Vec<Written>,
    index: FxHashMap<&'static str, usize>,
    variants: FxHashMap<(usize, Option<String>), Variant>,
    library: &'a mut Library,
    problems: &'a mut Problems,
}

pub fn choose(pipeline: &mut Pipeline, sweep: &Sweep, library: &mut Library, problems: &mut Problems) -> Chosen {
    let pairs = std::mem::take(&mut pipeline.stages).0;
    if pairs.is_empty() {
        problems.push(
            Problem::new(None, format!("{} has no stages", pipeline.path))
                .help("add a [stages.NAME] table, or run `pipe init`"),
        );
    }
    let compile = |pair: Pair| {
        let mut problems = Problems::default();
        let written = Written::new(pair, &mut problems);
        let is_fixed = written.when.is_none() && written.uses.is_none();
        let stage = is_fixed.then(|| Arc::new(Stage::new(&written, None, &mut problems)));
        (written, stage, problems)
    };
    let compiled: Vec<_> = if pairs.len() < PARALLEL_FROM {
        pairs.into_iter().map(compile).collect()
    } else {
        pairs.into_par_iter().map(compile).collect()
    };
    let (mut written, mut fixed) = (Vec::new(), Vec::new());
    for (one, stage, found) in compiled {
        written.push(one);
        fixed.push(stage);
        problems.extend(found);
    }
    let open: Vec<usize> = (0..fixed.len()).filter(|index| fixed[*index].is_none()).collect();
    let index = written.iter().enumerate().map(|(index, one)| (one.name, index)).collect();
    let mut chooser = Chooser { written, index, variants: FxHashMap::default(), library, problems };

    let (mut choices, mut known, mut shape_of_point) = (Vec::new(), FxHashMap::default(), Vec::new());
    for point in &sweep.points {
        let choice = chooser.at_point(point, open.clone(), fixed.len());
        let signature: Vec<_> = choice.iter().map(|(_, stage)| Arc::as_ptr(stage)).collect();
        shape_of_point.push(*known.entry(signature).or_insert_with(|| {
            choices.push(choice);
            choices.len() - 1
        }));
    }
    // A stage that is removed today is still checked, so that turning it on holds no surprise.
    for index in open {
        match chooser.written[index].uses.as_ref().map(|uses| &uses.form) {
            None => drop(chooser.variant(index, None)),
            Some(Form::Constant(name)) => drop(chooser.variant(index, Some(name.to_string()))),
            Some(_) => {}
        }
    }
    let Chooser { written, index, variants, .. } = chooser;
    let stages = fixed.iter().flatten().chain(variants.values().map(|(stage, _)| stage));
    check_params(pipeline, sweep, &written, stages, problems);
    fixed.resize(written.len(), None);
    let shapes = choices.into_iter().map(|choice| {
        let mut stages = fixed.clone();
        choice.into_iter().for_each(|(index, stage)| stages[index] = Some(stage));
        // A companion goes with its stage.
        for at in 0..stages.len() {
            let accompanied = stages[at].as_ref().and_then(|stage| index.get(stage.during?.0));
            if accompanied.is_some_and(|accompanied: &usize| stages[*accompanied].is_none()) {
                stages[at] = None;
            }
        }
        stages
    });
    Chosen { shapes: shapes.collect(), written, index, shape_of_point }
}

impl Chooser<'_> {
    fn at_point(
        &mut self,
        point: &Arc<Point>,
        mut queue: Vec<usize>,
        first_brought: usize,
    ) -> Vec<(usize, Arc<Stage>)> {
        let (mut choice, mut next) = (Vec::new(), 0);
        while let Some(&index) = queue.get(next) {
            next += 1;
            let written = &self.written[index];
            // An unknown param is reported once, by name, and not as a failure to render.
            let knows = |name| point.get(name).is_some();
            if written.mentions.iter().any(|mentioned| matches!(mentioned.what, Mention::Param(name) if !knows(name))) {
                continue;
            }
            let when = written.when.as_ref().and_then(|when| self.problems.take(decide(when, point)));
            if when.is_some_and(|when| !when.is_true()) {
                continue;
            }
            let uses = written.uses.as_ref().and_then(|uses| self.problems.take(decide(uses, point)));
            let (stage, brought) =
                self.variant(index, uses.filter(|name| !name.is_none()).map(|name| name.to_string()));
            choice.push((index, stage.clone()));
            for brought in brought.iter().filter(|brought| **brought >= first_brought) {
                if !queue.contains(brought) {
                    queue.push(*brought);
                }
            }
        }
        choice
    }

    fn variant(&mut self, index: usize, uses: Option<String>) -> &Variant {
        self.variants.entry((index, uses)).or_insert_with_key(|(_, uses)| {
            let written = &self.written[index];
            let file = uses
                .as_ref()
                .zip(written.uses.as_ref())
                .and_then(|(name, expr)| self.library.open(name, expr.at, self.problems));
            let stage = Arc::new(Stage::new(written, file.as_deref(), self.problems));
            let brought = file.iter().flat_map(|file| &file.stages.0).map(|pair| {
                *self.index.entry(pair.name).or_insert_with(|| {
                    self.written.push(Written::new(pair.clone(), self.problems));
                    self.written.len() - 1
                })
            });
            (stage, brought.collect())
        })
    }
}

fn check_params<'a>(
    pipeline: &Pipeline,
    sweep: &Sweep,
    written: &'a [Written],
    stages: impl Iterator<Item = &'a Arc<Stage>>,
    problems: &mut Problems,
) {
    let mut read: FxHashSet<&str> = sweep.axes.iter().copied().collect();
    for mentioned in stages.flat_map(|stage| &stage.mentions).chain(written.iter().flat_map(|one| &one.mentions)) {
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
