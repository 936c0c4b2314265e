//! Finding out what a key needs to know by running something: probes, image ids and `valid_while`. Each runs once a run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use rustc_hash::FxHashMap;
use tokio::sync::{OnceCell, Semaphore};

use super::Context;
use super::key::{Findings, Keyed};
use super::launch::{Launcher, Site};
use crate::graph::Unit;
use crate::process::container;
use crate::render::{self, Command, Container, Live, Made, Mode, Rendered, Spec, Upstream};

const PROBE_LIMIT: Duration = Duration::from_secs(300);
const PULL_LIMIT: Duration = Duration::from_secs(4 * 3600);

#[derive(PartialEq, Eq, Hash)]
enum Question {
    Probe { command: Command, env: BTreeMap<String, String>, taken: [Vec<String>; 2], container: Option<Container> },
    Image(String),
}

/// `None` where a plan cannot know.
type Answer = Result<Option<String>, String>;

pub struct Prober {
    context: &'static Context,
    answers: RefCell<FxHashMap<Question, Rc<OnceCell<Answer>>>>,
    running: Semaphore,
}

impl Prober {
    pub fn new(context: &'static Context) -> Self {
        Self { context, answers: RefCell::default(), running: Semaphore::new(8) }
    }

    async fn once(
        &self,
        question: Question,
        work: impl FnOnce() -> anyhow::Result<Option<String>> + Send + 'static,
    ) -> Answer {
        let cell = self.answers.borrow_mut().entry(question).or_default().clone();
        let answer = cell.get_or_init(async || {
            let _slot = self.running.acquire().await;
            super::dispatch::on_thread(work).await.map_err(|error| format!("{error:#}"))
        });
        answer.await.clone()
    }

    /// `None` in a plan, if a probe needs what is still to come.
    pub async fn findings(&self, unit: &'static Unit, upstream: &Arc<Upstream>) -> Result<Option<Findings>, String> {
        let context = self.context;
        let has = |field| unit.trial.members.iter().any(|stage| stage.field(field).is_some());
        if !has("probes") && !has("container") {
            return Ok(Some(Findings::default()));
        }
        let rendered = Arc::new(
            render::render(context.graph, unit, upstream, None, Mode::Probe).map_err(|problems| problems.cause())?,
        );
        let mut findings = Findings::default();
        for (member, spec) in rendered.specs.iter().enumerate() {
            let is_needed = |field: &&&str| {
                ["probes", "container"].contains(field) || (**field == "env" && !spec.probes.is_empty())
            };
            if let Some(field) = spec.unknown.iter().find(is_needed) {
                let name = unit.trial.members[member].name;
                let is_planned = upstream.values().any(|dep| matches!(dep, render::Dep::Planned { .. }));
                return if is_planned {
                    Ok(None)
                } else {
                    Err(format!(
                        "the `{field}` of {name} is needed before it runs, so it cannot read `out`, `port`, `gpus`, `probed` or a service"
                    ))
                };
            }
            let mut image_id = None;
            if let Some(container) = spec.container.as_ref().filter(|_| !spec.is_external()) {
                let image = container.image.clone();
                image_id = self.once(Question::Image(image.clone()), move || resolve_image(context, &image)).await?;
                if image_id.is_none() {
                    return Ok(None);
                }
            }
            let mut outputs = Vec::new();
            for probe in &spec.probes {
                outputs.push(match probe {
                    Some(command) => self.probe(command, member, &rendered, upstream, image_id.clone()).await?,
                    None => None,
                });
            }
            findings.probed.push(outputs);
            findings.commands.push(spec.probes.clone());
            findings.image_ids.push(image_id);
        }
        Ok(Some(findings))
    }

    async fn probe(
        &self,
        command: &Command,
        member: usize,
        rendered: &Arc<Rendered>,
        upstream: &Arc<Upstream>,
        image_id: Option<String>,
    ) -> Answer {
        let spec = &rendered.specs[member];
        let taken = [spec.pass_env.clone(), spec.secrets.clone()];
        let question = Question::Probe {
            command: command.clone(),
            env: spec.env.clone(),
            taken,
            container: spec.container.clone(),
        };
        let (context, command, rendered, upstream) =
            (self.context, command.clone(), rendered.clone(), upstream.clone());
        self.once(question, move || {
            let launcher = Launcher::new(context, &upstream, &rendered.reads, &rendered.specs);
            let site = Site { image_id: image_id.as_deref(), ..Site::default() };
            let output = launcher.ask(&command, &rendered.specs[member], site, PROBE_LIMIT);
            output.map(Some).map_err(|error| anyhow::anyhow!("probe `{}` {error:#}", command.text()))
        })
        .await
    }
}

fn resolve_image(context: &Context, image: &str) -> anyhow::Result<Option<String>> {
    if context.on_slurm() {
        return crate::slurm::pyxis::image_id(context, image).map(Some);
    }
    let local = container::local_image_id(image)?;
    let may_have_moved = context.options.scheduled && !image.contains("sha256:");
    if context.planning() || (local.is_some() && !may_have_moved) {
        return Ok(local);
    }
    let _line = context.progress.begin(image, "pulling the image");
    let spec = Spec::with_env(container::client_environment());
    let pull = Command::Argv(["docker", "pull", "--quiet", "--", image].map(str::to_owned).to_vec());
    match Launcher::new(context, &Upstream::default(), &[], &[]).ask(&pull, &spec, Site::default(), PULL_LIMIT) {
        Ok(_) => container::local_image_id(image),
        // An image built on this host has no registry.
        Err(error) if local.is_some() => {
            context.progress.say(&format!("warning: using the local {image}, since `docker pull` {error:#}"));
            Ok(local)
        }
        Err(error) => Err(error).with_context(|| format!("cannot pull {image}")),
    }
}

/// Whether the `valid_while` of each output of a cached unit succeeds.
pub fn is_still_valid(context: &Context, keyed: &Keyed, made: &Made) -> bool {
    let trial = &keyed.unit.trial;
    let live = |member| {
        let out = made.folder.join(trial.folder_of(member)).join("out").into();
        Live { out, log: String::new(), port: 0, url: String::new(), gpus: Vec::new() }
    };
    let lives: Vec<Live> = (0..trial.members.len()).map(live).collect();
    let mode = Mode::Run(lives.clone());
    let Ok(rendered) = render::render(context.graph, keyed.unit, &keyed.upstream, Some(&keyed.findings.probed), mode)
    else {
        return false;
    };
    let launcher = Launcher::new(context, &keyed.upstream, &rendered.reads, &rendered.specs);
    rendered.specs.iter().enumerate().skip(trial.lead).all(|(member, spec)| {
        let site = Site {
            folder: Some(lives[member].out.as_str().into()),
            image_id: keyed.findings.image_id(member),
            ..Site::default()
        };
        spec.valid_while.as_ref().is_none_or(|command| launcher.ask(command, spec, site, PROBE_LIMIT).is_ok())
    })
}
