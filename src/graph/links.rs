//! What each stage refers to, among one choice of stages, and the mistakes in those references.

use std::sync::Arc;

use camino::Utf8Path;
use rustc_hash::FxHashMap;

use crate::pipeline::source::At;
use crate::pipeline::stage::{Kind, Stage};
use crate::pipeline::{Problem, Problems};
use crate::template::{Mention, Mentioned};

/// Stages by index, each with where it is named.
#[derive(Default)]
pub struct Links {
    /// Those that it mentions or needs.
    pub direct: Vec<(usize, At)>,
    pub gathers: Vec<(usize, At)>,
    /// A service's warmups, or a stage's companions.
    pub joined_by: Vec<usize>,
}

pub struct Linker<'a> {
    /// `None` where removed.
    pub stages: &'a [Option<Arc<Stage>>],
    pub index: &'a FxHashMap<&'static str, usize>,
    pub root_file: &'a Utf8Path,
}

impl Linker<'_> {
    /// One for each stage.
    pub fn link_all(&self, problems: &mut Problems) -> Vec<Links> {
        let of_stage = |stage: &Option<Arc<Stage>>| stage.as_ref().map(|stage| self.links(stage, problems));
        let mut links: Vec<_> = self.stages.iter().map(of_stage).map(Option::unwrap_or_default).collect();
        for (index, stage) in self.stages.iter().enumerate() {
            let Some(stage) = stage else { continue };
            for joined in self.joins(stage, &links[index], problems) {
                links[joined].joined_by.push(index);
            }
        }
        links
    }

    fn kind(&self, index: usize) -> Option<Kind> {
        self.stages[index].as_ref().map(|stage| stage.kind)
    }

    fn find(&self, name: &str, at: impl FnOnce() -> At) -> Result<usize, Problem> {
        let unknown = || Problem::unknown(Some(at()), "stage", name, self.index.keys().copied());
        self.index.get(name).copied().ok_or_else(unknown)
    }

    fn links(&self, stage: &Stage, problems: &mut Problems) -> Links {
        let mut links = Links::default();
        for &(name, at) in &stage.needs {
            let needed = problems.take(self.find(name, || at)).filter(|index| self.stages[*index].is_some());
            links.direct.extend(needed.map(|index| (index, at)));
        }
        for mentioned in &stage.mentions {
            match mentioned.what {
                Mention::Points(name) => {
                    let Some(index) = problems.take(self.find(name, || mentioned.place())) else { continue };
                    if self.kind(index).is_some_and(Kind::serves) {
                        let problem = Problem::at(mentioned.place(), format!("`{name}` leaves no output to gather"));
                        problems.push(problem.help("gather the stage that uses it"));
                    }
                    links.gathers.push((index, mentioned.at));
                }
                Mention::Stage { name, attribute, .. } => {
                    let Some((index, other)) = problems.take(self.mentioned(stage, name, mentioned)).flatten() else {
                        continue;
                    };
                    problems.take(check_part(stage, other, attribute, mentioned));
                    links.direct.push((index, mentioned.at));
                }
                _ => {}
            }
        }
        links
    }

    /// `None` if it is not there, and `stage` allows for that.
    fn mentioned(&self, stage: &Stage, name: &str, mentioned: &Mentioned) -> Result<Option<(usize, &Stage)>, Problem> {
        // A file that others use or extend may ask after a stage that only some of them have.
        if !self.index.contains_key(name) && guards(stage, name) && mentioned.at.source.path != self.root_file {
            return Ok(None);
        }
        let index = self.find(name, || mentioned.place())?;
        match &self.stages[index] {
            Some(other) => Ok(Some((index, other))),
            None if guards(stage, name) => Ok(None),
            None => Err(Problem::at(mentioned.place(), format!("stage `{name}` is removed by its `when`"))
                .help(format!("guard this with `stages.{name} is defined`"))),
        }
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
        if stage.kind != Kind::Warmup {
            return Vec::new();
        }
        let linked = links.direct.iter().map(|(index, _)| *index);
        let served: Vec<_> = linked.filter(|index| self.kind(*index).is_some_and(Kind::serves)).collect();
        if served.is_empty() && !stage.broken {
            let problem = Problem::at(stage.at, format!("warmup `{}` has no service", stage.name));
            problems.push(problem.help("mention one, as in {{ stages.server.url }}, or name it in `needs`"));
        }
        served
    }
}

/// Whether it asks if `stages.NAME is defined`.
fn guards(stage: &Stage, name: &str) -> bool {
    stage
        .mentions
        .iter()
        .any(|one| matches!(one.what, Mention::Stage { name: other, guard: true, .. } if other == name))
}

/// Some parts of a stage are there only while it runs, and some only afterwards.
fn check_part(reader: &Stage, other: &Stage, part: Option<&str>, mentioned: &Mentioned) -> Result<(), Problem> {
    let name = other.name;
    let is_running = other.kind.serves() || reader.during.is_some_and(|(accompanied, _)| accompanied == name);
    match part {
        Some(part @ ("data" | "record")) if is_running => {
            Err(Problem::at(mentioned.place(), format!("`{name}` is part of this trial, so it has no `{part}` yet"))
                .help("read it in a later stage, from the record of the trial's main stage"))
        }
        Some(part @ ("url" | "port" | "gpus" | "log")) if !is_running => {
            Err(Problem::at(mentioned.place(), format!("`{name}` has ended by then, so it has no `{part}`"))
                .help(format!("make `{name}` kind = \"service\"")))
        }
        _ => Ok(()),
    }
}
