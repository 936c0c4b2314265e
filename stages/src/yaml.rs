//! Reading other tools' YAML files.

use anyhow::{Context, ensure};
use camino::Utf8Path;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// InferenceX's largest master config is a fortieth of this.
const MAX_BYTES: u64 = 16 << 20;

pub fn read<T: DeserializeOwned>(path: &Utf8Path) -> anyhow::Result<T> {
    let size = path.metadata().with_context(|| format!("cannot read {path}"))?.len();
    ensure!(size <= MAX_BYTES, "{path} is larger than the limit of 16 MiB");
    serde_saphyr::from_str(&crate::text::read(path)?).with_context(|| format!("cannot parse {path}"))
}

/// A value as an environment variable holds it: a string bare, anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
