//! srt-slurm recipe files: their variants, and whether one describes a given arm.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use camino::Utf8Path;
use serde_json::{Map, Value, json};

use super::acceptance::Draft;
use super::library::Env;
use super::master::{Arm, Entry};
use crate::values::{merge, plain};
use crate::yaml::{self};

const CONNECTORS: &str = "extra-kv-connectors";

/// The base of a file with one override applied. Newer ones are fragments, which leave the model, the image and the
/// GPU count to the master config. What InferenceX merges under them only starts its client and its telemetry.
#[derive(Clone, Debug)]
pub struct Variant {
    pub name: String,
    recipe: Value,
}

/// The variants that the part after `path:` names. With no such part, the overrides, or the base if there are none.
pub fn selected(path: &Utf8Path, selector: &str) -> anyhow::Result<Vec<Variant>> {
    let mut variants = variants(path)?;
    let only_base = variants.len() == 1;
    let pattern = super::wildcard(selector)?;
    variants.retain(|variant| match selector {
        "" => only_base || variant.name != "base",
        _ => variant.name == selector || pattern.is_match(variant.name.split('[').next().unwrap_or_default()),
    });
    Ok(variants)
}

fn variants(path: &Utf8Path) -> anyhow::Result<Vec<Variant>> {
    let file: BTreeMap<String, Value> = yaml::read(path)?;
    let Some(base) = file.get("base") else {
        return Ok(vec![Variant { name: "base".into(), recipe: json!(file) }]);
    };
    let variant = |name: String, change: &Value| {
        let mut recipe = json!({ "schema": file.get("schema") });
        merge(&mut recipe, base);
        merge(&mut recipe, change);
        Variant { name, recipe }
    };
    let mut variants = vec![variant("base".into(), &json!({}))];
    for (name, change) in &file {
        if name.starts_with("override_") {
            variants.push(variant(name.clone(), change));
        } else if name.starts_with("zip_override_") {
            for index in 0..longest_list(change) {
                let slice = slice(change, index).with_context(|| format!("the lists of {name} differ in length"))?;
                variants.push(variant(format!("{name}[{index}]"), &slice));
            }
        }
    }
    Ok(variants)
}

fn longest_list(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len(),
        Value::Object(table) => table.values().map(longest_list).max().unwrap_or(0),
        _ => 0,
    }
}

/// Takes one item of every list. A list of one item gives it every time.
fn slice(value: &Value, index: usize) -> Option<Value> {
    match value {
        Value::Array(items) => items.get(if items.len() == 1 { 0 } else { index }).cloned(),
        Value::Object(table) => {
            let sliced = table.iter().map(|(key, value)| Some((key.clone(), slice(value, index)?)));
            sliced.collect::<Option<Map<_, _>>>().map(Value::Object)
        }
        scalar => Some(scalar.clone()),
    }
}

fn env(table: &Value) -> Env {
    let variables = table.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    variables.map(|(name, value)| (name.clone(), plain(value))).collect()
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Object(table) => !table.is_empty(),
        _ => true,
    }
}

fn keys_beyond<'a>(table: &'a Value, known: &'a [&str]) -> impl Iterator<Item = &'a String> {
    let fields = table.as_object().into_iter().flatten();
    fields.filter(|(key, value)| !known.contains(&key.as_str()) && is_set(value)).map(|(key, _)| key)
}

impl Variant {
    fn worker(&self) -> &Value {
        &self.recipe["roles"]["agg"]
    }

    fn engine(&self) -> &Value {
        self.recipe["engine"].get("type").unwrap_or(&self.recipe["engine"])
    }

    pub fn args(&self) -> Map<String, Value> {
        let mut args = self.worker()["args"].as_object().cloned().unwrap_or_default();
        // srt-slurm leaves a false option out, rather than negating it.
        args.retain(|_, value| !value.is_null() && *value != false);
        args
    }

