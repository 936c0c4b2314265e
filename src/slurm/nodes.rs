//! What kind of node a partition has, as its jobs have found it.

use std::sync::Mutex;

use camino::Utf8PathBuf;
use pipe_cache::{Digest, Store};
use serde::{Deserialize, Serialize};

use super::partition::Partition;
use crate::host::Description;
use crate::pipeline::settings::Slurm;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Recorded {
    format: u32,
    node: Description,
}

#[derive(Default)]
struct Known {
    node: Option<Description>,
    /// This run already has a measurement from that kind of node.
    relied_on: bool,
}

/// The recorded descriptions: one for jobs without GPUs and one for jobs with, which may be shown different devices.
pub struct Nodes {
    partition: String,
    paths: [Utf8PathBuf; 2],
    known: Mutex<[Known; 2]>,
}

impl Nodes {
    pub fn new(store: &Store, partition: &Partition, settings: &Slurm) -> Self {
        // A directive such as --constraint or --clusters chooses other nodes.
        let identity =
            Digest::of_parts([&partition.name].into_iter().chain(&partition.kinds).chain(&settings.directives));
        let paths =
            ["cpu", "gpu"].map(|kind| store.annex("slurm").join(format!("nodes-{}-{kind}.json", identity.short())));
        let read = |path: &Utf8PathBuf| {
            serde_json::from_slice::<Recorded>(&std::fs::read(path).ok()?)
                .ok()
                .filter(|recorded| recorded.format == FORMAT)
        };
        let known =
            paths.each_ref().map(|path| Known { node: read(path).map(|recorded| recorded.node), relied_on: false });
        Self { partition: partition.name.clone(), paths, known: Mutex::new(known) }
    }

    pub fn recorded(&self, with_gpus: bool) -> Option<Description> {
        self.known.lock().unwrap()[usize::from(with_gpus)].node.clone()
    }

    pub fn rely_on(&self, with_gpus: bool) {
        self.known.lock().unwrap()[usize::from(with_gpus)].relied_on = true;
    }

    /// Records what a job found. Fails if this run already has a measurement from another kind of node.
    pub fn learn(&self, with_gpus: bool, found: &Description) -> anyhow::Result<()> {
        let (known, path) =
            (&mut self.known.lock().unwrap()[usize::from(with_gpus)], &self.paths[usize::from(with_gpus)]);
        let difference = known.node.as_ref().map(|node| node.difference(found));
        if difference == Some(None) {
            return Ok(());
        }
        pipe_cache::write_atomically(path, &serde_json::to_vec(&Recorded { format: FORMAT, node: found.clone() })?)?;
        if let Some(difference) = difference.flatten().filter(|_| known.relied_on) {
            anyhow::bail!(
                "got node {}, which is unlike the one that measured this run's other points ({difference}); run again, and if \
                 partition {} has several kinds of node, choose one with a --constraint directive",
                found.name,
                self.partition
            );
        }
        known.node = Some(found.clone());
        Ok(())
    }
}
