//! Rendering a unit's templates.
//!
//! For its key, a unit is rendered with placeholders for paths and run-time values, and each path that it reads is
//! noted. To run, it is rendered again with the real ones. Both go through the same code.

mod check;
mod files;
mod scope;
mod spec;

use std::sync::Arc;

use camino::Utf8PathBuf;
use minijinja::Value;
use pipe_cache::{Digest, Hit, Item};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::check::{Checked, check};
use self::scope::Scope;
pub use self::spec::{BASH, Command, Container, Ready, Spec};
use crate::graph::{Graph, Place, Unit, UnitId};
use crate::pipeline::source::At;
use crate::pipeline::stage::Stage;
use crate::pipeline::sweep::Point;
use crate::pipeline::types::Type;
use crate::pipeline::{Problem, Problems};
use crate::template::{Expr, Form, to_json};

const MAX_RENDERED_BYTES: usize = 1 << 20;

/// A finished unit, as later ones see it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Made {
    pub key: Digest,
    pub hit: Hit,
    pub folder: Utf8PathBuf,
    /// What later keys hold for each output.
    pub identities: Vec<Digest>,
    /// The outputs of companions that failed.
    pub failed: Vec<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Dep {
    Made(Arc<Made>),
    Failed,
    /// In a plan: it would run. Its key may be known, and so may the identities of outputs fingerprinted by it.
    Planned {
        key: Option<Digest>,
        identities: Vec<Option<Digest>>,
    },
}

/// A dep that is absent has not been looked at yet.
pub type Upstream = FxHashMap<UnitId, Dep>;

/// A path that a template asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    File(Utf8PathBuf),
    Out(Place),
    Record(UnitId),
    Shared(Utf8PathBuf),
    Executable,
}

/// What a member has only while it runs.
#[derive(Clone)]
pub struct Live {
    pub out: String,
    pub log: String,
    pub port: u32,
    pub url: String,
    pub gpus: Vec<String>,
}

/// Each member's probes' outputs.
pub type Probed = Vec<Vec<Option<String>>>;

pub enum Mode {
    Key,
    /// Real paths, before anything runs: for probes.
    Probe,
    Run(Vec<Live>),
}

#[derive(Clone)]
pub struct Rendered {
    /// One for each member.
    pub specs: Vec<Spec>,
    /// In the order of their placeholders.
    pub reads: Vec<Read>,
    /// Plain files as they were when it was rendered.
    pub seen: FxHashMap<Utf8PathBuf, Item>,
    /// Some field was left out, since it reads what is not known yet.
    pub incomplete: bool,
}

pub fn render(
    graph: &'static Graph,
    unit: &'static Unit,
    upstream: &Arc<Upstream>,
    probed: Option<&Probed>,
    mode: Mode,
) -> Result<Rendered, Problems> {
    let is_for_key = matches!(mode, Mode::Key);
    let scope = Scope::new(graph, unit, upstream.clone(), mode);
    let mut renderer =
        Renderer { root: scope.root(), scope, problems: Problems::default(), incomplete: false, is_for_key };
    let mut specs = Vec::with_capacity(unit.trial.members.len());
    for (member, stage) in unit.trial.members.iter().enumerate() {
        renderer.scope.enter(member, probed.and_then(|probed| probed.get(member)).cloned());
        specs.push(renderer.stage(stage));
    }
    renderer.problems.or(Rendered {
        specs,
        reads: renderer.scope.take_reads(),
        seen: renderer.scope.take_seen(),
        incomplete: renderer.incomplete,
    })
}

/// A `when` or a `uses`.
pub fn decide(expr: &Expr, point: &Arc<Point>) -> Result<Value, Problem> {
    match &expr.form {
        Form::Constant(value) => Ok(value.clone()),
        Form::Template(template) => template.value(minijinja::context! { params => scope::params(point) }, expr.at),
        _ => Err(Problem::at(expr.at, "expected a string")),
    }
}

struct Renderer {
    scope: Arc<Scope>,
    root: Value,
    problems: Problems,
    incomplete: bool,
    is_for_key: bool,
}

