//! Templates: compiled once, asked what they mention, and rendered so that a value stays text.

mod code;
mod depth;
mod jinja;
mod language;
mod mentions;
mod shell;
mod value;

use minijinja::Value;

pub use self::jinja::Template;
pub use self::language::NOT_A_VALUE;
pub use self::mentions::{Mention, Mentioned};
pub use self::value::{as_text, from_json, is_list, items, strings, to_json};
use crate::pipeline::source::At;
use crate::pipeline::{self, Node, Problem, Problems};

/// A TOML value whose strings are templates.
pub struct Expr {
    pub at: At,
    pub form: Form,
}

pub enum Form {
    Constant(Value),
    Template(Template),
    List(Vec<Expr>),
    Table(Vec<(&'static str, Expr)>),
}

impl Expr {
    /// Adds what it mentions, in any branch, to `mentions`.
    pub fn compile(node: &Node, mentions: &mut Vec<Mentioned>, problems: &mut Problems) -> Expr {
        let form = match &node.value {
            pipeline::Value::Text(text) if is_template(text) => Self::template(text, node.at, mentions, problems),
            pipeline::Value::Text(text) => Form::Constant(Value::from(*text)),
            pipeline::Value::Scalar(scalar) => Form::Constant(from_json(scalar)),
            pipeline::Value::List(items) => {
                Form::List(items.iter().map(|item| Self::compile(item, mentions, problems)).collect())
            }
            pipeline::Value::Table(table) => Form::Table(
                table.0.iter().map(|pair| (pair.name, Self::compile(&pair.node, mentions, problems))).collect(),
            ),
        };
        Expr { at: node.at, form }
    }

    /// A `when`, which needs no braces.
    pub fn condition(node: &Node, mentions: &mut Vec<Mentioned>, problems: &mut Problems) -> Expr {
        let pipeline::Value::Text(text) = node.value else { return Self::compile(node, mentions, problems) };
        let source = if is_template(text) { text.trim() } else { format!("{{{{ {text} }}}}").leak() };
        let form = Self::template(source, node.at, mentions, problems);
        // Any text is true, even "false".
        if matches!(&form, Form::Template(template) if !template.is_one_value()) {
            problems.push(
                Problem::at(node.at, "`when` takes one expression, but this gives text")
                    .help("leave out the braces, as in when = \"params.tp > 1\""),
            );
        }
        Expr { at: node.at, form }
    }

    fn template(source: &'static str, at: At, mentions: &mut Vec<Mentioned>, problems: &mut Problems) -> Form {
        Template::compile(source, at, mentions, problems).map_or(Form::Constant(Value::from(())), Form::Template)
    }

    pub fn may_be_none(&self) -> bool {
        matches!(&self.form, Form::Template(template) if template.is_one_value())
    }
}

fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}
