//! End-to-end tests of the `pipe` binary, one module a behaviour.

mod drain_faults;
mod inferencex_command;
mod inferencex_recipes;
mod support;
mod trace_sizes;
