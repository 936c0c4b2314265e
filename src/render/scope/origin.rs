//! Which folder a relative path starts from: that of the file that set it.
//!
//! A string keeps its address while a template only passes it around, so one that reaches `file()` unchanged is known
//! for certain, however many others have the same text. One that was cut or added to starts from the folder of the
//! string that it shares the longest start with.

use std::sync::Arc;

use camino::Utf8Path;
use minijinja::Value;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value as Json;

use crate::pipeline::sweep::Point;
use crate::template::{Expr, Form, from_json};

/// A string, and the folder that it starts from if that can be told.
#[derive(Clone)]
pub struct Traced {
    pub text: Arc<str>,
    pub folder: Option<&'static Utf8Path>,
}

/// What the template that is being rendered has read.
#[derive(Default)]
pub struct Origins {
    expr: Option<&'static Expr>,
    /// By their addresses.
    strings: FxHashMap<usize, Traced>,
    params: FxHashMap<usize, Value>,
    inputs: FxHashSet<&'static str>,
}

impl Origins {
    pub fn of(expr: &'static Expr) -> Self {
        Self { expr: Some(expr), ..Self::default() }
    }

    pub fn read_param(&mut self, point: &Point, name: &str) -> Option<Value> {
        let param = point.get(name)?;
        let address = Arc::as_ptr(param).addr();
        if let Some(known) = self.params.get(&address) {
            return Some(known.clone());
        }
        let value = match &param.value {
            Json::Object(table) => Value::from_pairs(table.iter().map(|(key, item)| {
                let folder = point.key_set_apart(name, key).unwrap_or(param).folder();
                (self.string(key, folder), self.convert(item, folder))
            })),
            other => self.convert(other, param.folder()),
        };
        self.params.insert(address, value.clone());
        Some(value)
    }

    pub fn read_input(&mut self, name: &'static str, strings: &[Traced]) {
        if self.inputs.insert(name) {
            self.strings.extend(strings.iter().map(|traced| (address(&traced.text), traced.clone())));
        }
    }

    fn convert(&mut self, json: &Json, folder: &'static Utf8Path) -> Value {
        match json {
            Json::String(text) => self.string(text, folder),
            Json::Array(items) => items.iter().map(|item| self.convert(item, folder)).collect(),
            Json::Object(table) => Value::from_pairs(
                table.iter().map(|(key, item)| (self.string(key, folder), self.convert(item, folder))),
            ),
            scalar => from_json(scalar),
        }
    }

    fn string(&mut self, text: &str, folder: &'static Utf8Path) -> Value {
        let text = Arc::<str>::from(text);
        self.strings.insert(address(&text), Traced { text: text.clone(), folder: Some(folder) });
        text.into()
    }

    /// `None` if it could as well have been made from values that were set in different folders.
    pub fn folder_of(&self, path: &str) -> Option<&'static Utf8Path> {
        let expr = self.expr.expect("a template is being rendered");
        let own = Some(expr.at.folder());
        if let Some(traced) = self.strings.get(&address(path)) {
            return traced.folder;
        }
        let is_absolute = path.starts_with('/') || path.starts_with("~/");
        let literals: Vec<_> = match &expr.form {
            Form::Template(template) if !is_absolute && !self.strings.is_empty() => template.literals().collect(),
            _ => return own,
        };
        if literals.iter().any(|literal| address(literal) == address(path)) {
            return own;
        }
        let read = self.strings.values().filter_map(|traced| Some((Likeness::of(path, &traced.text)?, traced.folder)));
        let read: Vec<_> = read.collect();
        let Some(&(best, folder)) = read.iter().max() else { return own };
        let is_its_start = |literal: &str| literal.len() < path.len() && path.starts_with(literal);
        if literals.iter().any(|literal| is_its_start(literal) && literal.len() > best.shared_bytes) {
            return own;
        }
        folder.filter(|_| read.iter().all(|(likeness, other)| *likeness != best || *other == folder))
    }
}

fn address(text: &str) -> usize {
    text.as_ptr().addr()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    shared_bytes: usize,
    is_equal: bool,
}

impl Likeness {
    /// `None` unless `path` is `source`, with an end cut off or added.
    fn of(path: &str, source: &str) -> Option<Likeness> {
        let shared_bytes = path.len().min(source.len());
        let is_related = shared_bytes > 0 && (path.starts_with(source) || source.starts_with(path));
        is_related.then_some(Likeness { shared_bytes, is_equal: path == source })
    }
}
