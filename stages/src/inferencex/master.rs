//! InferenceX's master configs: named entries, each with the arms of a search space.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use camino::Utf8Path;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::checkout::Checkout;
use crate::yaml;

pub const AGENTX: &str = "agentic-coding";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Entry {
    pub image: String,
    pub model: String,
    pub model_prefix: String,
    pub runner: String,
    pub precision: String,
    pub framework: String,
    /// The folder, among the single-node recipes, that the arms' `srt-recipe` is in.
    srt_recipe_dir: Option<String>,
    pub scenarios: Scenarios,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
pub struct Scenarios {
    #[serde(rename = "agentic-coding")]
    pub agentx: Vec<Scenario>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Scenario {
    pub dram_utilization: Option<f64>,
    pub search_space: Vec<Arm>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Arm {
    pub tp: u64,
    #[serde(default = "one")]
    pub pp: u64,
    #[serde(default = "one")]
    pub ep: u64,
    #[serde(default = "one")]
    pub dcp_size: u64,
    #[serde(default = "one")]
    pub pcp_size: u64,
    #[serde(default)]
    pub dp_attn: bool,
    #[serde(default = "none")]
    pub spec_decoding: String,
    #[serde(default = "none")]
    pub kv_offloading: String,
    pub kv_offload_backend: Option<Value>,
    pub router: Option<Value>,
    gpus_per_worker: Option<u64>,
    /// `path` or `path:variant`. The legacy layout has none.
    pub srt_recipe: Option<String>,
    conc_list: Option<Vec<u64>>,
    conc_start: Option<u64>,
    conc_end: Option<u64>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

fn one() -> u64 {
    1
}

fn none() -> String {
    "none".to_owned()
}

/// Entries stay untyped until one is chosen, so an odd entry elsewhere in the file does no harm.
pub type Entries = Map<String, Value>;

pub fn is_agentx(entry: &Value) -> bool {
    entry["scenarios"].get(AGENTX).is_some()
}

pub fn read_all(checkout: &Checkout) -> anyhow::Result<Entries> {
    let mut entries = Entries::new();
    for vendor in ["amd", "nvidia"] {
        let path = checkout.root.join(format!("configs/{vendor}-master.yaml"));
        if path.exists() {
            entries.extend(yaml::read::<Entries>(&path)?);
        }
    }
    Ok(entries)
}

/// InferenceX's name for the family of a model that it benchmarks.
pub fn prefix_of(checkout: &Checkout, model: &str) -> anyhow::Result<Option<String>> {
    let entries = read_all(checkout)?;
    let entry = entries.values().filter(|entry| entry["model"] == model).min_by_key(|entry| !is_agentx(entry));
    Ok(entry.and_then(|entry| entry["model-prefix"].as_str()).map(str::to_owned))
}

/// The AgentX entries' names that are closest to a mistaken one, a line each.
pub fn nearest(entries: &Entries, name: &str) -> String {
    let mut names: Vec<&str> = entries.iter().filter(|(_, entry)| is_agentx(entry)).map(|(name, _)| &**name).collect();
    names.sort_by_cached_key(|known| strsim::levenshtein(known, name));
    names.iter().take(5).map(|name| format!("\n  {name}")).collect()
}

impl Entry {
    /// Refuses an entry that `pipe` cannot serve from one host.
    pub fn parse(name: &str, raw: &Value) -> anyhow::Result<Self> {
        const ATTACH: &str = "start it with srt-slurm and measure it with `--preset attach`";
        ensure!(is_agentx(raw), "{name} has no {AGENTX} scenario, so it is not an AgentX benchmark");
        ensure!(raw["multinode"] != true, "{name} is a multi-node deployment, which pipe does not start: {ATTACH}");
        let entry = Self::deserialize(raw).with_context(|| format!("cannot read the entry {name}"))?;
        ensure!(
            matches!(entry.framework.as_str(), "vllm" | "sglang" | "atom"),
            "{name} is served by {}, and pipe starts only vllm, sglang and atom: {ATTACH}",
            entry.framework
        );
        ensure!(entry.arms().next().is_some(), "{name} has an empty search space");
        for (_, arm) in entry.arms() {
            let sizes = [arm.tp, arm.pp, arm.ep, arm.dcp_size, arm.pcp_size, arm.gpus_per_worker.unwrap_or(1)];
            ensure!(sizes.iter().all(|size| (1..=1024).contains(size)), "{name} has a parallel size outside 1 to 1024");
            let concurrencies = arm.concurrencies();
            ensure!(
                !concurrencies.is_empty() && !concurrencies.contains(&0),
                "the arm {} of {name} needs a conc-list, or conc-start and conc-end, of positive numbers",
                arm.label()
            );
        }
        Ok(entry)
    }

    pub fn arms(&self) -> impl Iterator<Item = (&Scenario, &Arm)> {
        self.scenarios.agentx.iter().flat_map(|scenario| scenario.search_space.iter().map(move |arm| (scenario, arm)))
    }

    /// An arm's recipe file, relative to the project, and which of its variants are meant.
    pub fn recipe_of<'a>(&self, arm: &'a Arm) -> anyhow::Result<(String, &'a str)> {
        let reference =
            arm.srt_recipe.as_deref().with_context(|| format!("the arm {} has no srt-recipe", arm.label()))?;
        let (file, selector) = reference.split_once(':').unwrap_or((reference, ""));
        let in_folder = |folder| format!("benchmarks/single_node/srt-slurm-recipes/{folder}/{file}");
        Ok((self.srt_recipe_dir.as_ref().map_or_else(|| file.into(), in_folder), selector))
    }

    /// The host memory that InferenceX grants an arm for offloaded KV cache: its GPUs' share of the runner's.
    pub fn dram_gb(&self, scenario: &Scenario, arm: &Arm, root: &Utf8Path) -> anyhow::Result<u64> {
        const MAX_NODE_MIB: u64 = 2_861_022;
        const MILLION: u128 = 1_000_000;
        if arm.kv_offloading != "dram" {
            return Ok(0);
        }
        let runners: BTreeMap<String, Value> = yaml::read(&root.join("configs/runners.yaml"))?;
        let node = runners.get("hardware").and_then(|nodes| nodes.get(&self.runner));
        let node = node.or_else(|| runners.get("clusters")?.get(self.runner.trim_start_matches("cluster:")));
        let fact = |name: &str| node.and_then(|node| node[name].as_u64()).filter(|value| *value > 0);
        let (Some(mib), Some(gpus)) = (fact("available-cpu-dram-mib"), fact("gpus-per-node")) else {
            bail!("configs/runners.yaml gives no memory or GPU count for {}", self.runner);
        };
        // Newer configs state no share, and give a worker all the memory that goes with its GPUs.
        let (mib, share) = scenario.dram_utilization.map_or((mib, 1.0), |share| (mib.min(MAX_NODE_MIB), share));
        ensure!((0.0..=1.0).contains(&share), "dram-utilization must be between 0 and 1");
        // In whole millionths, because InferenceX computes in decimal and then rounds down.
        let bytes = (u128::from(mib) << 20) * (share * 1e6).round() as u128 * u128::from(arm.gpus());
        Ok((bytes / (MILLION * u128::from(gpus) * 1_000_000_000)) as u64)
    }
}

impl Arm {
    pub fn gpus(&self) -> u64 {
        self.gpus_per_worker.unwrap_or(self.tp * self.pp * self.pcp_size)
    }

    /// The list, or else a doubling from the start that stops at the end.
    pub fn concurrencies(&self) -> Vec<u64> {
        match (&self.conc_list, self.conc_start, self.conc_end) {
            (Some(list), ..) => list.clone(),
            (None, Some(start), Some(end)) if 0 < start && start <= end => {
                std::iter::successors(Some(start), |&conc| (conc < end).then(|| conc.saturating_mul(2).min(end)))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn backend(&self) -> Option<&str> {
        self.kv_offload_backend.as_ref().and_then(|backend| backend["name"].as_str())
    }

    /// What the `variant` param calls this arm, such as `tp4-ep4-mtp-hicache`.
    pub fn label(&self) -> String {
        let sizes = [("pp", self.pp), ("ep", self.ep), ("dcp", self.dcp_size), ("pcp", self.pcp_size)];
        let mut words = vec![format!("tp{}", self.tp)];
        words.extend(sizes.iter().filter(|(_, size)| *size != 1).map(|(name, size)| format!("{name}{size}")));
        words.extend(self.dp_attn.then(|| "dpa".to_owned()));
        words.extend((self.spec_decoding != "none").then(|| self.spec_decoding.clone()));
        words.extend((self.kv_offloading != "none").then(|| self.backend().unwrap_or(&self.kv_offloading).to_owned()));
        words.extend(self.router.is_some().then(|| "router".to_owned()));
        words.join("-")
    }

    /// Whether each word of a partial label is in this arm's, where `dram` stands for any offload backend.
    pub fn has_words(&self, partial: &str) -> bool {
        let label = self.label();
        let has = |word| label.split('-').any(|own| own == word) || word == self.kv_offloading;
        partial.split_terminator('-').all(has)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn arm(fields: Value) -> Arm {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_range_doubles_and_includes_its_end() {
        assert_eq!(arm(json!({"tp": 1, "conc-start": 4, "conc-end": 48})).concurrencies(), [4, 8, 16, 32, 48]);
        assert_eq!(arm(json!({"tp": 1, "conc-start": 4, "conc-end": 4})).concurrencies(), [4]);
        assert!(arm(json!({"tp": 1, "conc-start": 0, "conc-end": 4})).concurrencies().is_empty());
    }

    #[test]
    fn a_label_names_only_what_is_not_the_default() {
        assert_eq!(arm(json!({"tp": 8, "ep": 1, "kv-offloading": "none"})).label(), "tp8");
        let offloaded = json!({"tp": 4, "ep": 4, "dp-attn": true, "spec-decoding": "mtp", "kv-offloading": "dram",
            "kv-offload-backend": {"name": "hicache"}});
        assert_eq!(arm(offloaded).label(), "tp4-ep4-dpa-mtp-hicache");
    }
}
