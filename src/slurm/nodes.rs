//! What kind of node a partition has: as Slurm lists it, and as its jobs have found it.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Context;
use camino::Utf8PathBuf;
use pipe_cache::{Digest, Store};
use serde::{Deserialize, Serialize};

use crate::host::Description;
use crate::pipeline::settings::Slurm;
use crate::process::ask;

/// Of its smallest node, where they differ.
pub struct Partition {
    pub name: String,
    pub time_limit: Option<Duration>,
    pub cpus: u64,
    /// The CPUs and MiB that come to one GPU.
    pub per_gpu: Option<(u64, u64)>,
    pub has_other_hosts: bool,
    /// Changes when an administrator changes its nodes' CPUs, memory, features or GPUs.
    kinds: BTreeSet<String>,
}

impl Partition {
    pub fn look_up(wanted: Option<&str>) -> anyhow::Result<Partition> {
        Self::parse(&ask("sinfo", ["--noheader", "--Node", "--format=%P|%l|%n|%c|%m|%G|%f"])?, wanted)
    }

    fn parse(listing: &str, wanted: Option<&str>) -> anyhow::Result<Partition> {
        let all: Vec<Vec<&str>> =
            listing.lines().map(|line| line.splitn(7, '|').collect()).filter(|row: &Vec<_>| row.len() == 7).collect();
        let name = |row: &Vec<&str>| row[0].trim_end_matches('*').to_owned();
        let is_wanted = |row: &&Vec<&str>| wanted.map_or(row[0].ends_with('*'), |wanted| name(row) == wanted);
        let rows: Vec<_> = all.iter().filter(is_wanted).collect();
        let first = rows.first().with_context(|| {
            let names: BTreeSet<_> = all.iter().map(name).collect();
            let missing = wanted.map_or("default partition".into(), |wanted| format!("partition `{wanted}`"));
            format!("there is no {missing}; set `partition` in [slurm] to one of {}", Vec::from_iter(names).join(", "))
        })?;
        let number = |text: &str| text.trim_end_matches('+').parse::<u64>().unwrap_or(1);
        let share = |row: &&Vec<&str>| {
            Some(gpus_in(row[5])).filter(|gpus| *gpus > 0).map(|gpus| (number(row[3]) / gpus, number(row[4]) / gpus))
        };
        let here = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let is_here = |host: &str| host == "localhost" || host.split('.').next() == here.split('.').next();
        Ok(Partition {
            name: name(first),
            time_limit: parse_time(first[1]),
            cpus: rows.iter().map(|row| number(row[3])).min().unwrap_or(1),
            per_gpu: rows.iter().filter_map(share).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))),
            has_other_hosts: !rows.iter().all(|row| is_here(row[2])),
            kinds: rows.iter().map(|row| row[3..].join("|")).collect(),
        })
    }
}

/// Counts the GPUs in a list such as `gpu:h100:8(S:0-1),nvme:1`.
fn gpus_in(resources: &str) -> u64 {
    let gpus = resources.split(',').filter(|resource| resource.starts_with("gpu:"));
    gpus.filter_map(|resource| resource.split('(').next()?.rsplit(':').next()?.parse::<u64>().ok()).sum()
}

/// `[days-][hours:]minutes:seconds`; `None` for `infinite`.
fn parse_time(text: &str) -> Option<Duration> {
    let parts =
        text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]).map(|(part, unit)| Some(part.parse::<u64>().ok()? * unit));
    parts.sum::<Option<u64>>().map(Duration::from_secs)
}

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
            serde_json::from_slice::<Recorded>(&std::fs::read(path).ok()?).ok().filter(|recorded| recorded.format == 1)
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
        pipe_cache::write_atomically(path, &serde_json::to_vec(&Recorded { format: 1, node: found.clone() })?)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_read_from_its_nodes() {
        let listing = "cpu*|infinite|localhost|4|2000|(null)|(null)\ngpu|1-02:00:00|n1|112|2048000|gpu:h100:8(S:0-1),nvme:1|ib\ngpu|1-02:00:00|n2|96|2048000|gpu:8|ib";
        let (default, gpu) =
            (Partition::parse(listing, None).unwrap(), Partition::parse(listing, Some("gpu")).unwrap());
        assert_eq!(
            (&*default.name, default.time_limit, default.per_gpu, default.has_other_hosts),
            ("cpu", None, None, false)
        );
        assert_eq!(
            (gpu.time_limit, gpu.per_gpu, gpu.has_other_hosts),
            (Some(Duration::from_secs(26 * 3600)), Some((12, 256_000)), true)
        );
        assert!(Partition::parse(listing, Some("gpus")).err().unwrap().to_string().ends_with("one of cpu, gpu"));
    }
}
