//! Finding the project in an InferenceX checkout, whichever layout it has.

use anyhow::{bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

pub const LIBRARY: &str = "benchmarks/benchmark_lib.sh";
pub const CLIENT: &str = "utils/aiperf";
const E2E: &str = "inferencex-e2e";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Legacy,
    E2e,
}

#[derive(Debug)]
pub struct Checkout {
    pub layout: Layout,
    /// The folder that holds `benchmarks/` and `configs/`.
    pub root: Utf8PathBuf,
}

impl Checkout {
    pub fn open(tree: &Utf8Path) -> anyhow::Result<Self> {
        ensure!(tree.is_dir(), "{tree} is not a folder");
        let tree = tree.canonicalize_utf8()?;
        let e2e = if tree.file_name() == Some(E2E) { tree.clone() } else { tree.join(E2E) };
        ensure!(
            !e2e.join("infx/bench/agentic").is_dir(),
            "this InferenceX has the e2e layout with the Python client ({E2E}/infx/bench/agentic), which pipe does not \
             support: use a commit whose {LIBRARY} defines build_replay_cmd"
        );
        match (e2e.join(LIBRARY).is_file(), e2e != tree && tree.join(LIBRARY).is_file()) {
            (true, false) => Ok(Self { layout: Layout::E2e, root: e2e }),
            (false, true) => Ok(Self { layout: Layout::Legacy, root: tree }),
            (true, true) => bail!("unknown InferenceX layout: both {LIBRARY} and {E2E}/{LIBRARY} exist"),
            (false, false) => {
                bail!("unknown InferenceX layout: neither {LIBRARY} (legacy) nor {E2E}/{LIBRARY} (e2e) exists")
            }
        }
    }

    /// The AIPerf submodule's path in the repository.
    pub fn submodule(&self) -> String {
        match self.layout {
            Layout::Legacy => CLIENT.to_owned(),
            Layout::E2e => format!("{E2E}/{CLIENT}"),
        }
    }
}
