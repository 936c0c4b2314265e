//! The batch script of one unit.

use std::time::Duration;

use super::Cluster;
use super::order::Order;
use super::partition::Share;
use super::shared::Shared;
use crate::graph::Unit;
use crate::pipeline::stage::Kind;
use crate::places;
use crate::render::Spec;
use crate::run::gpu_count;

/// For checking inputs before the trial, and hashing outputs after it.
const MARGIN: Duration = Duration::from_secs(600);

impl Cluster {
    /// The job's folder is its one argument.
    pub fn script(&self, unit: &Unit, specs: &[Spec]) -> String {
        let quoted = |text: &str| shlex::try_quote(text).expect("a path holds no NUL").into_owned();
        let directives: String = self.options(unit, specs).iter().map(|option| format!("#SBATCH {option}\n")).collect();
        let (pipe, folder) = (quoted(places::executable().as_str()), quoted(places::current_folder().as_str()));
        format!(
            "#!/bin/bash\n{directives}\
             test -x {pipe} || exit {no_executable}\n\
             test -f \"$1/{order}\" || exit {no_cache}\n\
             cd {folder} || exit {no_folder}\n\
             PIPE_HOST_DIR=\"$1/host\" exec {pipe} slurm-job \"$1\" >\"$1/log\" 2>&1\n",
            order = Order::FILE,
            no_executable = Shared::Executable as i32,
            no_cache = Shared::Cache as i32,
            no_folder = Shared::CurrentFolder as i32,
        )
    }

    /// The options that also serve for a probe's `srun`.
    pub fn placement(&self) -> Vec<String> {
        let account = self
            .settings
            .account
            .iter()
            .map(|account| format!("--account={}", account.replace(char::is_whitespace, "")));
        [format!("--partition={}", self.partition.name)].into_iter().chain(account).collect()
    }

    fn options(&self, unit: &Unit, specs: &[Spec]) -> Vec<String> {
        let (settings, gpus) = (&self.settings, gpu_count(specs));
        let is_directed = |prefixes: &[&str]| {
            settings.directives.iter().any(|directive| prefixes.iter().any(|prefix| directive.starts_with(prefix)))
        };
        // A requeue would hide a preemption, and ignore `retries`.
        let mut options =
            ["--nodes=1", "--ntasks=1", "--no-requeue", "--export=ALL", "--chdir=/", "--output=/dev/null"]
                .map(String::from)
                .to_vec();
        options.extend(self.placement());
        options.extend((gpus > 0).then(|| format!("--gres=gpu:{gpus}")));
        // Slurm's default of one CPU would starve a server and its client, so a trial gets its GPUs' share of the node.
        let share = self.partition.per_gpu.filter(|_| gpus > 0).map(|per_gpu| Share {
            cpus: per_gpu.cpus.max(1) * gpus as u64,
            // A tenth is left to the system.
            mib: per_gpu.mib * gpus as u64 * 9 / 10,
        });
        let takes_node = settings.exclusive && super::is_trial(unit, specs);
        options.extend(takes_node.then(|| "--exclusive".into()));
        if !is_directed(&["--cpus", "-c"]) {
            let cpus = if takes_node { self.partition.cpus } else { share.map_or(2, |share| share.cpus) };
            options.push(format!("--cpus-per-task={}", cpus.min(self.partition.cpus)));
        }
        if !is_directed(&["--mem=", "--mem ", "--mem-per-"]) {
            // 0 is all of it.
            let mib = if takes_node { Some(0) } else { share.map(|share| share.mib) };
            options.extend(mib.map(|mib| format!("--mem={mib}")));
        }
        // A job that asks for more than its partition allows would be pending for ever.
        let derived = longest(unit, specs).map(|time| self.partition.time_limit.map_or(time, |limit| time.min(limit)));
        options.extend(settings.time.or(derived).map(|time| format!("--time={}", time.as_secs().div_ceil(60).max(1))));
        options.extend(settings.directives.iter().cloned());
        options
    }
}

/// The sum of its members' limits, if its lead has one.
fn longest(unit: &Unit, specs: &[Spec]) -> Option<Duration> {
    specs[unit.trial.lead].timeout?;
    let limits = unit.trial.members.iter().zip(specs).map(|(stage, spec)| {
        spec.stop_timeout()
            + match stage.kind {
                Kind::Service => spec.ready.as_deref().cloned().unwrap_or_default().timeout,
                Kind::Companion => Duration::ZERO,
                _ => spec.timeout.unwrap_or(MARGIN),
            }
    });
    Some(limits.sum::<Duration>() + MARGIN)
}
