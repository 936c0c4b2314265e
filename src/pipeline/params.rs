//! Params and presets, as the files of a pipeline declare them.

use std::collections::BTreeMap;
use std::sync::Arc;

use camino::Utf8Path;
use serde_json::Value as Json;

use super::node::{Node, Table};
use super::problem::{Problem, Problems};
use super::source::At;
use super::types::Type;

pub const PRESET: &str = "preset";

/// A value, and where it was set: in a file, or (`None`) on the command line.
#[derive(Clone)]
pub struct Param {
    pub value: Json,
    pub at: Option<At>,
}

impl Param {
    pub fn of(node: &Node) -> Self {
        Self { value: node.to_json(), at: Some(node.at) }
    }

    pub fn folder(&self) -> &'static Utf8Path {
        self.at.map_or_else(crate::places::current_folder, |at| at.folder())
    }
}

/// The param that `name` is, or is a key of.
pub fn whole_of(name: &str) -> &str {
    name.split_once('.').map_or(name, |(table, _)| table)
}

pub type Values = BTreeMap<&'static str, Arc<Param>>;

pub struct Params {
    /// The first declaration of each, which also fixes its type.
    pub defaults: Values,
    pub presets: BTreeMap<&'static str, Values>,
    /// Set by a later file, and so above any preset.
    pub overrides: Values,
}

impl Default for Params {
    fn default() -> Self {
        let defaults = Values::from([(PRESET, Arc::new(Param { value: "".into(), at: None }))]);
        Self { defaults, presets: BTreeMap::new(), overrides: Values::new() }
    }
}

impl Params {
    /// Takes one file's `[params]`, and returns the names that it is the first to declare.
    pub fn declare(&mut self, table: Table, problems: &mut Problems) -> Vec<(&'static str, At)> {
        let mut new = Vec::new();
        for pair in table.0 {
            if pair.name.contains('.') {
                problems.push(
                    Problem::at(pair.at, "a param's name cannot hold a dot")
                        .help("to set one key of a table, leave out the quotes"),
                );
            } else if !self.defaults.contains_key(pair.name) {
                self.defaults.insert(pair.name, Arc::new(Param::of(&pair.node)));
                new.push((pair.name, pair.at));
            } else if let Some(param) = problems.take(self.typed(pair.name, Param::of(&pair.node))) {
                self.overrides.insert(pair.name, param);
            }
        }
        new
    }

    pub fn add_presets(&mut self, presets: Table, problems: &mut Problems) {
        for preset in presets.0 {
            let mut values = Values::new();
            for pair in problems.take(preset.node.into_table()).unwrap_or_default().0 {
                let checked = match pair.name {
                    PRESET => {
                        Err(Problem::at(pair.at, "a preset cannot choose another").help("repeat its params here"))
                    }
                    name => self.declared(name, Some(pair.at)).and_then(|name| self.typed(name, Param::of(&pair.node))),
                };
                values.extend(problems.take(checked).map(|param| (pair.name, param)));
            }
            self.presets.insert(preset.name, values);
        }
    }

    pub fn declared(&self, name: &str, at: Option<At>) -> Result<&'static str, Problem> {
        let known = self.defaults.get_key_value(name).map(|(name, _)| *name);
        known.ok_or_else(|| Problem::unknown(at, "param", name, self.defaults.keys().copied()))
    }

    /// What can be set or swept: a param, or one key of a table as `table.key`.
    pub fn target(&self, name: &str, at: Option<At>) -> Result<&'static str, Problem> {
        let whole = self.declared(whole_of(name), at)?;
        match self.type_of(whole) {
            _ if whole == name => Ok(whole),
            Type::Table => Ok(name.to_owned().leak()),
            other => Err(Problem::new(at, format!("param `{whole}` is {other}, so it has no keys"))),
        }
    }

    pub fn type_of(&self, target: &str) -> Type {
        self.defaults.get(target).map_or(Type::Any, |param| Type::of(&param.value))
    }

    pub fn typed(&self, declared: &str, mut param: Param) -> Result<Arc<Param>, Problem> {
        let (wanted, found) = (self.type_of(declared), Type::of(&param.value));
        if !wanted.accepts(found) {
            let message = format!("param `{declared}` is {wanted}, but {} is {found}", param.value);
            let help = match (wanted, found) {
                (Type::Integer, Type::Number) => "give it a default such as 1.0 to allow fractions".into(),
                _ => format!("write it like {}", wanted.example()),
            };
            return Err(Problem::new(param.at, message).help(help));
        }
        if wanted == Type::Number {
            // 1 and 1.0 are one value, and must be one key.
            param.value = param.value.as_f64().into();
        }
        Ok(Arc::new(param))
    }

    /// Every param under one preset, before sweeps and `--set`.
    pub fn under(&self, preset: &Param) -> Result<Values, Problem> {
        let name = preset.value.as_str().unwrap_or_default();
        if !name.is_empty() && !self.presets.contains_key(name) {
            return Err(Problem::unknown(preset.at, "preset", name, self.presets.keys().copied()));
        }
        let layers = [Some(&self.defaults), self.presets.get(name), Some(&self.overrides)];
        Ok(layers.into_iter().flatten().flatten().map(|(name, param)| (*name, param.clone())).collect())
    }
}
