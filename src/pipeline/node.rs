//! TOML values that remember where they were written.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value as Json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::lookalike;
use super::problem::{Problem, Problems};
use super::source::{At, Source};

#[derive(Clone)]
pub struct Node {
    pub at: At,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Text(&'static str),
    /// A number or a boolean.
    Scalar(Json),
    List(Vec<Node>),
    Table(Table),
}

#[derive(Clone)]
pub struct Pair {
    pub name: &'static str,
    /// Of the name.
    pub at: At,
    pub node: Node,
}

#[derive(Clone, Default)]
pub struct Table(pub Vec<Pair>);

impl Table {
    pub fn parse(source: &'static Source) -> Result<Table, Problems> {
        let (table, errors) = DeTable::parse_recoverable(&source.text);
        let mut problems = Problems::default();
        let line_ends: Vec<_> = match errors[..] {
            [] => Vec::new(),
            _ => memchr::memchr_iter(b'\n', source.text.as_bytes()).collect(),
        };
        let mut lines = FxHashSet::default();
        for error in errors {
            let span = error.span().unwrap_or_default();
            // The parser's further complaints about a line are echoes of its first.
            if lines.insert(line_ends.partition_point(|end| *end < span.start)) {
                problems.push(match lookalike::near(&source.text, span.clone()) {
                    Some(found) => found.problem(At::new(source, found.offset..found.offset + found.text.len())),
                    None => Problem::at(At::new(source, span), error.message()),
                });
            }
        }
        let table = Self::convert(source, table.into_inner(), &mut problems);
        problems.or(table)
    }

    fn convert(source: &'static Source, table: DeTable<'static>, problems: &mut Problems) -> Table {
        let pairs = table.into_iter().map(|(name, value)| Pair {
            at: At::new(source, name.span()),
            name: lasting(name.into_inner()),
            node: Node::convert(source, value, problems),
        });
        Table(pairs.collect())
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.0.iter().find(|pair| pair.name == name).map(|pair| &pair.node)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Node> {
        self.0.iter_mut().find(|pair| pair.name == name).map(|pair| &mut pair.node)
    }

    pub fn remove(&mut self, name: &str) -> Option<Node> {
        Some(self.0.remove(self.0.iter().position(|pair| pair.name == name)?).node)
    }

    /// Removes a key that must hold a table, if it is there.
    pub fn remove_table(&mut self, name: &str, problems: &mut Problems) -> Table {
        self.remove(name).and_then(|node| problems.take(node.into_table())).unwrap_or_default()
    }

    /// Lays `over` on this. Two tables under one name are joined by `join`; anything else is replaced.
    pub fn merge_by(&mut self, over: Table, join: impl Fn(&mut Table, Table)) {
        if self.0.is_empty() {
            *self = over;
            return;
        }
        let places: FxHashMap<_, _> = self.0.iter().enumerate().map(|(index, pair)| (pair.name, index)).collect();
        for pair in over.0 {
            let Some(&index) = places.get(pair.name) else {
                self.0.push(pair);
                continue;
            };
            match (&mut self.0[index].node.value, pair.node.value) {
                (Value::Table(base), Value::Table(table)) => join(base, table),
                (_, value) => self.0[index] = Pair { node: Node { value, ..pair.node }, ..pair },
            }
        }
    }

    pub fn merge(&mut self, over: Table) {
        self.merge_by(over, Table::merge);
    }

    /// Drops, and reports, each key that is not `known`.
    pub fn keep_known<'a>(
        &mut self,
        what: &str,
        known: impl Iterator<Item = &'a str> + Clone,
        problems: &mut Problems,
    ) {
        self.0.retain(|pair| {
            let is_known = known.clone().any(|name| name == pair.name);
            if !is_known {
                problems.push(Problem::unknown(Some(pair.at), what, pair.name, known.clone()));
            }
            is_known
        });
    }
}

impl Node {
    fn convert(source: &'static Source, value: Spanned<DeValue<'static>>, problems: &mut Problems) -> Node {
        let at = At::new(source, value.span());
        let mut number = |parsed: Option<Json>| {
            let finite = parsed.filter(Json::is_number).ok_or_else(|| Problem::at(at, "this number is out of range"));
            Value::Scalar(problems.take(finite).unwrap_or_default())
        };
        let value = match value.into_inner() {
            DeValue::String(text) => Value::Text(lasting(text)),
            DeValue::Datetime(_) => Value::Text(at.text()),
            DeValue::Integer(digits) => {
                number(i64::from_str_radix(digits.as_str(), digits.radix()).ok().map(Json::from))
            }
            DeValue::Float(digits) => number(digits.as_str().parse::<f64>().ok().map(Json::from)),
            DeValue::Boolean(flag) => Value::Scalar(flag.into()),
            DeValue::Array(items) => {
                Value::List(items.into_iter().map(|item| Node::convert(source, item, problems)).collect())
            }
            DeValue::Table(table) => Value::Table(Table::convert(source, table, problems)),
        };
        Node { at, value }
    }

    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Text(text) => (*text).into(),
            Value::Scalar(scalar) => scalar.clone(),
            Value::List(items) => items.iter().map(Node::to_json).collect(),
            Value::Table(table) => table.0.iter().map(|pair| (pair.name, pair.node.to_json())).collect(),
        }
    }

    pub fn expected(&self, wanted: &str) -> Problem {
        Problem::at(self.at, format!("expected {wanted}, found {}", super::types::Type::of(&self.to_json())))
    }

    pub fn text(&self) -> Result<&'static str, Problem> {
        match self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected("a string").help("put it in quotes")),
        }
    }

    pub fn as_table(&self) -> Option<&Table> {
        if let Value::Table(table) = &self.value { Some(table) } else { None }
    }

    pub fn as_table_mut(&mut self) -> Option<&mut Table> {
        if let Value::Table(table) = &mut self.value { Some(table) } else { None }
    }

    pub fn into_table(self) -> Result<Table, Problem> {
        match self.value {
            Value::Table(table) => Ok(table),
            _ => Err(self.expected("a table").help("write it as { name = value }")),
        }
    }

    /// The items of a list, or anything else as a list of one.
    pub fn into_items(self) -> Vec<Node> {
        match self.value {
            Value::List(items) => items,
            _ => vec![self],
        }
    }
}

fn lasting(text: Cow<'static, str>) -> &'static str {
    match text {
        Cow::Borrowed(text) => text,
        Cow::Owned(text) => text.leak(),
    }
}
