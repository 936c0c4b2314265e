//! Reading stored runs: finding one, and turning its record into measured points.

pub(crate) mod figure;
mod find;
pub(crate) mod history;
pub(crate) mod point;
pub(crate) mod receipt;
pub(crate) mod record;

pub use find::{find, newest_first};
