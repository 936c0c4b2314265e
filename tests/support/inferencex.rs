//! Small checkouts of our own, in each of InferenceX's layouts.

use camino::{Utf8Path, Utf8PathBuf};

use super::{Project, fixture};

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Legacy,
    E2e,
}

impl Layout {
    fn root(self) -> &'static str {
        if self == Self::E2e { "ix/inferencex-e2e" } else { "ix" }
    }
}

/// Writes `ix/` in the project, and returns its path.
pub fn checkout(project: &Project, layout: Layout) -> Utf8PathBuf {
    let write = |name: &str, text: &str| project.write(&format!("{}/{name}", layout.root()), text);
    let ours = |name: &str| std::fs::read_to_string(fixture("inferencex").join(name)).unwrap();
    write("configs/nvidia-master.yaml", &ours("master.yaml"));
    let library = ours("benchmark_lib.sh");
    if layout == Layout::Legacy {
        let library = library.replace("-e \"$AIPERF_DIR\"", "-r \"$AGENTIC_DIR/requirements.txt\" -e \"$AIPERF_DIR\"");
        write("benchmarks/benchmark_lib.sh", &library);
        write("utils/agentic-benchmark/requirements.txt", "tiktoken\n");
    } else {
        write("benchmarks/benchmark_lib.sh", &library);
        write(
            "benchmarks/runtime_settings.sh",
            "export AIPERF_WARMUP_REQUESTS_PER_LANE=10 AIPERF_LIVE_FAILED_REQUEST_THRESHOLD=0.10\n",
        );
        write(
            "configs/runners.yaml",
            "hardware:\n  cluster:lab: { available-cpu-dram-mib: 3_095_781, gpus-per-node: 8 }",
        );
        write("infx/golden_al_distribution/longtiny_mtp.yaml", "tiny:\n  thinking_on: { 1: 1.5, 2: 2.25, 3: 2.75 }");
        write("recipes/sglang.yaml", &ours("sglang.yaml"));
        write("recipes/vllm.yaml", &ours("vllm.yaml"));
    }
    project.dir.join("ix")
}

/// The checkout as a git repository whose AIPerf submodule is a project that only depends on `aiperf`.
/// The fork itself is on GitHub alone.
pub fn repository(project: &Project, layout: Layout, aiperf: &str) -> Utf8PathBuf {
    let path = checkout(project, layout);
    let submodule = format!("{}/utils/aiperf", layout.root());
    let manifest = format!(
        "[project]\nname = 'aiperf-fork'\nversion = '1'\nrequires-python = '>=3.11,<3.14'\ndependencies = ['{aiperf}']\n\
         [build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n"
    );
    project.write(&format!("{submodule}/pyproject.toml"), &manifest);
    project.write(&format!("{submodule}/aiperf_fork/__init__.py"), "");
    commit(&project.dir.join(submodule));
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