    /// The options as the engine gets them. srt-slurm turns ATOM's list of connectors into one option.
    pub fn engine_args(&self) -> Map<String, Value> {
        let mut args = self.args();
        if let Some(Value::Array(connectors)) = args.shift_remove(CONNECTORS) {
            let config = match &connectors[..] {
                [] => return args,
                [one] => one.clone(),
                several => json!({ "kv_connector": "multi", "connectors": several }),
            };
            args.insert("kv-transfer-config".into(), config);
        }
        args
    }

    pub fn server_env(&self) -> Env {
        env(&self.worker()["env"]).into_iter().chain(env(&self.recipe["environment"])).collect()
    }

    pub fn client_env(&self) -> Env {
        env(&self.recipe["benchmark"]["env"])
    }

    pub fn ready_seconds(&self) -> Option<u64> {
        let check = self.recipe.get("health_check")?;
        let number = |name: &str, default| check[name].as_u64().unwrap_or(default);
        Some(number("interval_seconds", 10).saturating_mul(number("max_attempts", 180)))
    }

    /// The packages that the recipe's setup script installs before the server starts.
    pub fn setup_packages(&self) -> Option<String> {
        self.recipe.get("setup_script")?;
        self.server_env().remove("SETUP_PIP_PACKAGES").filter(|packages| !packages.is_empty())
    }

    /// srt-slurm cannot serve ATOM without its router, so ATOM's recipes name it even for one worker.
    pub fn has_idle_router(&self) -> bool {
        self.recipe["frontend"]["type"] == "atomesh"
    }

    /// The first way in which this variant is not the given point, by the comparisons that InferenceX makes.
    pub fn mismatch(
        &self,
        entry: &Entry,
        arm: &Arm,
        conc: u64,
        dram_gb: Option<u64>,
    ) -> anyhow::Result<Option<String>> {
        let (args, client) = (self.args(), self.client_env());
        let size = |names: &[&str]| names.iter().find_map(|name| args.get(*name)?.as_u64()).unwrap_or(1);
        let flag = |name: &str| args.get(name).is_some_and(is_set);
        let mut facts = Vec::new();
        for (name, wanted) in [
            ("CONC", Some(conc.to_string())),
            ("KV_OFFLOADING", Some(arm.kv_offloading.clone())),
            ("TOTAL_CPU_DRAM_GB", dram_gb.map(|gb| gb.to_string())),
        ] {
            facts.extend(client.get(name).zip(wanted).map(|(has, wanted)| (name, json!(has), json!(wanted))));
        }
        facts.push(("engine", self.engine().clone(), json!(entry.framework)));
        facts.extend(self.worker().get("gpus").map(|gpus| ("gpus", gpus.clone(), json!(arm.gpus()))));
        let (tp, dp) = (size(&["tensor-parallel-size"]), size(&["data-parallel-size"]));
        if entry.framework == "sglang" {
            let dp_attention = flag("enable-dp-attention") || size(&["attn-dp-size"]) > 1;
            facts.push(("tp", json!(tp), json!(arm.tp)));
            facts.push(("ep", json!(size(&["expert-parallel-size", "ep-size"])), json!(arm.ep)));
            facts.push(("dp-attn", json!(dp_attention), json!(arm.dp_attn)));
            facts.push(("dcp-size", json!(size(&["dcp-size", "decode-context-parallel-size"])), json!(arm.dcp_size)));
        } else {
            let vllm = entry.framework == "vllm";
            facts.extend(vllm.then(|| ("tp", json!(tp.saturating_mul(dp)), json!(arm.tp))));
            facts.push(("expert parallelism", json!(flag("enable-expert-parallel")), json!(arm.ep > 1)));
            facts.push(("dp-attn", json!(if vllm { dp > 1 } else { flag("enable-dp-attention") }), json!(arm.dp_attn)));
            facts.push(("dcp-size", json!(size(&["decode-context-parallel-size"])), json!(arm.dcp_size)));
        }
        // A point that stops drafting keeps its arm's label by setting SPEC_DECODING.
        let speculates = Draft::of(&entry.framework, &args)?.is_some()
            || client.get("SPEC_DECODING").is_some_and(|label| label != "none");
        facts.push(("speculation", json!(speculates), json!(arm.spec_decoding != "none")));
        let differing = facts.into_iter().find(|(_, has, wanted)| has != wanted);
        Ok(differing.map(|(name, has, wanted)| format!("{name} is {}, not {}", plain(&has), plain(&wanted))))
    }

