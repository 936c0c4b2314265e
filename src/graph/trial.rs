//! Trials: a stage together with its services, their warmups, and its companions.

use std::sync::Arc;

use camino::Utf8Path;

use super::choose::Chosen;
use super::order::{Edge, order};
use crate::pipeline::source::At;
use crate::pipeline::stage::{Kind, Stage};
use crate::pipeline::{Problem, Problems};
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
        match self.members[member].kind {
            _ if member == self.lead => String::new(),
            Kind::Companion => format!("companions/{}/", self.members[member].name),
            _ => format!("services/{}/", self.members[member].name),
        }
    }
}

/// The trials among one choice of stages.
pub struct Shape {
    /// By the index of their lead.
    pub trials: Vec<Option<Arc<Trial>>>,
    /// For a lead or a companion: its lead, and which of that trial's outputs it makes.
    pub owners: Vec<Option<(usize, usize)>>,
}

#[derive(Default)]
struct Links {
    direct: Vec<(usize, At)>,
    gathers: Vec<(usize, At)>,
    /// A service's warmups, or a stage's companions.
    joined_by: Vec<usize>,
}

struct Builder<'a> {
    stages: &'a [Option<Arc<Stage>>],
    chosen: &'a Chosen,
    root_file: &'a Utf8Path,
}

impl Shape {
    pub fn new(stages: &[Option<Arc<Stage>>], chosen: &Chosen, root_file: &Utf8Path, problems: &mut Problems) -> Shape {
        let builder = Builder { stages, chosen, root_file };
        let mut links: Vec<Links> = stages
            .iter()
            .map(|stage| stage.as_ref().map(|stage| builder.links(stage, problems)).unwrap_or_default())
            .collect();
        for (index, stage) in stages.iter().enumerate().filter_map(|(index, stage)| Some((index, stage.as_ref()?))) {
            builder
                .joins(stage, &links[index], problems)
                .into_iter()
                .for_each(|joined| links[joined].joined_by.push(index));
        }
        let mut shape = Shape { trials: vec![None; stages.len()], owners: vec![None; stages.len()] };
        for lead in (0..stages.len()).filter(|index| matches!(builder.kind(*index), Some(Kind::Task | Kind::Measure))) {
            for (output, owned) in std::iter::once(&lead).chain(&links[lead].joined_by).enumerate() {
                shape.owners[*owned] = Some((lead, output));
            }
            shape.trials[lead] = Some(Arc::new(builder.trial(lead, &links, problems)));
        }
        shape
    }
}

