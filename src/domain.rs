//! All that the engine takes from the `pipe-stages` crate, and all that it knows of LLMs.

pub use pipe_stages::http::agent as http_agent;
pub use pipe_stages::outcome::SIMULATED;
pub use pipe_stages::regression::{Regression, judge_run as find_regressions};
pub use pipe_stages::report::write_for_run as write_report;
pub use pipe_stages::runs::{find as find_run, newest_first as stored_runs};
pub use pipe_stages::secret::shown_swept as without_credentials;
pub use pipe_stages::text::print;
pub use pipe_stages::values::plain;
pub use pipe_stages::{Command, LIBRARY, add_template_functions};

/// Where models are kept and how they are reached. Like proxy settings, they go to every stage and into no key.
pub const HUB_SETTINGS: &[&str] = &[
    "HF_HOME",
    "HF_ENDPOINT",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "HF_HUB_DISABLE_XET",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_ETAG_TIMEOUT",
];

/// Where a model's own code is unpacked. By default that is in `HF_HOME`, which a container may be unable to write.
pub const MODEL_CODE_FOLDER: &str = "HF_MODULES_CACHE";

/// A caller who sets one of these expects it to reach a server or a client.
pub const TUNING_VARIABLES: &[&str] = &["VLLM_*", "SGLANG_*", "AIPERF_*"];

/// What `pipe init` starts from.
pub const MAIN_PIPELINE: &str = "agentx";
