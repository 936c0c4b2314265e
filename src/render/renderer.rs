//! Evaluating the inputs and fields of a unit's members, in order.

use std::sync::Arc;

use minijinja::Value;

use super::scope::{self, Scope, Traced};
use super::{Mode, Probed, Rendered, Spec, Upstream};
use crate::graph::{Graph, Unit};
use crate::pipeline::stage::{Input, Stage};
use crate::pipeline::sweep::Point;
use crate::pipeline::types::Type;
use crate::pipeline::{Problem, Problems};
use crate::template::{Expr, Form, NOT_A_VALUE, is_list, items, to_json};

const MAX_RENDERED_BYTES: usize = 1 << 20;

pub fn render(
    graph: &'static Graph,
    unit: &'static Unit,
    upstream: &Arc<Upstream>,
    probed: Option<&Probed>,
    mode: Mode,
) -> Result<Rendered, Problems> {
    let mut renderer = Renderer::new(graph, unit, upstream, mode);
    let mut specs = Vec::with_capacity(unit.trial.members.len());
    for (member, stage) in unit.trial.members.iter().enumerate() {
        renderer.scope.enter(member, probed.and_then(|probed| probed.get(member)).cloned());
        specs.push(renderer.stage(stage));
    }
    let Renderer { scope, problems, incomplete, .. } = renderer;
    problems.or(Rendered { specs, reads: scope.take_reads(), seen: scope.take_seen(), incomplete })
}

/// A `when` or a `uses`.
pub fn decide(expr: &Expr, point: &Arc<Point>) -> Result<Value, Problem> {
    match &expr.form {
        Form::Constant(value) => Ok(value.clone()),
        Form::Template(template) => {
            template.value(minijinja::context! { params => scope::plain_params(point) }, expr.at)
        }
        _ => Err(Problem::at(expr.at, "expected a string")),
    }
}

/// What an expression is rendered as.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Value,
    /// A value whose strings may reach `file()` later.
    Input,
    /// A string is a script; a list is an argv.
    Command,
    Commands,
    Ready,
}

impl Use {
    fn of_field(name: &str) -> Use {
        match name {
            "run" | "valid_while" | "between" => Use::Command,
            "probes" => Use::Commands,
            "ready" => Use::Ready,
            _ => Use::Value,
        }
    }

    /// That of an item of a list, or of a table under `key`.
    fn of_part(self, key: Option<&str>) -> Use {
        match (self, key) {
            (Use::Commands, None) | (Use::Ready, Some("run")) => Use::Command,
            (Use::Input, _) => Use::Input,
            _ => Use::Value,
        }
    }
}

struct Renderer {
    scope: Arc<Scope>,
    root: Value,
    problems: Problems,
    incomplete: bool,
    is_for_key: bool,
    /// The strings of the input that is being evaluated.
    traced: Vec<Traced>,
}

impl Renderer {
    fn new(graph: &'static Graph, unit: &'static Unit, upstream: &Arc<Upstream>, mode: Mode) -> Self {
        let is_for_key = matches!(mode, Mode::Key);
        let scope = Scope::new(graph, unit, upstream.clone(), mode);
        Self {
            root: scope.root(),
            scope,
            problems: Problems::default(),
            incomplete: false,
            is_for_key,
            traced: Vec::new(),
        }
    }

