//! What the store keeps about a successful attempt.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Digest, Ingredients};

/// Names one execution, and its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct AttemptId(u64);

impl AttemptId {
    pub(crate) const DIGITS: usize = 16;

    pub fn random() -> Self {
        // The standard hasher is seeded by the system, so processes that start together differ.
        Self(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id()))
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for AttemptId {
    type Err = std::num::ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(hex, 16).map(Self)
    }
}

impl From<AttemptId> for String {
    fn from(id: AttemptId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for AttemptId {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        hex.parse()
    }
}

/// One folder of an attempt that later stages can read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    /// Relative to the attempt's folder.
    pub folder: String,
    pub digest: Digest,
    /// It links to something outside itself, so its digest does not cover all that a reader sees.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub links_outside: bool,
    /// Its parsed `data.json`, which outlives eviction as its digest does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<std::sync::Arc<serde_json::Value>>,
}

impl Output {
    pub const MAIN: &str = "out";
    pub const SERVICES: &str = "services";
}

/// `entry.json` in the attempt's folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub format: u32,
    pub key: Digest,
    pub pipeline: String,
    pub stage: String,
    /// The automatic gc spares it.
    pub precious: bool,
    pub bytes: u64,
    pub ingredients: Ingredients,
    #[serde(flatten)]
    pub hit: Hit,
}

impl Entry {
    pub const FORMAT: u32 = 1;
}

/// What a run needs to know of an entry in order to skip its stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hit {
    pub attempt: AttemptId,
    /// Unix time in milliseconds.
    pub taken_ms: i64,
    pub took_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_ms: Option<u64>,
    /// Other attempts whose paths its outputs hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub points_into: Vec<AttemptId>,
    /// It links to files of the user's, so it serves only where those have the same paths: this is their digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_paths: Option<Digest>,
    /// Of the folder [`Output::SERVICES`], which later stages can read in the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub services: Option<Digest>,
    /// The first is [`Output::MAIN`].
    pub outputs: Vec<Output>,
}

impl Hit {
    /// The text of the key's link. For most stages it says all, so that a hit costs one `readlink`.
    pub(crate) fn to_link(&self) -> String {
        match &self.outputs[..] {
            [Output { digest, links_outside: false, data: None, .. }]
                if self.idle_ms.is_none() && self.services.is_none() && self.points_into.is_empty() =>
            {
                format!("{} {} {} {digest}", self.attempt, self.taken_ms, self.took_ms)
            }
            _ => self.attempt.to_string(),
        }
    }

    pub(crate) fn from_link(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let (attempt, taken_ms, took_ms) =
            (words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let output = Output {
            folder: Output::MAIN.into(),
            digest: words.next()?.parse().ok()?,
            links_outside: false,
            data: None,
        };
        Some(Self {
            attempt,
            taken_ms,
            took_ms,
            idle_ms: None,
            input_paths: None,
            services: None,
            points_into: Vec::new(),
            outputs: vec![output],
        })
    }
}
