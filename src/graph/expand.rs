//! Spreads trials over the sweep, making one unit of all the points at which a trial reads the same things.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::choose::Chosen;
use super::order::{Edge, order};
use super::trial::Shape;
use super::{Deps, Place, Trial, Unit, UnitId, label};
use crate::pipeline::Problems;
use crate::pipeline::params::whole_of;
use crate::pipeline::stage::{Kind, Stage};
use crate::pipeline::sweep::{MAX_INSTANCES, Sweep};

/// All that tells two instances of a stage apart.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    members: Vec<*const Stage>,
    /// Each value, with the folder that a path in it starts from.
    params: Vec<(String, &'static str)>,
    upstream: Vec<Place>,
    sample: Option<u32>,
}

/// What `points` gives a trial, which is the same at every point.
#[derive(Clone)]
struct Gathering {
    stages: Arc<[(&'static str, Vec<Place>)]>,
    units: Arc<[UnitId]>,
}

struct Expander<'a> {
    chosen: &'a Chosen,
    shapes: &'a [Shape],
    sweep: &'a Sweep,
    varying: &'a [&'static str],
    /// For each lead, its unit in each slot (a sample of a point). One entry stands for all slots.
    placed: Vec<Vec<Option<UnitId>>>,
    units: Vec<Unit>,
    /// By the stages gathered.
    gatherings: FxHashMap<Vec<usize>, Gathering>,
}

