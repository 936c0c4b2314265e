//! A partition, as `sinfo` lists it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;

use crate::process::ask;

/// Of its smallest node, where they differ.
pub struct Partition {
    pub name: String,
    pub time_limit: Option<Duration>,
    pub cpus: u64,
    pub per_gpu: Option<Share>,
    pub has_other_hosts: bool,
    /// Changes when an administrator changes its nodes' CPUs, memory, features or GPUs.
    pub kinds: BTreeSet<String>,
}

/// A part of a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    pub cpus: u64,
    pub mib: u64,
}

/// One line of the listing: a node, in one of its partitions.
struct Row<'a> {
    partition: &'a str,
    is_default: bool,
    time_limit: &'a str,
    host: &'a str,
    whole: Share,
    gpus: u64,
    /// All that is said of its hardware.
    kind: &'a str,
}

impl<'a> Row<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [partition, time_limit, host, kind] = line.splitn(4, '|').collect::<Vec<_>>().try_into().ok()?;
        let [cpus, mib, resources, _features] = kind.splitn(4, '|').collect::<Vec<_>>().try_into().ok()?;
        let number = |text: &str| text.trim_end_matches('+').parse().unwrap_or(1);
        Some(Row {
            partition: partition.trim_end_matches('*'),
            is_default: partition.ends_with('*'),
            whole: Share { cpus: number(cpus), mib: number(mib) },
            gpus: gpus_in(resources),
            time_limit,
            host,
            kind,
        })
    }

    fn per_gpu(&self) -> Option<Share> {
        Some(Share { cpus: self.whole.cpus.checked_div(self.gpus)?, mib: self.whole.mib / self.gpus })
    }
}

impl Partition {
    pub fn look_up(wanted: Option<&str>) -> anyhow::Result<Partition> {
        Self::parse(&ask("sinfo", ["--noheader", "--Node", "--format=%P|%l|%n|%c|%m|%G|%f"])?, wanted)
    }

    fn parse(listing: &str, wanted: Option<&str>) -> anyhow::Result<Partition> {
        let all: Vec<_> = listing.lines().filter_map(Row::parse).collect();
        let rows: Vec<_> =
            all.iter().filter(|row| wanted.map_or(row.is_default, |name| row.partition == name)).collect();
        let first = rows.first().with_context(|| {
            let names: BTreeSet<_> = all.iter().map(|row| row.partition).collect();
            let missing = wanted.map_or("default partition".into(), |wanted| format!("partition `{wanted}`"));
            format!("there is no {missing}; set `partition` in [slurm] to one of {}", Vec::from_iter(names).join(", "))
        })?;
        let here = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let is_here = |host: &str| host == "localhost" || host.split('.').next() == here.split('.').next();
        let least = |a: Share, b: Share| Share { cpus: a.cpus.min(b.cpus), mib: a.mib.min(b.mib) };
        Ok(Partition {
            name: first.partition.to_owned(),
            time_limit: parse_time(first.time_limit),
            cpus: rows.iter().map(|row| row.whole.cpus).min().unwrap_or(1),
            per_gpu: rows.iter().filter_map(|row| row.per_gpu()).reduce(least),
            has_other_hosts: !rows.iter().all(|row| is_here(row.host)),
            kinds: rows.iter().map(|row| row.kind.to_owned()).collect(),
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
            (Some(Duration::from_secs(26 * 3600)), Some(Share { cpus: 12, mib: 256_000 }), true)
        );
        assert!(Partition::parse(listing, Some("gpus")).err().unwrap().to_string().ends_with("one of cpu, gpu"));
    }
}
