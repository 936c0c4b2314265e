//! Rendering a unit's templates.
//!
//! For its key, a unit is rendered with placeholders for paths and run-time values, and each path that it reads is
//! noted. To run, it is rendered again with the real ones. Both go through the same code.

mod check;
mod files;
mod given;
mod renderer;
mod scope;
mod spec;

use std::sync::Arc;

use camino::Utf8PathBuf;
use pipe_cache::{Digest, Hit, Item};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::check::{Checked, check};
pub use self::renderer::{decide, render};
pub use self::spec::{BASH, Command, Container, Ready, Spec};
use crate::graph::{Place, UnitId};

/// A finished unit, as later ones see it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Made {
    pub key: Digest,
    pub hit: Hit,
    pub folder: Utf8PathBuf,
    /// What later keys hold for each output.
    pub identities: Vec<Digest>,
    /// The outputs of companions that failed.
    pub failed: Vec<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Dep {
    Made(Arc<Made>),
    Failed,
    /// In a plan: it would run. Its key may be known, and so may the identities of outputs fingerprinted by it.
    Planned {
        key: Option<Digest>,
        identities: Vec<Option<Digest>>,
    },
}

/// A dep that is absent has not been looked at yet.
pub type Upstream = FxHashMap<UnitId, Dep>;

/// A path that a template asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    File(Utf8PathBuf),
    Out(Place),
    Record(UnitId),
    Shared(Utf8PathBuf),
    Executable,
}

/// What a member has only while it runs.
#[derive(Clone)]
pub struct Live {
    pub out: String,
    pub log: String,
    pub port: u32,
    pub url: String,
    pub gpus: Vec<String>,
}

/// Each member's probes' outputs.
pub type Probed = Vec<Vec<Option<String>>>;

pub enum Mode {
    Key,
    /// Real paths, before anything runs: for probes.
    Probe,
    Run(Vec<Live>),
}

#[derive(Clone)]
pub struct Rendered {
    /// One for each member.
    pub specs: Vec<Spec>,
    /// In the order of their placeholders.
    pub reads: Vec<Read>,
    /// Plain files as they were when it was rendered.
    pub seen: FxHashMap<Utf8PathBuf, Item>,
    /// Some field was left out, since it reads what is not known yet.
    pub incomplete: bool,
}
