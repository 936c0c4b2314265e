//! Showing JSON values, and grouping things without losing their order.

use serde_json::Value;

/// A value as a user would type it: a string has no quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The items in order of first appearance, each once.
pub fn distinct<T: Clone + Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = rustc_hash::FxHashSet::default();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

/// The items by key, with the groups in order of first appearance.
pub fn grouped<K: Eq + std::hash::Hash, T>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut positions = rustc_hash::FxHashMap::default();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(item);
    }
    groups
}

/// Tables merge, null removes a key, and anything else replaces.
pub fn merge(base: &mut Value, change: &Value) {
    let (Some(table), Some(changes)) = (base.as_object_mut(), change.as_object()) else {
        return *base = change.clone();
    };
    for (key, value) in changes {
        if value.is_null() {
            table.shift_remove(key);
        } else {
            merge(table.entry(key).or_insert(Value::Null), value);
        }
    }
}
