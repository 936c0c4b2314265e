//! The template language: minijinja without comments, with bounded work, and with values marked for the shell.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, Span, ast};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};

use super::{shell, to_json};
use crate::pipeline::Problem;
use crate::pipeline::source::At;

/// Enough to loop over the most instances that a run may have.
const FUEL: u64 = 5_000_000;

static FOR_TEXT: LazyLock<Environment> = LazyLock::new(|| environment(as_text));
static FOR_SHELL: LazyLock<Environment> = LazyLock::new(|| environment(shell::mark));

fn environment(format: fn(&Value) -> String) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_debug(true);
    environment.set_formatter(move |out, state, value| {
        let text = format(value);
        state.consume_fuel(text.len() as u64 / 4)?;
        Ok(out.write_str(&text)?)
    });
    environment.add_filter("raw", |value: Value| defined(value).map(|value| Value::from_object(Raw(as_text(&value)))));
    // The built-in one escapes for HTML.
    environment.add_filter("tojson", |value: Value| defined(value).map(|value| to_json(&value).to_string()));
    environment
        .add_function("fail", |message: String| Err::<Value, _>(Error::new(ErrorKind::InvalidOperation, message)));
    crate::domain::add_template_functions(&mut environment);
    environment
}

fn defined(value: Value) -> Result<Value, Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

pub fn global_names() -> impl Iterator<Item = &'static str> {
    FOR_TEXT.globals().map(|(name, _)| name)
}

/// Text that the user has asked the shell to interpret.
#[derive(Debug)]
pub struct Raw(pub String);

impl Object for Raw {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// A path written in the call of `file` itself, which starts from the template's own file whatever any param holds.
#[derive(Debug)]
pub struct LiteralPath(pub String);

impl Object for LiteralPath {}

/// A list is its items with spaces between, a table is JSON, and `none` is nothing.
pub fn as_text(value: &Value) -> String {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined => String::new(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter().into_iter().flatten().map(|item| as_text(&item)).collect::<Vec<_>>().join(" ")
        }
        ValueKind::Map => to_json(value).to_string(),
        _ => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
    }
}

pub struct Template {
    source: &'static str,
    /// Copied out of minijinja's own list, which reserves 12 KiB however short the template is.
    code: Box<[(Instruction<'static>, Option<Span>)]>,
    one_value: bool,
}

impl Template {
    pub(super) fn compile(text: &'static str, at: At) -> Result<Template, Problem> {
        static USUAL: LazyLock<SyntaxConfig> = LazyLock::new(|| syntax("{#", "#}"));
        // Bash's `${#a[@]}` must not open a comment. Other delimiters make a slower lexer, so they are used only then.
        static NO_COMMENTS: LazyLock<SyntaxConfig> = LazyLock::new(|| syntax("\0{", "}\0"));
        if text.contains('\0') {
            return Err(Problem::at(at, "a command cannot hold a NUL character"));
        }
        let syntax = if text.contains("{#") { &NO_COMMENTS } else { &USUAL };
        let parsed = machinery::parse(text, "", (*syntax).clone()).map_err(|error| {
            problem(&error, text, at).help("for literal braces, write {% raw %}{{ ... }}{% endraw %}")
        })?;
        let mut generator = CodeGenerator::new("", text);
        let ast::Stmt::Template(template) = &parsed else { unreachable!("a parse gives a template") };
        let one_value = if let [ast::Stmt::EmitExpr(emit)] = &template.children[..] {
            generator.compile_expr(&emit.expr);
            true
        } else {
            generator.compile_stmt(&parsed);
            false
        };
        let instructions = generator.finish().0;
        let mut code: Box<[_]> =
            (0..).map_while(|index| Some((instructions.get(index)?.clone(), instructions.get_span(index)))).collect();
        for index in 1..code.len() {
            if let (Instruction::LoadConst(path), Instruction::CallFunction("file" | "files", Some(1))) =
                (&code[index - 1].0, &code[index].0)
                && let Some(path) = path.as_str()
            {
                code[index - 1].0 = Instruction::LoadConst(Value::from_object(LiteralPath(path.into())));
            }
        }
        Ok(Template { source: text, code, one_value })
    }

    pub fn source(&self) -> &'static str {
        self.source
    }

    pub(super) fn get(&self, index: u32) -> Option<&Instruction<'static>> {
        self.code.get(index as usize).map(|(instruction, _)| instruction)
    }

    /// It is exactly one `{{ }}`, so its value keeps its type.
    pub fn is_one_value(&self) -> bool {
        self.one_value
    }

    pub fn value(&self, scope: Value, at: At) -> Result<Value, Problem> {
        self.evaluate(&FOR_TEXT, scope, at)
    }

    /// A script in which the shell interprets none of the values. One `{{ }}` that is a list or `none` stays that.
    pub fn script(&self, scope: Value, at: At) -> Result<Value, Problem> {
        let value = self.evaluate(&FOR_SHELL, scope, at)?;
        let marked = match value.kind() {
            ValueKind::None | ValueKind::Seq | ValueKind::Iterable => return Ok(value),
            _ if self.one_value => shell::mark(&value),
            _ => as_text(&value),
        };
        shell::quote(&marked).map(Value::from).map_err(|place| {
            Problem::at(at, format!("a value that is not a number cannot be kept as text {place}"))
                .help("pass it through `env` and write \"$NAME\", or add `| raw` to let the shell interpret it")
        })
    }

    fn evaluate(&self, environment: &'static Environment, scope: Value, at: At) -> Result<Value, Problem> {
        let mut instructions = Instructions::new("", self.source);
        for (instruction, span) in self.code.iter().cloned() {
            match span {
                Some(span) => instructions.add_with_span(instruction, span),
                None => instructions.add(instruction),
            };
        }
        let (mut text, blocks) = (String::new(), BTreeMap::new());
        let mut output = machinery::make_string_output(&mut text);
        let evaluated = machinery::eval(environment, &instructions, scope, &blocks, &mut output, AutoEscape::None);
        let value = evaluated.and_then(|(value, mut state)| match value {
            // Formatting tells a missing name, which is an error, from an `if` without `else`, which is none.
            Some(value) if value.is_undefined() => state.format(value).map(|_| Some(Value::from(()))),
            value => Ok(value),
        });
        drop(output);
        let value = value.map_err(|error| problem(&error, self.source(), at))?;
        Ok(value.filter(|_| self.one_value).unwrap_or_else(|| text.into()))
    }
}

fn syntax(comment_start: &'static str, comment_end: &'static str) -> SyntaxConfig {
    let mut builder = SyntaxConfig::builder();
    builder
        .comment_delimiters(comment_start, comment_end)
        .keep_trailing_newline(true)
        .build()
        .expect("distinct delimiters")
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