impl Renderer {
    fn stage(&mut self, stage: &Stage) -> Spec {
        let mut spec = Spec::default();
        let is_resource = |name: &str| name == "gpus" || name == "port";
        self.inputs(stage);
        stage
            .fields
            .iter()
            .filter(|(name, _)| is_resource(name))
            .for_each(|(name, expr)| self.field(&mut spec, name, expr));
        if self.scope.set_resources(&spec) {
            self.inputs(stage);
        }
        stage
            .fields
            .iter()
            .filter(|(name, _)| !is_resource(name))
            .for_each(|(name, expr)| self.field(&mut spec, name, expr));
        self.scope.set_url(&spec);
        // Real paths are longer than their placeholders, and must not fail what has passed the check.
        if self.is_for_key && spec.rendered_bytes() > MAX_RENDERED_BYTES {
            let problem =
                Problem::at(stage.at, format!("stage `{}` is over the limit of 1 MiB of rendered text", stage.name));
            self.problems.push(problem.help("keep data in a file, and mention that with file()"));
        } else if !self.incomplete && self.problems.is_empty() {
            self.problems.take(spec.check_whole(stage));
        }
        spec
    }

    fn inputs(&mut self, stage: &Stage) {
        for input in &stage.inputs {
            let mut value = Some((Value::from(()), stage.at));
            for expr in input.given.iter().chain(&input.default) {
                if value.as_ref().is_some_and(|(value, _)| value.is_none()) {
                    value = self.known(expr, None).map(|value| (value, expr.at));
                }
            }
            let found = value.as_ref().map(|(value, at)| (Type::of(&to_json(value)), *at));
            if let Some((found, at)) = found.filter(|(found, _)| !input.wanted.accepts(*found)) {
                let problem =
                    Problem::at(at, format!("input `{}` is {}, but this is {found}", input.name, input.wanted));
                self.problems.push(problem.help(format!("write it like {}", input.wanted.example())));
                value = None;
            }
            self.scope.set_input(input.name, value);
        }
    }

    fn field(&mut self, spec: &mut Spec, name: &'static str, expr: &Expr) {
        // A probe gets every variable that can be known when it runs.
        if let ("env", Form::Table(variables)) = (name, &expr.form) {
            for (variable, expr) in variables {
                let set = self.known(expr, None).map(|value| spec.set_variable(variable, &to_json(&value), expr.at));
                set.map(|set| self.problems.take(set));
            }
            return;
        }
        match self.known(expr, Some(name)) {
            Some(value) => drop(self.problems.take(spec.set(name, to_json(&value), expr.at))),
            None => spec.unknown.push(name),
        }
    }

    /// `None` if it has a mistake, or reads what is not known yet.
    fn known(&mut self, expr: &Expr, field: Option<&str>) -> Option<Value> {
        let value = self.evaluate(expr, field);
        if self.scope.take_pending() {
            self.incomplete = true;
            return None;
        }
        self.problems.take(value)
    }

    fn evaluate(&self, expr: &Expr, field: Option<&str>) -> Result<Value, Problem> {
        let is_command = matches!(field, Some("run" | "valid_while" | "between"));
        match &expr.form {
            Form::Constant(value) => Ok(value.clone()),
            Form::Template(template) => {
                self.scope.set_template(expr.at, template.source());
                if is_command {
                    template.script(self.root.clone(), expr.at)
                } else {
                    template.value(self.root.clone(), expr.at)
                }
            }
            Form::List(items) if field == Some("probes") => {
                items.iter().map(|probe| self.evaluate(probe, Some("run"))).collect()
            }
            Form::List(items) => {
                let mut values = Vec::new();
                for item in items {
                    let value = self.evaluate(item, None)?;
                    match value.kind() {
                        _ if !item.may_be_none() => values.push(value),
                        minijinja::value::ValueKind::None => {}
                        minijinja::value::ValueKind::Seq | minijinja::value::ValueKind::Iterable => {
                            values.extend(spliced(&value, item.at)?)
                        }
                        _ => values.push(value),
                    }
                }
                Ok(values.into())
            }
            Form::Table(pairs) => {
                let inner = |name: &'static str| (field == Some("ready")).then_some(name);
                let pairs = pairs.iter().map(|(name, expr)| Ok((*name, self.evaluate(expr, inner(name))?)));
                Ok(Value::from_pairs(pairs.collect::<Result<Vec<_>, Problem>>()?))
            }
        }
    }
}

fn spliced(list: &Value, at: At) -> Result<impl Iterator<Item = Value>, Problem> {
    list.try_iter().map_err(|error| Problem::at(at, error.to_string()))
}
