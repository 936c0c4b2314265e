//! End-to-end tests of the `pipe` binary, one module a behaviour.

mod attach;
mod drain_faults;
mod engine_presets;
mod fetch_stages;
mod import;
mod inferencex_command;
mod inferencex_recipes;
mod inferencex_runs;
mod main_job;
mod power_figures;
mod power_sampler;
mod profile_check;
mod profile_series;
mod real_vllm;
mod replay_faults;
mod rollup_engines;
mod rollup_rows;
mod rollup_verdicts;
mod support;
mod trace_sizes;
