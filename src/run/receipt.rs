//! `receipt.json`: what ran, as it really ran.

use std::collections::BTreeMap;

use anyhow::Context as _;
use camino::Utf8Path;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use crate::host::Description;
use crate::process::environment::Variables;
use crate::process::secret::redacted;
use crate::process::table::Seen;

#[derive(Serialize)]
pub struct Receipt<'a> {
    pub format: u32,
    pub stage: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: Variables,
    /// The names in `env` that the stage set or passed on, as opposed to those that every stage gets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub declared_env: Vec<String>,
    /// A service once it was ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<Seen>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Json>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<Json>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub facts: &'a Map<String, Json>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub gpus: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<&'a Description>,
    pub started: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<Timestamp>,
    pub ended: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<Json>,
}

impl Receipt<'_> {
    pub const FORMAT: u32 = 1;

    pub fn exit(exit: &crate::process::Exit) -> Json {
        if let crate::process::Exit::Code(code) = exit { json!(code) } else { json!(exit.to_string()) }
    }

    /// Leaves out the variables named in `secret_names`, and masks `secrets` and credentials everywhere else.
    pub fn write(mut self, folder: &Utf8Path, secret_names: &[String], secrets: &[String]) -> anyhow::Result<()> {
        let hide = |name: &str, value: &mut String| {
            *value = redacted(name, value, secrets).into_owned();
        };
        let seen = self.process.iter_mut().map(|seen| &mut seen.env);
        for env in seen.chain([&mut self.env]) {
            env.retain(|name, _| !secret_names.contains(name));
            env.iter_mut().for_each(|(name, value)| hide(name, value));
        }

        let path = folder.join("receipt.json");
        // A short secret would match the receipt's own numbers and names.
        let escaped: Vec<_> = secrets
            .iter()
            .filter(|secret| secret.len() >= 6)
            .map(|secret| json!(secret).to_string())
            .map(|quoted| quoted[1..quoted.len() - 1].to_owned())
            .collect();
        std::fs::write(&path, &*redacted("", &serde_json::to_string_pretty(&self)?, &escaped))
            .with_context(|| format!("cannot write {path}"))
    }
}
