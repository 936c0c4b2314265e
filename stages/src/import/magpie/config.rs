//! A Magpie file. Each key that is read is taken out, so what remains was not carried over.

use anyhow::{Context, bail};
use serde_json::Value;

use crate::import::draft::Section;
use crate::values::plain;

pub struct Config(pub Value);

impl Config {
    /// `path` is dotted, and starts below `benchmark`.
    fn at(&mut self, path: &str) -> Option<&mut Value> {
        self.0.pointer_mut(&format!("/benchmark/{}", path.replace('.', "/")))
    }

    pub fn take(&mut self, path: &str) -> Option<Value> {
        self.at(path).map(Value::take).filter(|value| !value.is_null() && value != "")
    }

    pub fn text(&mut self, path: &str) -> Option<String> {
        self.take(path).as_ref().map(plain)
    }

    pub fn number<T: std::str::FromStr>(&mut self, path: &str) -> anyhow::Result<Option<T>> {
        let parse = |text: String| text.parse().ok().with_context(|| format!("benchmark.{path} cannot be {text}"));
        self.text(path).map(parse).transpose()
    }

    pub fn list(&mut self, path: &str) -> anyhow::Result<Vec<String>> {
        match self.take(path) {
            Some(Value::Array(items)) => Ok(items.iter().map(plain).collect()),
            Some(_) => bail!("benchmark.{path} should be a list"),
            None => Ok(Vec::new()),
        }
    }

    pub fn table(&mut self, path: &str) -> anyhow::Result<Vec<(String, String)>> {
        match self.take(path) {
            Some(Value::Object(table)) => Ok(table
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.clone(), plain(value)))
                .collect()),
            Some(_) => bail!("benchmark.{path} should be a mapping"),
            None => Ok(Vec::new()),
        }
    }

    /// Magpie writes a switch as a word or as a mapping, which is on unless its `enabled` says otherwise.
    pub fn switch(&mut self, path: &str) -> anyhow::Result<bool> {
        let is_table = self.at(path).is_some_and(|value| value.is_object());
        let word = if is_table { self.text(&format!("{path}.enabled")) } else { self.text(path) };
        let on = match word.map(|word| word.to_lowercase()).as_deref() {
            None => is_table,
            Some("true" | "yes" | "on" | "enable" | "enabled" | "1") => true,
            Some("false" | "no" | "off" | "disable" | "disabled" | "0") => false,
            Some(word) => bail!("benchmark.{path} is {word}, not true or false"),
        };
        if !on {
            self.take(path);
        }
        Ok(on)
    }

    pub fn leave_out_the_rest(&self, params: &mut Section) {
        list_remaining(&self.0, "", params);
    }
}

/// Names the keys that were not taken, but for those that ask for nothing. Values may be secret, so none is shown.
fn list_remaining(value: &Value, path: &str, params: &mut Section) {
    match value {
        Value::Null | Value::Bool(false) => {}
        Value::Array(items) if items.is_empty() => {}
        Value::Object(_) if value["enabled"] == false => {}
        Value::Object(table) => {
            table.iter().for_each(|(key, value)| list_remaining(value, &format!("{path}.{key}"), params))
        }
        _ => params.leave_out(&path[1..]),
    }
}
