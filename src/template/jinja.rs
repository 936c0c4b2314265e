//! One template: compiled, and rendered as a value or as a script.

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value, machinery};

use super::code::Code;
use super::language::{FOR_SHELL, FOR_TEXT, check_printable, defined};
use super::value::{as_text, is_list};
use super::{Mentioned, depth, mentions, shell};
use crate::pipeline::source::At;
use crate::pipeline::{Problem, Problems, lookalike};

pub struct Template(Code);

impl Template {
    /// Adds what it mentions to `mentions`. `None` if it has a mistake.
    pub(super) fn compile(
        source: &'static str,
        at: At,
        mentions: &mut Vec<Mentioned>,
        problems: &mut Problems,
    ) -> Option<Template> {
        let code = problems.take(parse(source, at))?;
        mentions::scan(&code, at, mentions, problems).then(|| Template(code.with_own_rules()))
    }

    /// It is exactly one `{{ }}`, so its value keeps its type.
    pub fn is_one_value(&self) -> bool {
        self.0.is_one_value
    }

    /// The strings and the plain text that are written in it.
    pub fn literals(&self) -> impl Iterator<Item = Arc<str>> {
        self.0.literals()
    }

    /// Anything, even a stage or `points`.
    pub fn value(&self, scope: Value, at: At) -> Result<Value, Problem> {
        self.evaluate(&FOR_TEXT, scope, at)
    }

    /// What can be written as text or JSON.
    pub fn data(&self, scope: Value, at: At) -> Result<Value, Problem> {
        self.printable(self.value(scope, at)?, at)
    }

    fn printable(&self, value: Value, at: At) -> Result<Value, Problem> {
        check_printable(&value).map(|()| value).map_err(|error| problem(&error, self.0.source, at))
    }

    /// A script in which the shell interprets none of the values. One `{{ }}` that is a list or `none` stays that.
    pub fn script(&self, scope: Value, at: At) -> Result<Value, Problem> {
        let value = self.printable(self.evaluate(&FOR_SHELL, scope, at)?, at)?;
        if value.is_none() || is_list(&value) {
            return Ok(value);
        }
        let marked = if self.is_one_value() { shell::mark(&value) } else { Ok(as_text(&value)) };
        let marked = marked.map_err(|error| problem(&error, self.0.source, at))?;
        shell::quote(&marked).map(Value::from).map_err(|place| {
            Problem::at(at, format!("a value that is not a number cannot be kept as text {place}"))
                .help("pass it through `env` and write \"$NAME\", or add `| raw` to let the shell interpret it")
        })
    }

    fn evaluate(&self, environment: &'static Environment, scope: Value, at: At) -> Result<Value, Problem> {
        let (instructions, blocks, mut text) = (self.0.to_instructions(), BTreeMap::new(), String::new());
        let mut output = machinery::make_string_output(&mut text);
        let one_value = machinery::eval(environment, &instructions, scope, &blocks, &mut output, AutoEscape::None)
            .and_then(|(left, mut state)| {
                left.filter(|_| self.is_one_value()).map(|value| defined(&mut state, value)).transpose()
            })
            .map_err(|error| problem(&error, self.0.source, at))?;
        drop(output);
        Ok(one_value.unwrap_or_else(|| text.into()))
    }
}

fn parse(source: &'static str, at: At) -> Result<Code, Problem> {
    if source.contains('\0') {
        return Err(Problem::at(at, shell::HOLDS_NUL));
    }
    depth::check(source, at)?;
    Code::compile(source).map_err(|error| {
        let pasted = error.range().and_then(|range| lookalike::near(source, range));
        match pasted {
            Some(found) => found.problem(at.narrow(found.text)),
            None => problem(&error, source, at).help("for literal braces, write {% raw %}{{ ... }}{% endraw %}"),
        }
    })
}

fn problem(error: &Error, text: &str, at: At) -> Problem {
    let culprit = error.range().and_then(|range| text.get(range)).filter(|culprit| !culprit.trim().is_empty());
    let at = culprit.map_or(at, |culprit| at.narrow(culprit));
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => Problem::at(at, "this template is over the limit of work for one template")
            .help("do long loops in the stage's command"),
        (ErrorKind::UndefinedError, detail) => Problem::at(at, detail.unwrap_or("this value is undefined"))
            .help("check its spelling, or test it with `is defined`"),
        (ErrorKind::InvalidOperation, Some(detail)) => Problem::at(at, detail),
        (kind, Some(detail)) => Problem::at(at, format!("{kind}: {detail}")),
        (kind, None) => Problem::at(at, kind.to_string()),
    }
}
