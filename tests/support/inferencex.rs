//! Small checkouts of our own, in each of InferenceX's layouts.

use camino::{Utf8Path, Utf8PathBuf};

use super::{Project, fixture};

/// InferenceX's fork of AIPerf.
pub const HARNESS: &str = "agentx-harness==1.0.12";

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Legacy,
    E2e,
    Python,
}

impl Layout {
    fn root(self) -> &'static str {
        if self == Self::Legacy { "ix" } else { "ix/inferencex-e2e" }
    }
}

/// Writes `ix/` in the project, and returns its path.
pub fn checkout(project: &Project, layout: Layout) -> Utf8PathBuf {
    let write = |name: &str, text: &str| project.write(&format!("{}/{name}", layout.root()), text);
    let ours = |name: &str| std::fs::read_to_string(fixture("inferencex").join(name)).unwrap();
    write("configs/nvidia-master.yaml", &ours("master.yaml"));
    let library = ours("benchmark_lib.sh");
    let table = "tiny:\n  thinking_on: { 1: 1.5, 2: 2.25, 3: 2.75 }";
    match layout {
        Layout::Legacy => {
            let install = "-e \"$AIPERF_DIR\"";
            let library = library.replace(install, &format!("-r \"$AGENTIC_DIR/requirements.txt\" {install}"));
            write("benchmarks/benchmark_lib.sh", &library);
            write("utils/agentic-benchmark/requirements.txt", "tiktoken\n");
            return project.dir.join("ix");
        }
        Layout::E2e => {
            write("benchmarks/benchmark_lib.sh", &library);
            write(
                "benchmarks/runtime_settings.sh",
                "export AIPERF_WARMUP_REQUESTS_PER_LANE=10 AIPERF_LIVE_FAILED_REQUEST_THRESHOLD=0.10\n",
            );
            write("infx/golden_al_distribution/longtiny_mtp.yaml", table);
        }
        Layout::Python => {
            write("benchmarks/runtime_settings.sh", "export AIPERF_DYNAMO_SESSION_TIMEOUT_SECONDS=3600\n");
            write("infx/bench/env.py", "class InputError(Exception): pass\n");
            write("infx/bench/agentic/replay.py", &ours("replay.py"));
            write("infx/bench/agentic/venv.py", "PYTHON_VERSION = \"3.11\"\n");
            write("infx/bench/agentic/requirements.txt", &format!("# The client.\n{HARNESS}\ndatasets>=4.7.0\n"));
            let index = "tiny__mtp: { select: { model_prefixes: [longtiny], method: mtp } }";
            write("infx/golden_al_distribution/identities.yaml", index);
            write("infx/golden_al_distribution/tiny__mtp.yaml", &format!("source_run: none\n{table}"));
            write("benchmarks/single_node/srt-slurm-recipes/tiny/atom/agentic.yaml", &ours("fragment.yaml"));
        }
    }
    write("configs/runners.yaml", "hardware:\n  cluster:lab: { available-cpu-dram-mib: 3_095_781, gpus-per-node: 8 }");
    write("recipes/sglang.yaml", &ours("sglang.yaml"));
    write("recipes/vllm.yaml", &ours("vllm.yaml"));
    project.dir.join("ix")
}

/// The checkout as a git repository. An AIPerf submodule is a project that only depends on the published fork.
pub fn repository(project: &Project, layout: Layout) -> Utf8PathBuf {
    let path = checkout(project, layout);
    if layout != Layout::Python {
        let submodule = format!("{}/utils/aiperf", layout.root());
        let manifest = format!(
            "[project]\nname = 'aiperf-fork'\nversion = '1'\nrequires-python = '>=3.11,<3.14'\ndependencies = ['{HARNESS}']\n\
             [build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n"
        );
        project.write(&format!("{submodule}/pyproject.toml"), &manifest);
        project.write(&format!("{submodule}/aiperf_fork/__init__.py"), "");
        commit(&project.dir.join(submodule));
    }
    commit(&path);
    path
}

/// With fixed dates, so that the same files give the same commit and a lasting cache hits.
pub fn commit(folder: &Utf8Path) {
    let script = "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm files";
    let dates = ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2026-01-01T00:00:00Z"));
    let output =
        std::process::Command::new("sh").args(["-c", script]).envs(dates).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
