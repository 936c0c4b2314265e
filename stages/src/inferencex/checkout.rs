//! Finding the project in an InferenceX checkout, whichever layout it has.

use anyhow::{bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

pub const LIBRARY: &str = "benchmarks/benchmark_lib.sh";
pub const PYTHON_CLIENT: &str = "infx/bench/agentic";
const CLIENT: &str = "utils/aiperf";
const E2E: &str = "inferencex-e2e";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// A bash library at the root builds the command.
    Legacy,
    /// The same in `inferencex-e2e/`, with recipe files.
    E2e,
    /// As `E2e`, but a Python package builds the command.
    Python,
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
        if e2e.join(PYTHON_CLIENT).is_dir() {
            return Ok(Self { layout: Layout::Python, root: e2e });
        }
        match (e2e.join(LIBRARY).is_file(), e2e != tree && tree.join(LIBRARY).is_file()) {
            (true, false) => Ok(Self { layout: Layout::E2e, root: e2e }),
            (false, true) => Ok(Self { layout: Layout::Legacy, root: tree }),
            (true, true) => bail!("unknown InferenceX layout: both {LIBRARY} and {E2E}/{LIBRARY} exist"),
            (false, false) => bail!(
                "unknown InferenceX layout: it has none of {LIBRARY} (legacy), {E2E}/{LIBRARY} (e2e) and \
                 {E2E}/{PYTHON_CLIENT} (python)"
            ),
        }
    }

    /// The AIPerf submodule's path in the repository.
    pub fn submodule(&self) -> String {
        match self.layout {
            Layout::Legacy => CLIENT.to_owned(),
            Layout::E2e | Layout::Python => format!("{E2E}/{CLIENT}"),
        }
    }
}
