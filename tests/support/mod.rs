//! A throwaway project with its own cache, and the `pipe` binary to run in it.

pub mod docker;
pub mod export;
pub mod inferencex;
pub mod serving;
pub mod sweep;

pub mod processes;
pub mod slurm;
pub mod torch;

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::Value;

pub const PIPE: &str = env!("CARGO_BIN_EXE_pipe");

pub fn repository() -> &'static Utf8Path {
    Utf8Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn fixture(name: &str) -> Utf8PathBuf {
    repository().join("tests/fixtures").join(name)
}

pub struct Project {
    /// The current folder of every command.
    pub dir: Utf8PathBuf,
    pub cache: Utf8PathBuf,
    /// Beside `dir`: for what a test wants to observe without making it an input.
    pub scratch: Utf8PathBuf,
    _root: tempfile::TempDir,
}

impl Project {
    pub fn empty() -> Self {
        let root = tempfile::Builder::new().prefix("pipe-test").tempdir().unwrap();
        let scratch = Utf8PathBuf::try_from(root.path().canonicalize().unwrap()).unwrap();
        let dir = scratch.join("work");
        std::fs::create_dir(&dir).unwrap();
        Self { dir, cache: scratch.join("cache"), scratch, _root: root }
    }

    /// A project whose pipeline is `p.toml`.
    pub fn new(pipeline: &str) -> Self {
        let project = Self::empty();
        project.write("p.toml", pipeline);
        project
    }

    /// Keeps environments and models between test runs, and runs one real server at a time.
    pub fn with_lasting_cache() -> Self {
        Self { cache: Utf8Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"), ..Self::empty() }
    }

    /// Writes a file, with `$SCRATCH` and `$FIXTURES` in it replaced by those folders, and `$SERVER` by a server's command.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.dir.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let text = text.replace("$SCRATCH", self.scratch.as_str()).replace("$FIXTURES/", fixture("").as_str());
        let text = if text.contains("$SERVER") { text.replace("$SERVER", processes::test_server()) } else { text };
        std::fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Utf8Path>) -> String {
        let path = self.dir.join(name);
        std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(PIPE);
        command.args(args).current_dir(&self.dir);
        command.env("PIPE_CACHE_DIR", &self.cache).env("PIPE_HOST_DIR", self.cache.with_file_name("host"));
        command.env("XDG_CONFIG_HOME", self.scratch.join("config")).env_remove("CUDA_VISIBLE_DEVICES");
        command
    }

    pub fn pipe(&self, args: &[&str]) -> Ended {
        self.command(args).output().unwrap().into()
    }

    /// `pipe run p.toml --json ARGS`.
    pub fn run(&self, args: &[&str]) -> Ended {
        self.pipe(&[&["run", "p.toml", "--json"], args].concat())
    }
}

pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stderr:\n{}\nstdout:\n{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in stderr:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }

    /// The run record's stages that have this name, in sweep order.
    pub fn stages(&self, name: &str) -> Vec<Value> {
        self.json()["stages"].as_array().unwrap().iter().filter(|stage| stage["name"] == name).cloned().collect()
    }

    #[track_caller]
    pub fn stage(&self, name: &str) -> Value {
        self.stages(name).into_iter().next().unwrap_or_else(|| panic!("no stage {name} in {}", self.stdout))
    }

    /// The sorted ids of the stages that have this status.
    pub fn with_status(&self, status: &str) -> Vec<String> {
        let record = self.json();
        let stages = record["stages"].as_array().unwrap().iter().filter(|stage| stage["status"] == status);
        let mut ids: Vec<_> = stages.map(|stage| stage["id"].as_str().unwrap().to_owned()).collect();
        ids.sort();
        ids
    }

    pub fn ran(&self) -> Vec<String> {
        self.with_status("ran")
    }

    /// A stage's output folder in the cache.
    #[track_caller]
    pub fn out(&self, stage: &str) -> Utf8PathBuf {
        self.stage(stage)["out"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn output(&self, stage: &str, file: &str) -> String {
        std::fs::read_to_string(self.out(stage).join(file)).unwrap()
    }

    pub fn results(&self) -> Utf8PathBuf {
        self.json()["results"].as_str().unwrap().into()
    }
}

/// Waits for something that another process does. The limit only ends a test that would hang.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(90), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
