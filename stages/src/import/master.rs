//! An entry of an InferenceX master config as a pipeline, with one sweep for each arm.

use serde_json::Value;

use super::draft::{Draft, Section};
use crate::inferencex::master::{Arm, Entry};

pub fn convert(name: &str, raw: &Value) -> anyhow::Result<Draft> {
    let entry = Entry::parse(name, raw)?;
    let has_recipe = entry.arms().all(|(_, arm)| arm.srt_recipe.is_some());
    let mut params = Section::default();
    params.set("preset", &*entry.framework);
    params.set("model", &*entry.model);
    params.set("run_mode", "docker");
    if has_recipe {
        params.set("recipe", name);
    } else {
        params.set("image", &*entry.image);
        params.set("model_prefix", &*entry.model_prefix);
        params.set("precision", &*entry.precision);
        params.set("hardware", &*entry.runner);
        params.leave_out(
            "the server's arguments, which the legacy layout keeps in bash under benchmarks/single_node/agentic/. \
             Put them in server_args and server_env",
        );
    }
    let other_keys = entry.other.keys().chain(entry.scenarios.agentx.iter().flat_map(|scenario| scenario.other.keys()));
    other_keys.filter(|key| *key != "multinode").for_each(|key| params.leave_out(key));
    entry.scenarios.other.keys().for_each(|key| params.leave_out(format!("scenarios.{key}")));

    let mut sweeps = Vec::new();
    for (scenario, arm) in entry.arms() {
        let mut sweep = Section::default();
        if has_recipe {
            sweep.set("variant", vec![arm.label()]);
            if arm.router.is_some() {
                sweep.leave_out(format!("router of the arm {}; pipe starts none, so these points fail", arm.label()));
            }
        } else {
            set_topology(&mut sweep, &entry, arm);
            if let Some(share) = scenario.dram_utilization.filter(|_| arm.kv_offloading == "dram") {
                sweep.leave_out(format!("dram-utilization: {share}"));
            }
        }
        sweep.set("conc", toml::Value::try_from(arm.concurrencies())?);
        arm.other.keys().for_each(|key| sweep.leave_out(key));
        sweeps.push(sweep);
    }
    Ok(Draft { description: format!("InferenceX's {name}"), params, sweeps })
}

/// Without a recipe only the plain sizes have params. The rest is done by server arguments that the entry lacks.
fn set_topology(sweep: &mut Section, entry: &Entry, arm: &Arm) {
    sweep.set("tp", vec![arm.tp as i64]);
    if entry.arms().any(|(_, arm)| arm.pp != 1) {
        sweep.set("pp", vec![arm.pp as i64]);
    }
    if entry.arms().any(|(_, arm)| arm.ep != 1) {
        sweep.set("ep", vec![arm.ep as i64]);
    }
    let rest = [
        ("dcp-size", (arm.dcp_size != 1).then(|| arm.dcp_size.to_string())),
        ("pcp-size", (arm.pcp_size != 1).then(|| arm.pcp_size.to_string())),
        ("dp-attn", arm.dp_attn.then(|| "true".to_owned())),
        ("spec-decoding", (arm.spec_decoding != "none").then(|| arm.spec_decoding.clone())),
        ("kv-offloading", (arm.kv_offloading != "none").then(|| arm.kv_offloading.clone())),
        ("kv-offload-backend", arm.kv_offload_backend.as_ref().map(Value::to_string)),
        ("router", arm.router.as_ref().map(Value::to_string)),
        ("srt-recipe", arm.srt_recipe.clone()),
    ];
    for (key, value) in rest {
        if let Some(value) = value {
            sweep.leave_out(format!("{key}: {value}"));
        }
    }
}
