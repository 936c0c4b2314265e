//! What enters a key. `docs/keys.md` says the same for users.
//!
//! | In the key | Not in the key |
//! |---|---|
//! | Each member's kind, rendered `run`, `env`, `ready`, `url`, `between`, `receipt`, GPU count and fixed port | The lead's name, descriptions, `timeout`, `retries`, `keep`, `valid_while` |
//! | `pass_env` values, probe outputs, the image's id and the container's options | `secrets`, the fixed environment, the image's tag |
//! | The content and last name of each file, and the identity of each output, that was read | Other parts of paths, mtimes, free ports, GPU ids, `shared` folders, `pipe` itself |
//! | The keys of stages that are only `needs` | Params, except through the text that they made |
//! | For a measurement: its sample number, the host, `--pack` | |

use std::sync::Arc;

use camino::Utf8PathBuf;
use pipe_cache::{Digest, Hit, Ingredients, Tree};
use serde_json::json;

use super::Context;
use crate::graph::{Place, Unit, UnitId};

use crate::domain::plain;
use crate::pipeline::source::shown;
use crate::pipeline::stage::{Kind, Stage};
use crate::process::{environment, secret};
use crate::render::{Command, Dep, Made, Probed, Read, Rendered, Spec, Upstream};

/// A unit with all that its key was made from.
#[derive(Clone)]
pub struct Keyed {
    pub id: UnitId,
    pub unit: &'static Unit,
    pub upstream: Arc<Upstream>,
    pub findings: Findings,
    /// With placeholders.
    pub rendered: Rendered,
    pub inputs: Vec<(Utf8PathBuf, Tree)>,
    /// All of its ingredients but those that say where it is measured.
    pub portable: Ingredients,
    /// Absent for a measurement on nodes that are not known yet, whose key can therefore never hit.
    pub site: Option<Vec<(&'static str, String)>>,
    pub key: Digest,
}

/// What was found out by running something, for each member.
#[derive(Clone, Default)]
pub struct Findings {
    pub probed: Probed,
    pub commands: Vec<Vec<Option<Command>>>,
    pub image_ids: Vec<Option<String>>,
}

impl Findings {
    pub fn probes(&self, member: usize) -> impl Iterator<Item = (&Command, &str)> {
        let pairs = self.commands.get(member).into_iter().flatten().zip(self.probed.get(member).into_iter().flatten());
        pairs.filter_map(|(command, output)| command.as_ref().zip(output.as_deref()))
    }

    pub fn image_id(&self, member: usize) -> Option<&str> {
        self.image_ids.get(member)?.as_deref()
    }
}

impl Keyed {
    /// `None` in a plan, if it depends on an output still to come.
    pub fn new(context: &Context, id: UnitId, parts: Parts) -> Option<Keyed> {
        let Parts { upstream, findings, rendered, inputs } = parts;
        let unit = &context.graph.units[id];
        let mut list = Ingredients::default();
        for (member, (stage, spec)) in unit.trial.members.iter().zip(&rendered.specs).enumerate() {
            // A member's name is the name of its folder in the record.
            let prefix = if member == unit.trial.lead { String::new() } else { format!("{}.", stage.name) };
            add_fields(&mut list, &prefix, stage, spec);
            if let Some(image_id) = findings.image_id(member) {
                list.fact(format!("{prefix}image"), image_id.into());
            }
            for (command, output) in findings.probes(member) {
                list.probe(format!("probe `{}`", short_name(command)), storable("", output.into()));
            }
            for (name, _) in &stage.needs {
                let needed = unit.upstream.iter().find(|(known, _)| known == name).map(|(_, place)| *place);
                let is_read = |place: &Place| {
                    stage.mentions_data_of(name)
                        || rendered
                            .reads
                            .iter()
                            .any(|read| *read == Read::Out(*place) || *read == Read::Record(place.unit))
                };
                if let Some(place) = needed.filter(|place| !is_read(place)) {
                    list.content(format!("stage {name}"), key_of(&upstream[&place.unit])?.hex());
                }
            }
        }
        let mut trees = inputs.iter();
        for read in &rendered.reads {
            match read {
                Read::File(path) => list.content(
                    format!("file {}", shown(path)),
                    trees.next().expect("one for each file").1.digest().hex(),
                ),
                Read::Out(place) => {
                    let owner = &context.graph.units[place.unit];
                    let name = context.graph.stage_at(*place).name;
                    let label = if unit.gathered.is_empty() {
                        format!("output of {name}")
                    } else {
                        format!("output of {name}{}", owner.suffix)
                    };
                    list.content(label, identity(&upstream[&place.unit], *place)?.hex());
                }
                Read::Record(dep) => {
                    let Dep::Made(made) = &upstream[dep] else { return None };
                    list.content(
                        format!("record of {}", context.graph.units[*dep].lead().name),
                        made.hit.attempt.to_string(),
                    );
                }
                Read::Shared(_) | Read::Executable => {}
            }
        }
        let mut site = Some(Vec::new());
        if unit.measures() {
            list.fact("sample".into(), unit.sample.unwrap_or(1).to_string());
            site = context.measuring_site(unit, &rendered.specs);
        }
        let mut keyed = Keyed { id, unit, key: list.key(), portable: list, site, upstream, findings, rendered, inputs };
        if unit.measures() {
            keyed.key = keyed.explained().key();
        }
        Some(keyed)
    }