impl Builder<'_> {
    fn kind(&self, index: usize) -> Option<Kind> {
        self.stages[index].as_ref().map(|stage| stage.kind)
    }

    fn find(&self, name: &str, at: impl FnOnce() -> At) -> Result<usize, Problem> {
        let known = &self.chosen.index;
        known.get(name).copied().ok_or_else(|| Problem::unknown(Some(at()), "stage", name, known.keys().copied()))
    }

    fn links(&self, stage: &Stage, problems: &mut Problems) -> Links {
        let mut links = Links::default();
        for &(name, at) in &stage.needs {
            links.direct.extend(
                problems
                    .take(self.find(name, || at))
                    .filter(|index| self.kind(*index).is_some())
                    .map(|index| (index, at)),
            );
        }
        for mentioned in &stage.mentions {
            match mentioned.what {
                Mention::Points(name) => {
                    let Some(index) = problems.take(self.find(name, || mentioned.place())) else { continue };
                    if self.kind(index).is_some_and(Kind::serves) {
                        problems.push(
                            Problem::at(mentioned.place(), format!("`{name}` leaves no output to gather"))
                                .help("gather the stage that uses it"),
                        );
                    }
                    links.gathers.push((index, mentioned.at));
                }
                Mention::Stage { name, attribute, .. } => {
                    let guards =
                        |what| matches!(what, Mention::Stage { name: other, guard: true, .. } if other == name);
                    let guarded = || stage.mentions.iter().any(|other| guards(other.what));
                    // A file that others use or extend may ask after a stage that only some of them have.
                    if !self.chosen.index.contains_key(name) && guarded() && mentioned.at.source.path != self.root_file
                    {
                        continue;
                    }
                    let Some(index) = problems.take(self.find(name, || mentioned.place())) else { continue };
                    let Some(kind) = self.kind(index) else {
                        if !guarded() {
                            let problem =
                                Problem::at(mentioned.place(), format!("stage `{name}` is removed by its `when`"));
                            problems.push(problem.help(format!("guard this with `stages.{name} is defined`")));
                        }
                        continue;
                    };
                    let is_running = kind.serves() || stage.during.is_some_and(|(accompanied, _)| accompanied == name);
                    match attribute {
                        Some(part @ ("data" | "record")) if is_running => problems.push(
                            Problem::at(
                                mentioned.place(),
                                format!("`{name}` is part of this trial, so it has no `{part}` yet"),
                            )
                            .help("read it in a later stage, from the record of the trial's main stage"),
                        ),
                        Some(part @ ("url" | "port" | "gpus" | "log")) if !is_running => problems.push(
                            Problem::at(
                                mentioned.place(),
                                format!("`{name}` has ended by then, so it has no `{part}`"),
                            )
                            .help(format!("make `{name}` kind = \"service\"")),
                        ),
                        _ => {}
                    }
                    links.direct.push((index, mentioned.at));
                }
                _ => {}
            }
        }
        links
    }

    /// The stages whose every trial this one joins.
    fn joins(&self, stage: &Stage, links: &Links, problems: &mut Problems) -> Vec<usize> {
        if let Some((name, at)) = stage.during {
            let accompanied = self.find(name, || at).and_then(|index| match self.kind(index) {
                Some(Kind::Task | Kind::Measure) => Ok(index),
                _ => Err(Problem::at(at, format!("`{name}` cannot have a companion"))
                    .help("`during` names a task or a measurement")),
            });
            return problems.take(accompanied).into_iter().collect();
        }
        let served =
            links.direct.iter().map(|(index, _)| *index).filter(|index| self.kind(*index).is_some_and(Kind::serves));
        let served: Vec<_> = served.filter(|_| stage.kind == Kind::Warmup).collect();
        if stage.kind == Kind::Warmup && served.is_empty() && !stage.broken {
            let problem = Problem::at(stage.at, format!("warmup `{}` has no service", stage.name));
            problems.push(problem.help("mention one, as in {{ stages.server.url }}, or name it in `needs`"));
        }
        served
    }

    fn trial(&self, lead: usize, links: &[Links], problems: &mut Problems) -> Trial {
        let serves = |index: usize| self.kind(index).is_some_and(Kind::serves);
        let mut members: Vec<usize> = std::iter::once(lead).chain(links[lead].joined_by.iter().copied()).collect();
        let outputs = members.len();
        let (mut outside, mut gathers, mut next) = (Vec::new(), Vec::new(), 0);
        while let Some(&member) = members.get(next) {
            let warmups = links[member].joined_by.iter().copied().filter(|_| member != lead);
            for joining in
                links[member].direct.iter().map(|(index, _)| *index).chain(warmups).filter(|index| serves(*index))
            {
                if !members.contains(&joining) {
                    members.push(joining);
                }
            }
            let accompanies = (1..outputs).contains(&next);
            outside.extend(
                links[member].direct.iter().filter(|(index, _)| !(serves(*index) || (accompanies && *index == lead))),
            );
            gathers.extend(&links[member].gathers);
            next += 1;
        }
        for list in [&mut outside, &mut gathers] {
            list.sort_by_key(|(index, _): &(usize, At)| *index);
            list.dedup_by_key(|(index, _)| *index);
        }
        let mut serving = members.split_off(outputs);
        if serving.len() > 1 {
            serving = self.start_order(serving, links, problems);
        }
        let lead = serving.len();
        let members: Vec<usize> = serving.into_iter().chain(members).collect();

        let stage = |index: &usize| self.stages[*index].as_ref().expect("members are not removed");
        let mut params = Some(Vec::new());
        for index in &members {
            let written = &self.chosen.written[*index];
            let of_uses = written
                .mentions
                .iter()
                .filter(|mentioned| written.uses.as_ref().is_some_and(|uses| uses.at.start == mentioned.at.start));
            for mentioned in stage(index).mentions.iter().chain(of_uses) {
                match (mentioned.what, &mut params) {
                    (Mention::Param(name), Some(params)) if !params.contains(&name) => params.push(name),
                    (Mention::AllParams, _) => params = None,
                    _ => {}
                }
            }
        }
        Trial { members: members.iter().map(stage).cloned().collect(), lead, outside, gathers, params }
    }

    fn start_order(&self, mut serving: Vec<usize>, links: &[Links], problems: &mut Problems) -> Vec<usize> {
        serving.sort_unstable();
        let edges = serving.iter().enumerate().flat_map(|(then, index)| {
            let serving = &serving;
            links[*index]
                .direct
                .iter()
                .filter_map(move |(first, at)| Some((serving.binary_search(first).ok()?, then, *at)))
        });
        let edges: Vec<Edge> = edges.collect();
        match order(serving.len(), &edges, |node| self.chosen.written[serving[node]].name) {
            Ok(ordered) => ordered.into_iter().map(|node| serving[node]).collect(),
            Err(cycles) => {
                cycles.into_iter().for_each(|cycle| problems.push(cycle));
                serving
            }
        }
    }
}
