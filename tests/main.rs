//! End-to-end tests of the `pipe` binary, one module a behaviour.

mod attach;
mod drain_faults;
mod import;
mod inferencex_command;
mod inferencex_recipes;
mod power_figures;
mod power_sampler;
mod profile_check;
mod profile_series;
mod rollup_engines;
mod rollup_rows;
mod rollup_verdicts;
mod inferencex_runs;
mod support;
mod trace_sizes;
