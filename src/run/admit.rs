//! Waiting for a unit's share of the host.

use std::fs::File;

use pipe_cache::Digest;

use super::{Context, Keyed, gpu_count};
use crate::host::folder::{Access, sign};
use crate::host::hold::{self, Hold};
use crate::host::lease;
use crate::process::cancel::wait_for;
use crate::ui::Line;

/// Takes locks in the order that every `pipe` does: after the key's come GPUs, others' services, and the host.
/// Gives the leased GPUs, and the locks to hold while it runs.
pub fn admit(context: &Context, keyed: &Keyed, line: &Line) -> anyhow::Result<(Vec<String>, Vec<File>)> {
    let (unit, specs) = (keyed.unit, &keyed.rendered.specs);
    let (folder, who, waiting) = (context.host_folder()?, context.signature(unit), |text: String| line.phase(&text));
    let (usable, count) = (context.gpus_for(unit, specs)?, gpu_count(specs));
    let (mut gpus, mut locks) = (Vec::new(), Vec::new());
    if count > 0 {
        lease::Lease { gpus, locks } = lease::take(folder, context.inventory(), &usable, count, &who, &waiting)?;
    }
    let urls: std::collections::BTreeSet<_> =
        specs.iter().filter(|spec| spec.is_external()).filter_map(|spec| spec.url.as_ref()).collect();
    for url in urls {
        let name = format!("url-{}", Digest::of(url).short());
        let lock = wait_for(|long| {
            if long {
                waiting(format!("waiting for {}, which uses the same service", folder.holder(&name)));
            }
            folder.try_lock(&name, Access::Exclusive)
        })?;
        if lock.metadata()?.len() > 0 {
            context.used_urls.lock().unwrap().insert(url.clone());
        }
        sign(&lock, &who);
        locks.push(lock);
    }
    let kind = match (unit.measures(), context.options.pack) {
        (false, _) => Hold::Work,
        (true, false) => Hold::Measurement,
        (true, true) => Hold::Packed,
    };
    locks.push(hold::take(folder, kind, &who, &waiting)?);
    Ok((gpus, locks))
}