    /// Refuses a deployment that is more than one engine process, and names each part that would be missing.
    pub fn check_supported(&self) -> anyhow::Result<()> {
        const SECTIONS: [&str; 14] = [
            "schema",
            "identity",
            "name",
            "model",
            "resources",
            "slurm",
            "frontend",
            "observability",
            "engine",
            "health_check",
            "roles",
            "benchmark",
            "environment",
            "setup_script",
        ];
        let (recipe, frontend) = (&self.recipe, &self.recipe["frontend"]);
        ensure!(recipe["schema"] == 2, "pipe reads srt-slurm's schema 2, and this recipe's is {}", recipe["schema"]);
        let mut missing: Vec<String> = keys_beyond(recipe, &SECTIONS).map(|key| format!("`{key}`")).collect();
        missing.extend(keys_beyond(&recipe["roles"], &["agg"]).map(|role| format!("the role `{role}`")));
        let worker_keys = keys_beyond(self.worker(), &["nodes", "workers", "gpus", "args", "env"]);
        missing.extend(worker_keys.map(|key| format!("`roles.agg.{key}`")));
        missing.extend(keys_beyond(&recipe["engine"], &["type"]).map(|key| format!("`engine.{key}`")));
        if ["nodes", "workers"].iter().any(|key| self.worker()[key].as_u64().is_some_and(|count| count > 1)) {
            missing.push("several nodes or workers".into());
        }
        let direct = frontend["type"] == *self.engine() || self.has_idle_router();
        if !direct || keys_beyond(frontend, &["type", "container_image"]).next().is_some() {
            missing.push(format!("a router (frontend {})", frontend["type"]));
        }
        if is_set(&recipe["observability"]["enabled"]) || is_set(&recipe["observability"]["tachometer"]["enabled"]) {
            missing.push("observability services".into());
        }
        if let Some(script) = recipe.get("setup_script").filter(|script| *script != "pip-runtime-deps.sh") {
            missing.push(format!("the setup script {script}"));
        }
        let args = self.args();
        let mut connectors = args.get(CONNECTORS).and_then(Value::as_array).into_iter().flatten();
        if connectors.any(|connector| connector["kv_connector"] == "lmcache_mp") {
            missing.push("an LMCache server".into());
        }
        let values = args.values().map(plain).chain(self.server_env().into_values());
        missing
            .extend(values.filter(|value| value.starts_with("@fabric.")).map(|fact| format!("its cluster's {fact}")));
        if !missing.is_empty() {
            bail!(
                "it needs {}, which pipe does not provide: start it with srt-slurm and measure it with `--preset attach`",
                missing.join(" and ")
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_override_merges_tables_replaces_lists_and_removes_nulls() {
        let mut base = json!({"args": {"a": 1, "b": [1, 2], "c": true}, "name": "x"});
        merge(&mut base, &json!({"args": {"b": [3], "c": null, "d": {"e": 4}}}));
        assert_eq!(base, json!({"args": {"a": 1, "b": [3], "d": {"e": 4}}, "name": "x"}));
    }

    #[test]
    fn zipped_lists_advance_together() {
        let zipped = json!({"args": {"seqs": [2, 4], "sizes": [[1, 2]], "eager": true}});
        assert_eq!(slice(&zipped, 1), Some(json!({"args": {"seqs": 4, "sizes": [1, 2], "eager": true}})));
        assert_eq!(slice(&json!({"a": [1, 2, 3], "b": [1, 2]}), 2), None);
    }
}
