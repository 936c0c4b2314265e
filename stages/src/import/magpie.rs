//! A Magpie benchmark as a pipeline. Each key that is carried over is taken out, so what remains was not.

use std::num::NonZeroU32;

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use toml::Table;

use super::draft::{Draft, Section};
use crate::options::Options;
use crate::yaml::plain;

/// Variables that Magpie keeps from the server, and that `pipe` derives or has no use for.
const RESERVED: [&str; 25] = [
    "MODEL",
    "FRAMEWORK",
    "IMAGE",
    "PRECISION",
    "EXP_NAME",
    "TP",
    "PP",
    "PP_SIZE",
    "EP",
    "EP_SIZE",
    "DCP_SIZE",
    "PCP_SIZE",
    "DP_ATTENTION",
    "SPEC_DECODING",
    "TOTAL_CPU_DRAM_GB",
    "THINKING_MODE",
    "RUN_EVAL",
    "EVAL_ONLY",
    "PORT",
    "ISL",
    "OSL",
    "RANDOM_RANGE_RATIO",
    "ENABLE_AGENTX_POWER",
    "REQUIRE_POWER",
    "BENCHMARK_BASE_URL",
];

struct Config(Value);

impl Config {
    /// `path` is dotted, and starts below `benchmark`.
    fn take(&mut self, path: &str) -> Option<Value> {
        let pointer = format!("/benchmark/{}", path.replace('.', "/"));
        self.0.pointer_mut(&pointer).map(Value::take).filter(|value| !value.is_null() && value != "")
    }

    fn text(&mut self, path: &str) -> Option<String> {
        self.take(path).as_ref().map(plain)
    }

    fn number<T: std::str::FromStr>(&mut self, path: &str) -> anyhow::Result<Option<T>> {
        let parse = |text: String| text.parse().ok().with_context(|| format!("benchmark.{path} cannot be {text}"));
        self.text(path).map(parse).transpose()
    }

    fn list(&mut self, path: &str) -> anyhow::Result<Vec<String>> {
        match self.take(path) {
            Some(Value::Array(items)) => Ok(items.iter().map(plain).collect()),
            Some(_) => bail!("benchmark.{path} should be a list"),
            None => Ok(Vec::new()),
        }
    }

    fn table(&mut self, path: &str) -> anyhow::Result<Vec<(String, String)>> {
        match self.take(path) {
            Some(Value::Object(table)) => Ok(table
                .iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.clone(), plain(value)))
                .collect()),
            Some(_) => bail!("benchmark.{path} should be a mapping"),
            None => Ok(Vec::new()),
        }
    }

    /// Magpie writes a switch as a word or as a mapping, which is on unless its `enabled` says otherwise.
    fn switch(&mut self, path: &str) -> bool {
        let is_table = self.0.pointer(&format!("/benchmark/{}", path.replace('.', "/"))).is_some_and(Value::is_object);
        let word = if is_table { self.text(&format!("{path}.enabled")) } else { self.text(path) };
        let on = word.map_or(is_table, |word| matches!(&*word.to_lowercase(), "true" | "enable" | "enabled" | "1"));
        if !on {
            self.take(path);
        }
        on
    }
}

