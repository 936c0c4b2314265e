//! What was measured, as InferenceX labels it. Each of its variables is also a flag, and all are optional.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use clap::{Arg, ArgMatches, Command};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// Variable, flag and help.
const LABELS: &[(&str, &str, &str)] = &[
    ("MODEL", "model", "The model [default: the one that AIPerf asked for]"),
    ("CONC", "conc", "Concurrency [default: AIPerf's]"),
    ("FRAMEWORK", "framework", "The engine [default: the one whose metrics AIPerf scraped]"),
    ("RUNNER_TYPE", "hw", "The hardware, such as h200"),
    ("PRECISION", "precision", "Such as fp8"),
    ("MODEL_PREFIX", "model-prefix", "InferenceX's short name of the model"),
    ("IMAGE", "image", "The server's container image"),
    ("RECIPE_FINGERPRINT", "recipe-fingerprint", "InferenceX's digest of the recipe"),
    ("SPEC_DECODING", "spec-decoding", "The kind of speculation [default: none]"),
    ("TP", "tp", "Tensor parallelism; the GPU count is TP x PP x PCP [default: 1]"),
    ("PP_SIZE", "pp", "Pipeline parallelism [default: 1]"),
    ("PCP_SIZE", "pcp", "Prefill context parallelism [default: 1]"),
    ("DCP_SIZE", "dcp", "Decode context parallelism [default: 1]"),
    ("EP_SIZE", "ep", "Expert parallelism [default: 1]"),
    ("DP_ATTENTION", "dp-attention", "true or false"),
    ("KV_OFFLOADING", "kv-offloading", "Such as dram [default: none]"),
    ("KV_OFFLOAD_BACKEND", "kv-offload-backend", "Its name"),
    ("KV_OFFLOAD_BACKEND_METADATA", "kv-offload-backend-metadata", "JSON with its name and version"),
    ("TOTAL_CPU_DRAM_GB", "cpu-dram-gb", "Memory set aside for offloading"),
    ("ROUTER_METADATA", "router", "JSON with the router's name and version"),
    ("KV_P2P_TRANSFER", "kv-p2p-transfer", "How workers pass KV blocks"),
    ("ISL", "isl", "The bmk row's input length [default: the measured mean]"),
    ("OSL", "osl", "The bmk row's output length [default: the measured mean]"),
    ("DISAGG", "disagg", "true or false"),
    ("IS_MULTINODE", "multinode", "true to describe the workers by role, with the labels below"),
    ("PREFILL_NUM_WORKERS", "prefill-workers", ""),
    ("PREFILL_TP", "prefill-tp", ""),
    ("PREFILL_PP_SIZE", "prefill-pp", ""),
    ("PREFILL_PCP_SIZE", "prefill-pcp", ""),
    ("PREFILL_DCP_SIZE", "prefill-dcp", ""),
    ("PREFILL_EP", "prefill-ep", ""),
    ("PREFILL_DP_ATTN", "prefill-dp-attention", ""),
    ("PREFILL_HARDWARE", "prefill-hw", ""),
    ("DECODE_NUM_WORKERS", "decode-workers", ""),
    ("DECODE_TP", "decode-tp", ""),
    ("DECODE_PP_SIZE", "decode-pp", ""),
    ("DECODE_PCP_SIZE", "decode-pcp", ""),
    ("DECODE_DCP_SIZE", "decode-dcp", ""),
    ("DECODE_EP", "decode-ep", ""),
    ("DECODE_DP_ATTN", "decode-dp-attention", ""),
    ("DECODE_HARDWARE", "decode-hw", ""),
];

/// By variable. An empty one counts as unset.
pub struct Labels(HashMap<&'static str, String>);

impl clap::Args for Labels {
    fn augment_args(command: Command) -> Command {
        command.args(LABELS.iter().map(|&(variable, flag, help)| {
            let arg = Arg::new(variable).long(flag).env(variable).hide_env_values(true);
            arg.value_name("VALUE").help(help).help_heading("Labels")
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Labels {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            LABELS.iter().filter_map(|&(name, ..)| Some((name, matches.get_one::<String>(name)?.trim().to_owned())));
        Ok(Self(given.filter(|(_, value)| !value.is_empty()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Component {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

impl Labels {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn default_to(&mut self, name: &'static str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.0.entry(name).or_insert(value.to_string());
        }
    }

    pub fn number(&self, name: &str) -> anyhow::Result<Option<u64>> {
        let parse = |text: &str| {
            text.parse::<u32>().ok().with_context(|| format!("{name} must be a whole number, not {text:?}"))
        };
        Ok(self.get(name).map(parse).transpose()?.map(u64::from))
    }

    pub fn factor(&self, name: &str) -> anyhow::Result<u64> {
        let factor = self.number(name)?.unwrap_or(1);
        ensure!(factor > 0, "{name} must be at least 1");
        Ok(factor)
    }

    pub fn is_true(&self, name: &str) -> anyhow::Result<bool> {
        self.get(name).map_or(Ok(false), |text| switch(text).map_err(|fault| anyhow::anyhow!("{name} {fault}")))
    }

    fn component(&self, name: &str) -> anyhow::Result<Option<Component>> {
        serde_json::from_str(self.get(name).unwrap_or("null"))
            .with_context(|| format!(r#"{name} must be JSON such as {{"name": "x", "version": "1.0"}}"#))
    }

    /// The fields with which both kinds of row begin.
    pub fn identity(&self) -> anyhow::Result<Map<String, Value>> {
        let text = |name| self.get(name).unwrap_or_default();
        let mut fields = super::fields(json!({
            "hw": text("RUNNER_TYPE"),
            "conc": self.number("CONC")?.unwrap_or(0),
            "image": text("IMAGE"),
            "recipe_fingerprint": text("RECIPE_FINGERPRINT"),
            "model": text("MODEL"),
            "infmax_model_prefix": text("MODEL_PREFIX"),
            "framework": text("FRAMEWORK"),
            "precision": text("PRECISION"),
            "spec_decoding": self.get("SPEC_DECODING").unwrap_or("none"),
            "disagg": self.is_true("DISAGG")?,
        }));
        fields.extend(self.component("ROUTER_METADATA")?.map(|router| ("router".into(), json!(router))));
        fields.extend(self.get("KV_P2P_TRANSFER").map(|transfer| ("kv_p2p_transfer".into(), transfer.into())));
        Ok(fields)
    }

    pub fn offloading(&self) -> anyhow::Result<Map<String, Value>> {
        let mode = self.get("KV_OFFLOADING").unwrap_or("none");
        let name = self.get("KV_OFFLOAD_BACKEND").filter(|name| *name != "none");
        let named = name.map(|name| Component { name: name.into(), version: None });
        let backend = self.component("KV_OFFLOAD_BACKEND_METADATA")?.or(named);
        if let Some(backend) = &backend {
            ensure!(mode != "none", "KV_OFFLOAD_BACKEND is {}, so KV_OFFLOADING cannot be none", backend.name);
            ensure!(name.is_none_or(|name| name == backend.name), "KV_OFFLOAD_BACKEND_METADATA names another backend");
        }
        let dram = self.number("TOTAL_CPU_DRAM_GB")?.unwrap_or(0);
        Ok(super::fields(
            json!({ "kv_offloading": mode, "kv_offload_backend": backend, "allocated_cpu_dram_gb": dram }),
        ))
    }
}

/// A truth value as InferenceX's variables spell it.
pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(format!("must be true or false, not {text:?}")),
    }
}
