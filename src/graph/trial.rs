//! Trials: a stage together with its services, their warmups, and its companions.

use std::sync::Arc;

use camino::Utf8Path;

use super::choose::Chosen;
use super::links::{Linker, Links};
use super::order::{Edge, order};
use crate::pipeline::Problems;
use crate::pipeline::source::At;
use crate::pipeline::stage::{Kind, Stage};
use crate::template::Mention;

/// A plain task is a trial of one.
pub struct Trial {
    /// Services and warmups in the order they start, then the lead, then its companions.
    pub members: Vec<Arc<Stage>>,
    pub lead: usize,
    /// Stages outside it that it mentions or needs, by index.
    pub(super) outside: Vec<(usize, At)>,
    pub(super) gathers: Vec<(usize, At)>,
    /// The params that its members read. `None` means all.
    pub params: Option<Vec<&'static str>>,
}

impl Trial {
    pub fn has_services(&self) -> bool {
        self.lead > 0
    }

    /// Where a member's log and `out` are, under the attempt's folder.
    pub fn folder_of(&self, member: usize) -> String {
        let stage = &self.members[member];
        if member == self.lead { String::new() } else { member_folder(stage.kind, stage.name) }
    }
}

/// The folder of a member other than the lead.
pub fn member_folder(kind: Kind, name: &str) -> String {
    format!("{}/{name}/", if kind.serves() { "services" } else { "companions" })
}

/// The trials among one choice of stages.
pub struct Shape {
    /// By the index of their lead.
    pub trials: Vec<Option<Arc<Trial>>>,
    /// For a lead or a companion: its lead, and which of that trial's outputs it makes.
    pub owners: Vec<Option<(usize, usize)>>,
}

struct Builder<'a> {
    stages: &'a [Option<Arc<Stage>>],
    chosen: &'a Chosen,
    links: &'a [Links],
}

impl Shape {
    pub fn new(stages: &[Option<Arc<Stage>>], chosen: &Chosen, root_file: &Utf8Path, problems: &mut Problems) -> Shape {
        let links = Linker { stages, index: &chosen.index, root_file }.link_all(problems);
        let builder = Builder { stages, chosen, links: &links };
        let mut shape = Shape { trials: vec![None; stages.len()], owners: vec![None; stages.len()] };
        for (lead, stage) in stages.iter().enumerate() {
            if stage.as_ref().is_some_and(|stage| matches!(stage.kind, Kind::Task | Kind::Measure)) {
                for (output, owned) in std::iter::once(&lead).chain(&links[lead].joined_by).enumerate() {
                    shape.owners[*owned] = Some((lead, output));
                }
                shape.trials[lead] = Some(Arc::new(builder.trial(lead, problems)));
            }
        }
        shape
    }
}

impl Builder<'_> {
    fn stage(&self, index: usize) -> &Arc<Stage> {
        self.stages[index].as_ref().expect("nothing links to a removed stage")
    }

    fn serves(&self, index: usize) -> bool {
        self.stage(index).kind.serves()
    }

    fn trial(&self, lead: usize, problems: &mut Problems) -> Trial {
        let companions = &self.links[lead].joined_by;
        let outputs = [&[lead], &companions[..]].concat();
        let serving = self.serving(&outputs);
        let (mut outside, mut gathers) = (Vec::new(), Vec::new());
        for member in outputs.iter().chain(&serving) {
            // Any other member that waits for the lead makes a cycle, which must show.
            let is_inside = |other: usize| self.serves(other) || (other == lead && companions.contains(member));
            outside.extend(self.links[*member].direct.iter().filter(|(other, _)| !is_inside(*other)));
            gathers.extend(&self.links[*member].gathers);
        }
        let members = [self.start_order(serving, problems), outputs].concat();
        Trial {
            members: members.iter().map(|index| self.stage(*index).clone()).collect(),
            lead: members.len() - companions.len() - 1,
            outside: each_once(outside),
            gathers: each_once(gathers),
            params: self.params_read(&members),
        }
    }

    /// The services and warmups that these stages need, directly or through one another.
    fn serving(&self, outputs: &[usize]) -> Vec<usize> {
        let (mut found, mut next) = (outputs.to_vec(), 0);
        while let Some(links) = found.get(next).map(|member| &self.links[*member]) {
            for other in links.direct.iter().map(|(other, _)| other).chain(&links.joined_by) {
                if self.serves(*other) && !found.contains(other) {
                    found.push(*other);
                }
            }
            next += 1;
        }
        found.split_off(outputs.len())
    }

    fn start_order(&self, mut serving: Vec<usize>, problems: &mut Problems) -> Vec<usize> {
        if serving.len() < 2 {
            return serving;
        }
        serving.sort_unstable();
        let mut edges: Vec<Edge> = Vec::new();
        for (then, index) in serving.iter().enumerate() {
            let needed = self.links[*index].direct.iter();
            edges.extend(needed.filter_map(|(first, at)| Some((serving.binary_search(first).ok()?, then, *at))));
        }
        match order(serving.len(), &edges, |node| self.stage(serving[node]).name) {
            Ok(ordered) => ordered.into_iter().map(|node| serving[node]).collect(),
            Err(cycles) => {
                problems.extend(cycles);
                serving
            }
        }
    }

    /// `None` if one of them reads `params` as a whole.
    fn params_read(&self, members: &[usize]) -> Option<Vec<&'static str>> {
        let mut names = Vec::new();
        for &member in members {
            for mentioned in self.stage(member).mentions.iter().chain(&self.chosen.written[member].uses_mentions) {
                match mentioned.what {
                    Mention::Param(name) if !names.contains(&name) => names.push(name),
                    Mention::AllParams => return None,
                    _ => {}
                }
            }
        }
        Some(names)
    }
}

fn each_once(mut stages: Vec<(usize, At)>) -> Vec<(usize, At)> {
    stages.sort_by_key(|(index, _)| *index);
    stages.dedup_by_key(|(index, _)| *index);
    stages
}