    fn stage(&mut self, stage: &'static Stage) -> Spec {
        let mut spec = Spec::default();
        let is_resource = |name: &str| name == "gpus" || name == "port";
        self.inputs(stage);
        for (name, expr) in stage.fields.iter().filter(|(name, _)| is_resource(name)) {
            self.field(&mut spec, name, expr);
        }
        // Inputs may decide the resources, and may also read them.
        if self.scope.set_resources(&spec) {
            self.inputs(stage);
        }
        for (name, expr) in stage.fields.iter().filter(|(name, _)| !is_resource(name)) {
            self.field(&mut spec, name, expr);
        }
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

    fn inputs(&mut self, stage: &'static Stage) {
        for input in &stage.inputs {
            let value = self.input(stage, input);
            let strings = std::mem::take(&mut self.traced);
            self.scope.set_input(input.name, value.map(|value| scope::Input { value, strings }));
        }
    }

    /// What was given, or the default if that is `none`.
    fn input(&mut self, stage: &Stage, input: &'static Input) -> Option<Value> {
        let (mut value, mut at) = (Value::from(()), stage.at);
        for expr in input.given.iter().chain(&input.default) {
            if value.is_none() {
                (value, at) = (self.known(expr, Use::Input)?, expr.at);
            }
        }
        let found = Type::of(&to_json(&value));
        if !input.wanted.accepts(found) {
            let problem = Problem::at(at, format!("input `{}` is {}, but this is {found}", input.name, input.wanted));
            self.problems.push(problem.help(format!("write it like {}", input.wanted.example())));
            return None;
        }
        Some(value)
    }

    fn field(&mut self, spec: &mut Spec, name: &'static str, expr: &'static Expr) {
        // A probe gets every variable that can be known when it runs.
        if let ("env", Form::Table(variables)) = (name, &expr.form) {
            for (variable, expr) in variables {
                if let Some(value) = self.known(expr, Use::Value) {
                    self.problems.take(spec.set_variable(variable, &to_json(&value), expr.at));
                }
            }
        } else if let Some(value) = self.known(expr, Use::of_field(name)) {
            self.problems.take(spec.set(name, to_json(&value), expr.at));
        } else {
            spec.unknown.push(name);
        }
    }

    /// `None` if it has a mistake, or reads what is not known yet.
    fn known(&mut self, expr: &'static Expr, used: Use) -> Option<Value> {
        let value = self.evaluate(expr, used);
        if self.scope.take_pending() {
            self.incomplete = true;
            return None;
        }
        self.problems.take(value)
    }

    fn evaluate(&mut self, expr: &'static Expr, used: Use) -> Result<Value, Problem> {
        self.scope.begin(expr);
        let value = match &expr.form {
            Form::Constant(value) => value.clone(),
            Form::Template(template) if matches!(used, Use::Command | Use::Commands) => {
                template.script(self.root.clone(), expr.at)?
            }
            Form::Template(template) if used == Use::Input => template.value(self.root.clone(), expr.at)?,
            Form::Template(template) => template.data(self.root.clone(), expr.at)?,
            Form::List(list) => return self.list(list, used),
            Form::Table(pairs) => return self.table(pairs, used),
        };
        if self.scope.misread() {
            return Err(Problem::at(expr.at, NOT_A_VALUE));
        }
        Ok(self.trace(value, used))
    }

    fn list(&mut self, list: &'static [Expr], used: Use) -> Result<Value, Problem> {
        let mut values = Vec::new();
        for item in list {
            let value = self.evaluate(item, used.of_part(None))?;
            // Each of several commands keeps its place, and its own words.
            let is_spliced = item.may_be_none() && used != Use::Commands;
            if is_spliced && (value.is_none() || is_list(&value)) {
                values.extend(items(&value));
            } else {
                values.push(value);
            }
        }
        Ok(values.into())
    }

    fn table(&mut self, pairs: &'static [(&'static str, Expr)], used: Use) -> Result<Value, Problem> {
        let mut values = Vec::new();
        for (key, expr) in pairs {
            self.scope.begin(expr);
            values.push((self.trace(Value::from(*key), used), self.evaluate(expr, used.of_part(Some(key)))?));
        }
        Ok(Value::from_pairs(values))
    }

    /// For an input, notes where its strings come from. A string is given an address that it will keep.
    fn trace(&mut self, value: Value, used: Use) -> Value {
        if used != Use::Input {
            return value;
        }
        let value = value.to_str().map_or(value, Value::from);
        self.traced.extend(self.scope.trace(&value));
        value
    }
}
