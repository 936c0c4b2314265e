//! Leasing GPUs across processes: all that are asked for, or none.

use std::fs::File;
use std::time::{Duration, Instant};

use pipe_cache::Digest;

use super::folder::{Access, Folder, sign};
use super::gpu::{Inventory, Occupied};
use crate::process::cancel::wait_for;
use crate::units;

/// A stopped server's memory can take minutes to come back.
const DEFAULT_DRAIN: Duration = Duration::from_secs(300);
/// The GPU tools are slow, so they are asked no more often than this.
const ASK_EVERY: Duration = Duration::from_secs(1);

pub struct Lease {
    pub gpus: Vec<String>,
    pub locks: Vec<File>,
}

fn lock_name(id: &str) -> String {
    format!("gpu-{}", if id.parse::<u32>().is_ok() { id.to_owned() } else { Digest::of(id).short() })
}

/// Waits without limit for another `pipe`'s lease, and for a limited time for memory that no lease explains.
pub fn take(
    folder: &Folder,
    inventory: &Inventory,
    usable: &[String],
    count: usize,
    who: &str,
    waiting: &dyn Fn(String),
) -> anyhow::Result<Lease> {
    let drain =
        crate::places::variable("PIPE_GPU_DRAIN").map_or(Ok(DEFAULT_DRAIN), |text| units::parse_duration(&text));
    let drain = drain.map_err(|problem| anyhow::anyhow!("PIPE_GPU_DRAIN: {problem}"))?;
    let (mut asked, mut draining_since): (Option<Instant>, Option<Instant>) = (None, None);
    wait_for(|long| {
        if asked.is_some_and(|time| time.elapsed() < ASK_EVERY.min(drain)) {
            return Ok(None);
        }
        // Two takers would each find half of the GPUs held by the other.
        let Some(_choosing) = folder.try_lock("gpus", Access::Exclusive)? else { return Ok(None) };
        let (mut held, mut leased) = (Vec::new(), Vec::new());
        for id in usable {
            match folder.try_lock(&lock_name(id), Access::Exclusive)? {
                Some(lock) => held.push((id.clone(), lock)),
                None => leased.push(id),
            }
        }
        let mut occupied = Vec::new();
        if held.len() >= count {
            occupied = inventory.occupied()?;
            asked = Some(Instant::now());
            occupied.retain(|gpu| held.iter().any(|(id, _)| *id == gpu.index));
            held.retain(|(id, _)| !occupied.iter().any(|gpu| gpu.index == *id));
        }
        if held.len() >= count {
            held.truncate(count);
            held.iter().for_each(|(_, lock)| sign(lock, who));
            let (gpus, locks) = held.into_iter().unzip();
            return Ok(Some(Lease { gpus, locks }));
        }
        if held.len() + leased.len() >= count {
            draining_since = None;
            if long {
                waiting(format!(
                    "waiting for {}: GPU {} is leased to {}",
                    units::plural(count, "GPU"),
                    leased[0],
                    folder.holder(&lock_name(leased[0]))
                ));
            }
            return Ok(None);
        }
        let holders = occupied.iter().map(describe).collect::<Vec<_>>().join("; ");
        let waited = draining_since.get_or_insert_with(Instant::now).elapsed();
        anyhow::ensure!(
            waited < drain,
            "its GPUs were not free after {}: {holders}",
            units::duration(waited.as_secs_f64())
        );
        waiting("waiting for GPU memory to drain".into());
        Ok(None)
    })
}

fn describe(gpu: &Occupied) -> String {
    let holder = if gpu.processes.is_empty() {
        "a process that is not visible from here".into()
    } else {
        gpu.processes.join(", ")
    };
    format!("GPU {} has {} in use by {holder}", gpu.index, units::size(gpu.used_mib << 20))
}
