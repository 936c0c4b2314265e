//! Template values, to and from text and JSON.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr, ValueKind};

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

pub fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

/// Those of a list, or the keys of a table.
pub fn items(value: &Value) -> impl Iterator<Item = Value> {
    value.try_iter().into_iter().flatten()
}

/// Every string that it is or holds, keys included.
pub fn strings(value: &Value) -> Vec<Arc<str>> {
    match value.kind() {
        ValueKind::String => value.to_str().into_iter().collect(),
        ValueKind::Map => items(value)
            .flat_map(|key| [strings(&value.get_item(&key).unwrap_or_default()), strings(&key)])
            .flatten()
            .collect(),
        _ if is_list(value) => items(value).flat_map(|item| strings(&item)).collect(),
        _ => Vec::new(),
    }
}

/// A list is its items with spaces between, a table is JSON, and `none` is nothing.
pub fn as_text(value: &Value) -> String {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined => String::new(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Map => to_json(value).to_string(),
        _ if is_list(value) => items(value).map(|item| as_text(&item)).collect::<Vec<_>>().join(" "),
        _ => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
    }
}

pub fn from_json(json: &serde_json::Value) -> Value {
    Value::from(minijinja::value::Serde(json))
}

pub fn to_json(value: &Value) -> serde_json::Value {
    serde_json::to_value(value).unwrap_or_default()
}
