//! End-to-end tests of the `pipe` binary, one module a behaviour.

mod support;
mod trace_sizes;