pub fn expand(
    chosen: &Chosen,
    shapes: &[Shape],
    sweep: &Sweep,
    varying: &[&'static str],
    problems: &mut Problems,
) -> Option<Vec<Unit>> {
    let leads = order(chosen.written.len(), &edges(shapes), |index| chosen.written[index].name);
    let leads = leads.map_err(|cycles| problems.extend(cycles)).ok()?;
    let mut expander = Expander {
        chosen,
        shapes,
        sweep,
        varying,
        placed: vec![Vec::new(); chosen.written.len()],
        units: Vec::with_capacity(leads.len()),
        gatherings: FxHashMap::default(),
    };
    let mut instances = 0;
    for lead in leads.into_iter().filter(|lead| shapes.iter().any(|shape| shape.trials[*lead].is_some())) {
        let first = expander.units.len();
        expander.place(lead);
        instances += expander.units[first..].iter().map(|unit| unit.trial.members.len()).sum::<usize>();
        if instances > MAX_INSTANCES {
            problems.push(sweep.too_large());
            return None;
        }
        label::assign(&mut expander.units[first..], sweep);
    }
    Some(expander.units)
}

/// Between the leads of trials, at any point.
fn edges(shapes: &[Shape]) -> Vec<Edge> {
    let mut edges = Vec::new();
    for shape in shapes {
        for (lead, trial) in shape.trials.iter().enumerate().filter_map(|(lead, trial)| Some((lead, trial.as_ref()?))) {
            edges.extend(trial.outside.iter().filter_map(|(stage, at)| Some((shape.owners[*stage]?.0, lead, *at))));
            for (stage, at) in &trial.gathers {
                edges.extend(shapes.iter().filter_map(|other| Some((other.owners[*stage]?.0, lead, *at))));
            }
        }
    }
    edges
}

impl Expander<'_> {
    fn slots(&self) -> usize {
        self.sweep.points.len() * self.sweep.repeat as usize
    }

    fn shape(&self, slot: usize) -> &Shape {
        &self.shapes[self.chosen.shape_of_point[slot / self.sweep.repeat as usize]]
    }

    fn locate(&self, stage: usize, slot: usize) -> Option<Place> {
        let (lead, output) = self.shape(slot).owners[stage]?;
        let placed = &self.placed[lead];
        Some(Place { unit: (*placed.get(slot).or(placed.first())?)?, output })
    }

    fn varying_in(&self, trial: &Trial) -> impl Iterator<Item = &'static str> {
        self.varying.iter().copied().filter(|name| trial.params.as_ref().is_none_or(|read| read.contains(name)))
    }

    fn is_same_everywhere(&self, lead: usize) -> bool {
        let ([shape], Some(trial)) = (self.shapes, &self.shapes[0].trials[lead]) else { return false };
        let same =
            |(stage, _): &(usize, _)| shape.owners[*stage].is_none_or(|(owner, _)| self.placed[owner].len() == 1);
        let sampled = trial.members[trial.lead].kind == Kind::Measure && self.sweep.repeat > 1;
        !sampled && self.varying_in(trial).next().is_none() && trial.outside.iter().all(same)
    }

    fn place(&mut self, lead: usize) {
        if self.is_same_everywhere(lead) {
            self.placed[lead] = vec![self.shapes[0].trials[lead].clone().map(|trial| self.add_unit(trial, 0))];
            return;
        }
        let mut known = FxHashMap::default();
        for slot in 0..self.slots() {
            let unit = self.shape(slot).trials[lead].clone().map(|trial| {
                let point = &self.sweep.points[slot / self.sweep.repeat as usize];
                let params = self.varying_in(&trial).filter_map(|name| point.get(name));
                let signature = Signature {
                    members: trial.members.iter().map(Arc::as_ptr).collect(),
                    params: params.map(|param| (param.value.to_string(), param.folder().as_str())).collect(),
                    upstream: trial.outside.iter().filter_map(|(stage, _)| self.locate(*stage, slot)).collect(),
                    sample: self.own_sample(&trial, slot),
                };
                *known.entry(signature).or_insert_with(|| self.add_unit(trial, slot))
            });
            self.placed[lead].push(unit);
        }
    }

    fn own_sample(&self, trial: &Trial, slot: usize) -> Option<u32> {
        (trial.members[trial.lead].kind == Kind::Measure).then_some(slot as u32 % self.sweep.repeat + 1)
    }

    fn gathering(&mut self, trial: &Trial) -> Gathering {
        let indices: Vec<_> = trial.gathers.iter().map(|(stage, _)| *stage).collect();
        if let Some(known) = self.gatherings.get(&indices) {
            return known.clone();
        }
        let stages: Arc<[_]> =
            indices.iter().map(|stage| (self.chosen.written[*stage].name, self.every_instance(*stage))).collect();
        let units: BTreeSet<_> = stages.iter().flat_map(|(_, places)| places).map(|place| place.unit).collect();
        let gathering = Gathering { stages, units: units.into_iter().collect() };
        self.gatherings.insert(indices, gathering.clone());
        gathering
    }

    fn every_instance(&self, stage: usize) -> Vec<Place> {
        let mut seen = FxHashSet::default();
        (0..self.slots()).filter_map(|slot| self.locate(stage, slot)).filter(|place| seen.insert(*place)).collect()
    }

    fn add_unit(&mut self, trial: Arc<Trial>, slot: usize) -> UnitId {
        let name = |stage: usize| self.chosen.written[stage].name;
        let upstream: Vec<_> =
            trial.outside.iter().filter_map(|(stage, _)| Some((name(*stage), self.locate(*stage, slot)?))).collect();
        let gathering = self.gathering(&trial);
        let deps = Deps::new(upstream.iter().map(|(_, place)| place.unit).collect(), gathering.units);

        let id = self.units.len();
        let before = || upstream.iter().map(|(_, place)| &self.units[place.unit]);
        let depends_on = |axis: &&str| {
            self.varying_in(&trial).any(|name| name == whole_of(axis)) || before().any(|unit| unit.axes.contains(axis))
        };
        let own_sample = self.own_sample(&trial, slot);
        let mut measurements = before().filter_map(|unit| unit.measurement);
        let only_measurement = measurements.next().filter(|first| measurements.all(|other| other == *first));
        let unit = Unit {
            point: self.sweep.points[slot / self.sweep.repeat as usize].clone(),
            axes: self.sweep.axes.iter().copied().filter(depends_on).collect(),
            sample: own_sample.or_else(|| before().find_map(|unit| unit.sample)),
            measurement: own_sample.map(|_| id).or(only_measurement),
            suffix: String::new(),
            wanted: false,
            is_final: false,
            trial,
            upstream,
            gathered: gathering.stages,
            deps,
        };
        self.units.push(unit);
        id
    }
}
