//! A Magpie benchmark as a pipeline.

mod config;
mod launch;

use std::num::NonZeroU32;

use anyhow::{Context, ensure};
use serde_json::Value;

use self::config::Config;
use super::draft::{Draft, Section};

pub fn convert(config: Value) -> anyhow::Result<Draft> {
    let mut config = Config(config);
    ensure!(
        config.switch("agentx")?,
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
        params.set_given(param, config.text(path));
    }
    if let Some(mode) = config.text("agentx.mode") {
        ensure!(matches!(&*mode, "canonical" | "fast"), "agentx.mode is {mode}, not canonical or fast");
        params.set("mode", mode);
    }
    for (path, param) in [("envs.MAX_MODEL_LEN", "context"), ("envs.DURATION", "duration")] {
        params.set_given(param, config.number::<u32>(path)?);
    }
    params.set_given("max_error_rate", config.number::<f64>("agentx.failed_request_threshold")?);
    let ready_seconds = config.number::<u32>("server_lifecycle.server_ready_timeout_s")?;
    params.set_given("ready_timeout", ready_seconds.map(|seconds| format!("{seconds}s")));
    let mut sweep = Section::default();
    let in_envs = config.number::<NonZeroU32>("envs.CONC")?;
    sweep.set("conc", vec![config.number("agentx.concurrency")?.or(in_envs).map_or(32, NonZeroU32::get)]);

    launch::convert(&mut config, &framework, &mut params)?;
    profiler(&mut config, &mut params)?;
    config.leave_out_the_rest(&mut params);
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
    } else {
        params.set_given("inferencex_commit", commit);
    }
    Ok(())
}

/// The params of a capture have Magpie's names.
fn profiler(config: &mut Config, params: &mut Section) -> anyhow::Result<()> {
    const TORCH: &str = "profiler.torch_profiler";
    if !config.switch(&format!("{TORCH}.enabled"))? {
        config.take(TORCH);
        return Ok(());
    }
    params.set("profile", true);
    for name in ["num_steps", "num_profiles"] {
        params.set_given(name, config.number::<u32>(&format!("{TORCH}.{name}"))?);
    }
    for name in ["start_seconds", "interval_seconds", "capture_timeout_seconds", "flush_timeout_seconds"] {
        params.set_given(name, config.number::<f64>(&format!("{TORCH}.{name}"))?);
    }
    if config.switch(&format!("{TORCH}.detailed_annotations"))? {
        params.set("detailed_annotations", true);
    }
    if config.switch("profiler.tracelens.enabled")? {
        params.set("tracelens", true);
        params.set_given("tracelens_gpu_arch", config.text("profiler.tracelens.gpu_arch_config"));
    } else {
        config.take("profiler.tracelens");
    }
    Ok(())
}
