//! Simulated acceptance of draft tokens.
//!
//! AgentX prompts are synthetic text, on which a draft model's real acceptance means nothing. So InferenceX has the
//! engine accept a fixed mean length, measured on real text and kept in a table for each model and method.

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::library::Env;
use crate::values::plain;

type Options = Map<String, Value>;

const VLLM_OPTION: &str = "speculative-config";
const ATOM_OPTION: &str = "spec-decode-acceptance-length";

/// How a server speculates.
#[derive(Debug, PartialEq)]
pub struct Draft {
    pub method: String,
    pub tokens: Option<u64>,
    pub model: String,
    /// How draft tokens are sampled, how they are verified, and the type of the draft's KV cache. Empty if unknown.
    pub sampling: String,
    pub verification: String,
    pub kv_cache_dtype: String,
    /// vLLM then verifies a varying number of tokens, which InferenceX does not simulate.
    pub adaptive: bool,
}

fn vllm_config(args: &Options) -> anyhow::Result<Options> {
    match args.get(VLLM_OPTION) {
        None | Some(Value::Bool(false)) => Ok(Options::new()),
        Some(config) => serde_json::from_str(&plain(config)).context("speculative-config is not a JSON object"),
    }
}

impl Draft {
    pub fn of(engine: &str, args: &Options) -> anyhow::Result<Option<Self>> {
        let config = if engine == "vllm" { &vllm_config(args)? } else { args };
        let text = |name: &str| config.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (method, tokens, model, sampling) = match engine {
            "vllm" => (text("method"), "num_speculative_tokens", text("model"), text("draft_sample_method")),
            "atom" => (text("method"), "num-speculative-tokens", text("draft-model"), "probabilistic".to_owned()),
            _ => {
                let spellings = ["speculative-algorithm", "speculative-algo"].map(text);
                let method =
                    spellings.iter().find(|method| !method.is_empty()).cloned().unwrap_or_default().to_lowercase();
                let tokens = match method.as_str() {
                    "dspark" => "speculative-dspark-block-size",
                    "dflash" => "speculative-num-draft-tokens",
                    _ => "speculative-num-steps",
                };
                (method, tokens, text("speculative-draft-model-path"), String::new())
            }
        };
        let speculates = if engine == "vllm" { !config.is_empty() } else { !method.is_empty() };
        // That one counts the token that is verified along with the draft.
        let undrafted = u64::from(tokens == "speculative-num-draft-tokens");
        let tokens = config.get(tokens).and_then(|tokens| plain(tokens).parse::<u64>().ok()?.checked_sub(undrafted));
        let verification = match (engine, text("rejection_sample_method").as_str()) {
            ("atom", _) => "",
            ("vllm", "synthetic") => "block",
            ("vllm", method) if !method.is_empty() => method,
            _ if config.get("speculative-use-block-verification").is_some_and(|on| on == true) => "block",
            _ => "standard",
        }
        .to_owned();
        let kv_cache_dtype = if engine == "vllm" { text("kv_cache_dtype") } else { String::new() };
        let adaptive = config.get("enable_adaptive_verification").is_some_and(|on| on == true);
        let method = method.to_lowercase();
        Ok(speculates.then_some(Self { method, tokens, model, sampling, verification, kv_cache_dtype, adaptive }))
    }

    /// The separate draft model, unless there is none or it is a folder.
    pub fn hub_model(&self) -> Option<&str> {
        Some(&*self.model).filter(|model| !model.is_empty() && !model.starts_with('/'))
    }
}

/// Whether an option or variable is one of those that `simulation` sets.
pub fn is_simulation(name: &str) -> bool {
    name.starts_with("SGLANG_SIMULATE_ACC_") || name.replace('_', "-") == ATOM_OPTION
}