pub fn convert(config: Value) -> anyhow::Result<Draft> {
    let mut config = Config(config);
    ensure!(
        config.switch("agentx"),
        "this benchmark does not enable `agentx`, and only AgentX benchmarks are imported"
    );
    let framework = config.text("framework").context("benchmark.framework is missing")?.to_lowercase();
    ensure!(matches!(&*framework, "vllm" | "sglang" | "atom"), "pipe has no preset for the framework {framework}");
    let model = config.text("model").context("benchmark.model is missing")?;
    let run_mode = config.text("run_mode").unwrap_or_else(|| "docker".into()).to_lowercase();
    ensure!(matches!(&*run_mode, "docker" | "local"), "run_mode is {run_mode}, and pipe has docker and local");

    let mut params = Section::default();
    params.set("preset", &*framework);
    params.set("model", &*model);
    params.set("run_mode", run_mode);
    recipe(&mut config, &mut params)?;
    for (path, param) in [
        ("docker_image", "image"),
        ("envs.MODEL_PATH", "model_path"),
        ("envs.MODEL_PREFIX", "model_prefix"),
        ("agentx.launch_overrides.executable", "server_python"),
    ] {
        config.text(path).into_iter().for_each(|value| params.set(param, value));
    }
    if let Some(mode) = config.text("agentx.mode") {
        ensure!(matches!(&*mode, "canonical" | "fast"), "agentx.mode is {mode}, not canonical or fast");
        params.set("mode", mode);
    }
    for (path, param) in [("envs.MAX_MODEL_LEN", "context"), ("envs.DURATION", "duration")] {
        config.number::<u32>(path)?.into_iter().for_each(|value| params.set(param, value));
    }
    if let Some(limit) = config.number::<f64>("agentx.failed_request_threshold")? {
        params.set("max_error_rate", limit);
    }
    if let Some(seconds) = config.number::<u32>("server_lifecycle.server_ready_timeout_s")? {
        params.set("ready_timeout", format!("{seconds}s"));
    }
    let mut sweep = Section::default();
    let in_envs = config.number::<NonZeroU32>("envs.CONC")?;
    sweep.set("conc", vec![config.number("agentx.concurrency")?.or(in_envs).map_or(32, NonZeroU32::get)]);

    launch(&mut config, &mut params)?;
    profiler(&mut config, &mut params)?;
    list_remaining(&config.0, "", &mut params);
    Ok(Draft { description: format!("AgentX of {model} on {framework}"), params, sweeps: vec![sweep] })
}

/// Magpie finds a recipe by model, framework, precision and GPU, and InferenceX's names hold the last two.
fn recipe(config: &mut Config, params: &mut Section) -> anyhow::Result<()> {
    let precision = config.text("precision").unwrap_or_else(|| "fp8".into()).to_lowercase();
    let gpu = config.text("runner_type").map(|gpu| format!("{}-", gpu.to_lowercase())).unwrap_or_default();
    params.set("recipe", config.text("agentx.recipe").unwrap_or_else(|| format!("*-{precision}-{gpu}*")));

    let mut words = Vec::new();
    for (key, value) in config.table("agentx.selector")? {
        match (&*key.replace('_', "-"), &*value) {
            ("tp", size) => words.push(format!("tp{size}")),
            (name @ ("pp" | "ep" | "dcp-size" | "pcp-size"), size) if size != "1" => {
                words.push(format!("{}{size}", name.trim_end_matches("-size")));
            }
            ("dp-attn", "true") => words.push("dpa".into()),
            ("spec-decoding" | "kv-offloading" | "kv-offload-backend", word)
                if word != "none" && !word.contains('{') =>
            {
                words.push(word.into());
            }
            _ => params
                .leave_out(format!("benchmark.agentx.selector.{key}; if several variants match, a run lists them")),
        }
    }
    if !words.is_empty() {
        params.set("variant", words.join("-"));
    }
    let commit = config.text("inferencex_ref");
    if let Some(path) = config.text("inferencex_path") {
        params.set("inferencex_repo", camino::absolute_utf8(path)?.as_str());
        params.set("inferencex_commit", commit.unwrap_or_else(|| "HEAD".into()));
    } else if let Some(commit) = commit {
        params.set("inferencex_commit", commit);
    }
    Ok(())
}

