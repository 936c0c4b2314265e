//! InferenceX's tables of accepted lengths, and which of them is a draft's.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use camino::Utf8Path;
use serde::Deserialize;
use serde_json::Value;

use super::acceptance::Draft;
use crate::yaml;

const FOLDER: &str = "infx/golden_al_distribution";
/// Newer checkouts list their tables in this file. In older ones, a table's name says what it is for.
const INDEX: &str = "identities.yaml";

#[derive(Deserialize)]
struct Identity {
    select: Selector,
}

#[derive(Deserialize)]
struct Selector {
    model_prefixes: Vec<String>,
    method: String,
    #[serde(flatten)]
    conditions: BTreeMap<String, String>,
}

/// The mean accepted length, unless this draft is verified for real.
pub fn length(draft: &Draft, root: &Utf8Path, prefix: &str, thinking: &str) -> anyhow::Result<Option<f64>> {
    if draft.adaptive {
        return Ok(None);
    }
    let index = root.join(FOLDER).join(INDEX);
    let name = if index.exists() { listed(draft, prefix, &yaml::read(&index)?)? } else { named(draft, prefix)? };
    let file = format!("{FOLDER}/{name}.yaml");
    ensure!(root.join(&file).is_file(), "InferenceX has no acceptance table {file}");
    let tokens = draft.tokens.context("the server's arguments give no number of draft tokens")?;
    let mut table: BTreeMap<String, Value> = yaml::read(&root.join(&file))?;
    table.retain(|name, _| name != "collection" && name != "source_run");
    ensure!(table.len() == 1, "{file} should hold one model");
    let length = table.values().find_map(|modes| modes[thinking][tokens.to_string()].as_f64());
    let length = length.with_context(|| format!("{file} has no {thinking} length for {tokens} draft tokens"))?;
    ensure!((1.0..=tokens as f64 + 1.0).contains(&length), "{file}: {tokens} draft tokens cannot yield {length}");
    Ok(Some(length))
}

fn method<'a>(draft: &'a Draft, prefix: &str) -> &'a str {
    match draft.method.as_str() {
        "eagle" | "nextn" if prefix == "minimaxm3" => "eagle3",
        // SGLang's names for the model's own MTP head.
        "eagle" | "nextn" => "mtp",
        method => method,
    }
}

fn is_gqa(draft: &Draft) -> bool {
    draft.model.to_lowercase().contains("gqa")
}

fn named(draft: &Draft, prefix: &str) -> anyhow::Result<String> {
    let method = method(draft, prefix);
    let suffix = match (prefix, method, draft.sampling.as_str()) {
        ("dsv4" | "dsv4dspark" | "dsv4dsparkprob", "dspark", _) => return Ok("dsv4-pro-0813-dspark".to_owned()),
        ("minimaxm3", "eagle3", _) if is_gqa(draft) => "_gqa",
        ("kimik3", "dspark", "probabilistic") => "_probabilistic_sample_method_block_rejection_sample_method",
        ("kimik3", "dspark", sampling) if sampling != "greedy" => {
            bail!("Kimi K3's tables need draft_sample_method to be greedy or probabilistic")
        }
        _ => "",
    };
    Ok(format!("{prefix}_{method}{suffix}"))
}

/// Of the tables whose conditions hold, the one with the most.
fn listed(draft: &Draft, prefix: &str, index: &BTreeMap<String, Identity>) -> anyhow::Result<String> {
    let method = method(draft, prefix);
    let fact = |name: &str| match (name, draft.kv_cache_dtype.as_str()) {
        ("draft_family", _) => Ok(if is_gqa(draft) { "gqa" } else { "default" }),
        ("draft_sample", _) => Ok(draft.sampling.as_str()),
        ("verify", _) => Ok(draft.verification.as_str()),
        ("draft_kv_cache_dtype", "fp8_e4m3") => Ok("fp8"),
        ("draft_kv_cache_dtype", "bfloat16") => Ok("bf16"),
        ("draft_kv_cache_dtype", dtype) => Ok(dtype),
        _ => bail!("{INDEX} chooses a table by `{name}`, which pipe does not know"),
    };
    let mut fitting = Vec::new();
    for (name, Identity { select }) in index {
        if select.method == method && select.model_prefixes.iter().any(|known| known == prefix) {
            let holds = select.conditions.iter().map(|(name, wanted)| Ok(fact(name)? == wanted));
            if !holds.collect::<anyhow::Result<Vec<_>>>()?.contains(&false) {
                fitting.push((select.conditions.len(), name));
            }
        }
    }
    fitting.sort();
    match fitting[..] {
        [] => bail!("InferenceX has no acceptance table for {prefix} with this {method} draft"),
        [.., (next, other), (most, name)] if next == most => bail!("the acceptance tables {other} and {name} both fit"),
        [.., (_, name)] => Ok(name.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const VLLM_OPTION: &str = "speculative-config";

    fn table(engine: &str, prefix: &str, args: Value) -> anyhow::Result<String> {
        named(&Draft::of(engine, args.as_object().unwrap())?.unwrap(), prefix)
    }

    #[test]
    fn each_engine_s_spelling_finds_the_same_table() {
        assert_eq!(table("sglang", "glm5.2", json!({"speculative-algorithm": "EAGLE"})).unwrap(), "glm5.2_mtp");
        assert_eq!(table("atom", "glm5.2", json!({"method": "mtp"})).unwrap(), "glm5.2_mtp");
        assert_eq!(table("vllm", "glm5.2", json!({VLLM_OPTION: r#"{"method":"mtp"}"#})).unwrap(), "glm5.2_mtp");
    }

    #[test]
    fn some_families_have_several_tables() {
        let gqa = json!({VLLM_OPTION: {"method": "eagle3", "model": "org/Draft-GQA"}});
        assert_eq!(table("vllm", "minimaxm3", gqa).unwrap(), "minimaxm3_eagle3_gqa");
        assert_eq!(table("sglang", "dsv4", json!({"speculative-algo": "DSPARK"})).unwrap(), "dsv4-pro-0813-dspark");
        assert!(table("atom", "kimik3", json!({"method": "dspark"})).unwrap().starts_with("kimik3_dspark_prob"));
        assert!(table("vllm", "kimik3", json!({VLLM_OPTION: {"method": "dspark"}})).is_err());
    }

    #[test]
    fn the_index_gives_the_most_particular_table_that_fits() {
        let select = |more: &str| format!(r#"{{"select": {{"model_prefixes": ["m"], "method": "dspark"{more}}}}}"#);
        let (sampled, standard) = (r#", "draft_sample": "probabilistic""#, r#", "verify": "standard""#);
        let index =
            format!(r#"{{"block": {}, "standard": {}}}"#, select(sampled), select(&[sampled, standard].concat()));
        let table = |engine, args: Value| {
            listed(&Draft::of(engine, args.as_object().unwrap())?.unwrap(), "m", &serde_json::from_str(&index)?)
        };
        let mut vllm = json!({VLLM_OPTION: {"method": "dspark"}});
        assert!(table("vllm", vllm.clone()).unwrap_err().to_string().contains("no acceptance table"));
        vllm[VLLM_OPTION]["draft_sample_method"] = "probabilistic".into();
        assert_eq!(table("vllm", vllm.clone()).unwrap(), "standard");
        vllm[VLLM_OPTION]["rejection_sample_method"] = "synthetic".into();
        assert_eq!(table("vllm", vllm).unwrap(), "block");
        assert_eq!(table("atom", json!({"method": "dspark"})).unwrap(), "block");
    }
}