/// The options and variables that make an engine started with `args` accept `length` tokens a step, or verify for real.
pub fn simulation(engine: &str, length: Option<f64>, args: &Options) -> anyhow::Result<(Options, Env)> {
    let (mut options, mut env) = (Options::new(), Env::new());
    match (engine, length) {
        ("vllm", _) => {
            let mut config = vllm_config(args)?;
            if let Some(length) = length {
                config.insert("rejection_sample_method".into(), json!("synthetic"));
                config.insert("synthetic_acceptance_length".into(), json!(length));
            } else if config.shift_remove("synthetic_acceptance_length").is_some() {
                config.insert("rejection_sample_method".into(), json!("block"));
            }
            options.extend((!config.is_empty()).then(|| (VLLM_OPTION.into(), config.into())));
        }
        ("atom", Some(length)) => options.extend([(ATOM_OPTION.into(), json!(length))]),
        (_, Some(length)) => {
            let settings =
                [("LEN", &*length.to_string()), ("METHOD", "match-expected"), ("TOKEN_MODE", "real-draft-token")];
            env.extend(settings.map(|(name, value)| (format!("SGLANG_SIMULATE_ACC_{name}"), value.to_owned())));
        }
        (_, None) => {}
    }
    Ok((options, env))
}

/// Adds `{draft}` to the options of `simulation`, where the folder of the downloaded draft model belongs.
pub fn place_draft(engine: &str, options: &mut Options) {
    let place = match engine {
        "vllm" => &mut options.entry(VLLM_OPTION).or_insert(Value::Null)["model"],
        "atom" => options.entry("draft-model").or_insert(Value::Null),
        _ => options.entry("speculative-draft-model-path").or_insert(Value::Null),
    };
    *place = "{draft}".into();
}

/// A server's variables, or its layers of options (tables or lists of words), with simulated acceptance taken out.
pub fn without_simulation(settings: Value) -> anyhow::Result<Value> {
    match settings {
        Value::Array(words) if words.iter().any(Value::is_string) => {
            let mut options = crate::options::Options::parse(&words.iter().map(plain).collect::<Vec<_>>());
            options.replace(ATOM_OPTION, Vec::new());
            if let Some(config) = options.value(VLLM_OPTION).map(|config| real_config(config.into())) {
                options.replace(&format!("--{VLLM_OPTION}"), vec![vec![plain(&config?)]]);
            }
            Ok(options.into_words().into())
        }
        Value::Array(layers) => layers.into_iter().map(without_simulation).collect(),
        Value::Object(mut table) => {
            table.retain(|name, _| !is_simulation(name.trim_start_matches('-')));
            let is_config = |name: &str| name.trim_start_matches('-').replace('_', "-") == VLLM_OPTION;
            for (_, config) in table.iter_mut().filter(|(name, config)| is_config(name) && !config.is_null()) {
                *config = real_config(config.take())?;
            }
            Ok(table.into())
        }
        other => Ok(other),
    }
}

fn real_config(config: Value) -> anyhow::Result<Value> {
    let (mut real, _) = simulation("vllm", None, &Options::from_iter([(VLLM_OPTION.into(), config.clone())]))?;
    Ok(real.shift_remove(VLLM_OPTION).unwrap_or(config))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simulation_can_be_taken_out_of_any_engines_settings() {
        let synthetic = r#"{"method":"mtp","rejection_sample_method":"synthetic","synthetic_acceptance_length":2.5}"#;
        let layers = json!([
            { "speculative_config": synthetic },
            { "spec-decode-acceptance-length": 2.5, "method": "mtp" },
            { "SGLANG_SIMULATE_ACC_LEN": "2.5", "SGLANG_OTHER": "1" },
            null,
        ]);
        let real = json!([
            { "speculative_config": { "method": "mtp", "rejection_sample_method": "block" } },
            { "method": "mtp" },
            { "SGLANG_OTHER": "1" },
            null,
        ]);
        assert_eq!(without_simulation(layers).unwrap(), real);
        let words = json!([["--speculative-config", synthetic, "--spec-decode-acceptance-length", "2.5", "--eager"]]);
        let real =
            json!([["--speculative-config", r#"{"method":"mtp","rejection_sample_method":"block"}"#, "--eager"]]);
        assert_eq!(without_simulation(words).unwrap(), real);
    }
}