fn launch(config: &mut Config, params: &mut Section) -> anyhow::Result<()> {
    const OVERRIDES: &str = "agentx.launch_overrides";
    config.take(&format!("{OVERRIDES}.version"));
    let (mut server_args, mut server_env, mut client_env) = (Table::new(), Table::new(), Table::new());
    for option in config.list(&format!("{OVERRIDES}.remove_args"))? {
        server_args.insert(option.trim_start_matches("--").to_owned(), false.into());
    }
    for table in ["envs".to_owned(), format!("{OVERRIDES}.env")] {
        for (name, value) in config.table(&table)? {
            let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
            if is_secret(&name) {
                params.leave_out(format!("benchmark.{table}.{name}; secrets are taken from your environment"));
            } else if name.ends_with("_VISIBLE_DEVICES") {
                params.leave_out(format!("benchmark.{table}.{name}; use `pipe run --gpus`"));
            } else if RESERVED.contains(&&*name) || starts(&["KV_OFFLOAD", "AGENTX_", "SCENARIO_"]) {
                params.leave_out(format!("benchmark.{table}.{name}"));
            } else if starts(&["EXTRA_"]) && name.ends_with("_ARGS") {
                let words = shlex::split(&value).with_context(|| format!("{name} has an unclosed quote"))?;
                add_options(&words, &mut server_args, params)?;
            } else if starts(&["AIPERF_", "AGENTIC_", "WEKA_"]) {
                client_env.insert(name, value.into());
            } else {
                server_env.insert(name, value.into());
            }
        }
    }
    add_options(&config.list(&format!("{OVERRIDES}.append_args"))?, &mut server_args, params)?;
    for (name, table) in [("server_args", server_args), ("server_env", server_env), ("client_env", client_env)] {
        if !table.is_empty() {
            params.set(name, table);
        }
    }

    let absent =
        config.list(&format!("{OVERRIDES}.absent_source_files"))?.into_iter().map(|path| (path, "absent".into()));
    let files = config.table(&format!("{OVERRIDES}.source_files"))?.into_iter().chain(absent);
    let overlays: Table = files.map(|(path, sha256)| (path, sha256.into())).collect();
    if !overlays.is_empty() {
        params.set("overlays", overlays);
    }
    Ok(())
}

fn is_secret(name: &str) -> bool {
    let name = name.to_uppercase().replace('-', "_");
    name.ends_with("TOKEN") || ["API_KEY", "ACCESS_KEY", "SECRET", "PASSWORD"].iter().any(|word| name.contains(word))
}

/// `--a 1 --b --c=x` as the table `{ a = "1", b = true, c = "x" }`.
fn add_options(words: &[String], options: &mut Table, params: &mut Section) -> anyhow::Result<()> {
    ensure!(words.first().is_none_or(|word| word.starts_with('-')), "server arguments should start with an option");
    for (flag, values) in Options::parse(words).iter() {
        let name = flag.strip_prefix("--").unwrap_or(flag);
        if is_secret(name) {
            params.leave_out(format!("the server option {flag}, which is a secret"));
            continue;
        }
        let value = match values {
            [] => true.into(),
            [value] => value.as_str().into(),
            _ => values.to_vec().into(),
        };
        options.insert(name.to_owned(), value);
    }
    Ok(())
}

/// The params of a capture have Magpie's names.
fn profiler(config: &mut Config, params: &mut Section) -> anyhow::Result<()> {
    const TORCH: &str = "profiler.torch_profiler";
    if config.take(&format!("{TORCH}.enabled")).is_none_or(|enabled| enabled != true) {
        config.take(TORCH);
        return Ok(());
    }
    params.set("profile", true);
    for name in ["num_steps", "num_profiles"] {
        config.number::<u32>(&format!("{TORCH}.{name}"))?.into_iter().for_each(|count| params.set(name, count));
    }
    for name in ["start_seconds", "interval_seconds", "capture_timeout_seconds", "flush_timeout_seconds"] {
        config.number::<f64>(&format!("{TORCH}.{name}"))?.into_iter().for_each(|seconds| params.set(name, seconds));
    }
    if config.switch(&format!("{TORCH}.detailed_annotations")) {
        params.set("detailed_annotations", true);
    }
    if config.switch("profiler.tracelens.enabled") {
        params.set("tracelens", true);
        config
            .text("profiler.tracelens.gpu_arch_config")
            .into_iter()
            .for_each(|path| params.set("tracelens_gpu_arch", path));
    } else {
        config.take("profiler.tracelens");
    }
    Ok(())
}

/// Names the keys that were not taken, but for those that ask for nothing. Values may be secret, so none is shown.
fn list_remaining(value: &Value, path: &str, params: &mut Section) {
    match value {
        Value::Null | Value::Bool(false) => {}
        Value::Array(items) if items.is_empty() => {}
        Value::Object(_) if value["enabled"] == false => {}
        Value::Object(table) => {
            table.iter().for_each(|(key, value)| list_remaining(value, &format!("{path}.{key}"), params))
        }
        _ => params.leave_out(&path[1..]),
    }
}
