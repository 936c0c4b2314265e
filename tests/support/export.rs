//! Recorded AIPerf runs, to summarise as they are or after a change.

use std::process::Command;

use camino::Utf8PathBuf;
use serde_json::Value;

use super::{Ended, PIPE, Project, fixture};

pub const RECORDS: &str = "run/aiperf_artifacts/profile_export.jsonl";
pub const SUMMARY: &str = "run/aiperf_artifacts/profile_export_aiperf.json";
pub const SERVER_METRICS: &str = "run/aiperf_artifacts/server_metrics_export.json";

/// A project whose folder `run` is an unzipped copy of a fixture.
pub struct Recorded(pub Project);

impl Recorded {
    pub fn copy(name: &str) -> Self {
        let project = Project::empty();
        let copy = r#"cp -r "$0" run && gunzip run/aiperf_artifacts/*.gz"#;
        assert!(
            Command::new("sh")
                .args(["-c", copy])
                .arg(fixture(name))
                .current_dir(&project.dir)
                .status()
                .unwrap()
                .success()
        );
        Self(project)
    }

    pub fn path(&self, name: &str) -> Utf8PathBuf {
        self.0.dir.join(name)
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.0.read(name)).unwrap()
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(String) -> String) {
        self.0.write(name, &change(self.0.read(name)));
    }

    /// `pipe rollup run --out out ARGS` with these variables and no others.
    pub fn rollup_with(&self, variables: &[(&str, &str)], args: &[&str]) -> Ended {
        let mut command = Command::new(PIPE);
        command.args(["rollup", "run", "--out", "out"]).args(args).current_dir(&self.0.dir);
        command.env_clear().envs(variables.iter().copied()).output().unwrap().into()
    }

    pub fn rollup(&self, args: &[&str]) -> Ended {
        self.rollup_with(&[], args)
    }

    /// The `data.json` of the last rollup.
    pub fn data(&self) -> Value {
        self.json("out/data.json")
    }
}

#[track_caller]
pub fn assert_close(actual: &Value, expected: f64) {
    let close = actual.as_f64().is_some_and(|actual| (actual - expected).abs() <= expected.abs() * 1e-4);
    assert!(close, "{actual} is not {expected}");
}
