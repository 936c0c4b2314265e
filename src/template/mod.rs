//! Templates: compiled once, asked what they mention, and rendered so that a value stays text.

mod jinja;
mod mentions;
mod shell;

use minijinja::Value;

pub use self::jinja::{LiteralPath, Template, as_text};
pub use self::mentions::{Mention, Mentioned};
use crate::pipeline::source::At;
use crate::pipeline::{self, Node, Problems};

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
        match node.value {
            pipeline::Value::Text(text) if !is_template(text) => Expr {
                at: node.at,
                form: Self::template(format!("{{{{ {text} }}}}").leak(), node.at, mentions, problems),
            },
            _ => Self::compile(node, mentions, problems),
        }
    }

    fn template(text: &'static str, at: At, mentions: &mut Vec<Mentioned>, problems: &mut Problems) -> Form {
        let template = problems.take(Template::compile(text, at));
        let sound = template.filter(|template| mentions::scan(template, at, mentions, problems));
        sound.map_or(Form::Constant(Value::from(())), Form::Template)
    }

    pub fn may_be_none(&self) -> bool {
        matches!(&self.form, Form::Template(template) if template.is_one_value())
    }
}

fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

pub fn from_json(json: &serde_json::Value) -> Value {
    Value::from(minijinja::value::Serde(json))
}

pub fn to_json(value: &Value) -> serde_json::Value {
    serde_json::to_value(value).unwrap_or_default()
}