    /// The ingredients with the params that explain them, as they are stored and compared.
    pub fn explained(&self) -> Ingredients {
        let mut list = self.portable.clone();
        self.site.iter().flatten().for_each(|(label, value)| list.fact(label.to_string(), value.clone()));
        for name in self.unit.trial.params.clone().unwrap_or_else(|| self.unit.point.names().collect()) {
            list.note(format!("params.{name}"), plain(self.unit.point.value(name)));
        }
        list
    }

    pub fn input_paths(&self) -> Digest {
        Digest::of_parts(self.inputs.iter().map(|(path, _)| path.as_str()))
    }

    pub fn lead(&self) -> &Spec {
        &self.rendered.specs[self.unit.trial.lead]
    }

    /// The specs of the lead and its companions: one for each output.
    pub fn output_specs(&self) -> &[Spec] {
        &self.rendered.specs[self.unit.trial.lead..]
    }

    pub fn made(&self, context: &Context, hit: Hit, failed: Vec<usize>) -> Arc<Made> {
        let identities = hit.outputs.iter().zip(self.planned_identities()).map(|(output, by_inputs)| match by_inputs {
            Some(identity) => identity,
            // The link's text stays the same when what it leads to changes; the key does not.
            None if output.links_outside => Digest::of_parts([output.digest.0, self.key.0]),
            None => output.digest,
        });
        Arc::new(Made {
            failed,
            key: self.key,
            identities: identities.collect(),
            folder: context.store.attempt(hit.attempt),
            hit,
        })
    }

    /// The identities that are known before it runs.
    pub fn planned_identities(&self) -> impl Iterator<Item = Option<Digest>> {
        let identity = |output: usize| Digest::of_parts([&self.key.0[..], &(output as u64).to_le_bytes()]);
        self.output_specs()
            .iter()
            .enumerate()
            .map(move |(output, spec)| spec.fingerprints_inputs.then(|| identity(output)))
    }
}

pub struct Parts {
    pub upstream: Arc<Upstream>,
    pub findings: Findings,
    pub rendered: Rendered,
    pub inputs: Vec<(Utf8PathBuf, Tree)>,
}

fn key_of(dep: &Dep) -> Option<Digest> {
    match dep {
        Dep::Made(made) => Some(made.key),
        Dep::Planned { key, .. } => *key,
        Dep::Failed => None,
    }
}

fn identity(dep: &Dep, place: Place) -> Option<Digest> {
    match dep {
        Dep::Made(made) => Some(made.identities[place.output]),
        Dep::Planned { identities, .. } => *identities.get(place.output)?,
        Dep::Failed => None,
    }
}

/// A field that is not set adds nothing, so a field that a later `pipe` gains leaves old keys as they are.
fn add_fields(list: &mut Ingredients, prefix: &str, stage: &Stage, spec: &Spec) {
    let mut field = |name: &str, value: Option<String>| {
        value.map(|value| list.rendered([prefix, name].concat(), storable(name, value)))
    };
    field("kind", (stage.kind != Kind::Task).then(|| stage.kind.name().into()));
    match &spec.run {
        Some(Command::Script(script)) => field("run", Some(script.clone())),
        argv => field("argv", argv.as_ref().map(|argv| json!(argv).to_string())),
    };
    field("gpus", (spec.gpus > 0).then(|| spec.gpus.to_string()));
    field("port", spec.port.map(|port| port.to_string()));
    field("url", spec.url.clone());
    field("ready", spec.ready.as_ref().filter(|ready| ready.has_condition()).map(|ready| json!(ready).to_string()));
    field("between", spec.between.as_ref().map(|command| json!(command).to_string()));
    field("container", spec.container.as_ref().map(|container| json!([container.mounts, container.args]).to_string()));
    field("container.user", spec.container.as_ref().filter(|container| container.as_root).map(|_| "root".into()));
    for (name, value) in &spec.env {
        field(&format!("env.{name}"), Some(value.clone()));
    }
    for (name, fact) in spec.receipt.iter().collect::<std::collections::BTreeMap<_, _>>() {
        field(&format!("receipt.{name}"), Some(fact.to_string()));
    }
    for (name, value) in environment::passed(spec) {
        list.fact(format!("{prefix}${name}"), storable(&name, value));
    }
}

/// Ingredients are stored, so a credential in one is masked, and a digest stands for it.
fn storable(name: &str, value: String) -> String {
    let redacted = secret::redacted(name, &value, &[]);
    if redacted == value { value } else { format!("{redacted} {}", Digest::of(&value).short()) }
}

/// Without folders, which differ between runs that should be compared.
fn short_name(command: &Command) -> String {
    let text = secret::redacted("", &command.text(), &[]).into_owned();
    let words = text.split_whitespace().map(|word| word.trim_matches('\'').rsplit('/').next().unwrap_or(word));
    words.collect::<Vec<_>>().join(" ").chars().take(60).collect()
}
