//! The machine that runs stages: what it is, and how every `pipe` on it takes turns.

pub mod folder;
pub mod gpu;
pub mod hold;
pub mod lease;

use serde::{Deserialize, Serialize};

/// All but the name is in a measurement's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub cpu: String,
    /// The model of each.
    pub gpus: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub driver: String,
}

impl Description {
    pub fn of_this_host(inventory: &gpu::Inventory) -> Self {
        Self {
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            cpu: cpu_model(),
            gpus: inventory.gpus.iter().map(|gpu| gpu.model.clone()).collect(),
            driver: inventory.driver.clone(),
        }
    }

    /// The first fact in which another differs from this.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let differing = self.facts().into_iter().zip(other.facts()).find(|(ours, theirs)| ours != theirs);
        differing.map(|((label, ours), (_, theirs))| format!("{label}: {ours} -> {theirs}"))
    }

    /// What makes two hosts' measurements the same, by label.
    pub fn facts(&self) -> [(&'static str, String); 3] {
        let runs = self.gpus.chunk_by(|a, b| a == b).map(|run| format!("{} x {}", run.len(), run[0]));
        [
            ("host CPU", self.cpu.clone()),
            ("host GPUs", runs.collect::<Vec<_>>().join(", ")),
            ("host driver", self.driver.clone()),
        ]
    }
}

fn cpu_model() -> String {
    use std::io::BufRead;
    let lines = std::fs::File::open("/proc/cpuinfo")
        .map(std::io::BufReader::new)
        .into_iter()
        .flat_map(|file| file.lines().map_while(Result::ok));
    // Arm has no model name, only its maker's and part's numbers.
    let names = ["model name", "CPU implementer", "CPU part"];
    let first_cpu = lines.take_while(|line| !line.is_empty());
    let values = first_cpu.filter_map(|line| {
        line.split_once(':').filter(|(name, _)| names.contains(&name.trim())).map(|(_, value)| value.trim().to_owned())
    });
    values.collect::<Vec<_>>().join(" ")
}
