//! One job, from the submitting side: submit or adopt it, and follow it to its end.

mod ending;

use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use camino::Utf8PathBuf;
use pipe_cache::Digest;
use rustix::process::Signal;

use super::Cluster;
use super::order::{Answer, Order};
use super::queue::Listed;
use crate::places;
use crate::process::cancel::{self, Cancelled};
use crate::process::{ask, environment};
use crate::run::{Attempted, Context, Keyed, Ran, Reuse, gpu_count, on_thread};
use crate::ui::Line;

/// How often the job's files are looked at. That asks nothing of Slurm.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_POLL: Duration = Duration::from_secs(30);

struct Job<'a> {
    cluster: &'a Cluster,
    context: &'a Context,
    keyed: &'a Keyed,
    line: &'a Line<'a>,
    /// Made from the key, so that a later run finds the job in the queue with no record of its own.
    name: String,
    folder: Utf8PathBuf,
}

impl Cluster {
    /// Also gives the key that the job made, which describes its node.
    pub async fn attempt(
        &self,
        context: &Context,
        keyed: &Keyed,
        reuse: Reuse,
        line: &Line<'_>,
    ) -> (Attempted, Digest) {
        let identity = Digest::of_parts([context.store.root().as_str(), &keyed.portable.key().hex()]);
        let name = format!("pipe-{}-{}", keyed.unit.lead().name, identity.short());
        let job = Job { cluster: self, context, keyed, line, folder: context.store.annex("slurm").join(&name), name };
        job.run(identity, reuse).await.unwrap_or_else(|error| (Attempted::Ran(Ran::failed(keyed, error)), keyed.key))
    }
}

impl Job<'_> {
    fn with_gpus(&self) -> bool {
        gpu_count(&self.keyed.rendered.specs) > 0
    }

    async fn run(&self, identity: Digest, reuse: Reuse) -> anyhow::Result<(Attempted, Digest)> {
        let _room = self.cluster.room.acquire().await;
        let _following = loop {
            self.ensure_wanted()?;
            match self.context.store.try_lock(&identity).with_context(places::cache_advice)? {
                Some(lock) => break lock,
                None => self.line.phase("waiting for another pipe that is following the same job"),
            }
            tokio::time::sleep(LOOK_EVERY).await;
        };
        let queued = self.cluster.queue.as_of(Instant::now()).await.map_err(|error| anyhow!(error))?;
        let adopted = queued.iter().find(|job| job.name == self.name && !job.has_ended());
        if adopted.is_none() {
            if reuse.lookup(self.context, self.keyed).is_some() {
                return Ok((Attempted::LookAgain, self.keyed.key));
            }
            if let Some((dep, reason)) = crate::run::damaged_dep(self.context, self.keyed) {
                return Ok((Attempted::Damaged { dep, reason: reason.into() }, self.keyed.key));
            }
        }
        self.line.start();
        let (id, how) = match adopted {
            Some(job) => (job.id.clone(), "adopted from an earlier run"),
            None => (self.submit(reuse).await?, "submitted"),
        };
        self.line.phase(&format!("job {id} {how}"));
        let ended = self.follow(&id).await?;
        let outcome = self.conclude(&id, ended.as_ref()).await;
        pipe_cache::remove_folder(&self.folder);
        outcome
    }

    fn ensure_wanted(&self) -> anyhow::Result<()> {
        if cancel::requested() {
            bail!(Cancelled);
        }
        self.cluster.fatal.get().map_or(Ok(()), |cause| Err(anyhow!("{cause}")))
    }

    /// Returns the path of its script.
    fn write_folder(&self, reuse: Reuse) -> anyhow::Result<Utf8PathBuf> {
        let (context, keyed) = (self.context, self.keyed);
        let order = Order {
            format: Order::FORMAT,
            options: context.options.clone(),
            sources: context.graph.sources.snapshot(),
            unit: keyed.id,
            upstream: keyed.upstream.clone(),
            ingredients: keyed.portable.clone(),
            passed: keyed.rendered.specs.iter().flat_map(environment::passed).map(|(name, _)| name).collect(),
            expected_node: self.cluster.nodes.recorded(self.with_gpus()).filter(|_| keyed.unit.measures()),
            exclusive: self.cluster.settings.exclusive,
            reuse,
        };
        let (order, script) = (serde_json::to_vec(&order)?, self.folder.join("job.sh"));
        pipe_cache::remove_folder(&self.folder);
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| std::fs::write(self.folder.join(Order::FILE), order))
            .and_then(|()| std::fs::write(&script, self.cluster.script(keyed.unit, &keyed.rendered.specs)))
            .with_context(places::cache_advice)?;
        Ok(script)
    }

    /// Returns its id.
    async fn submit(&self, reuse: Reuse) -> anyhow::Result<String> {
        self.ensure_wanted()?;
        let script = self.write_folder(reuse)?;
        // The job gets this environment, secrets included, from Slurm and not from a file. Its GPUs are Slurm's to say.
        let unset = environment::matching(["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"])
            .map(|(name, _)| format!("--unset={name}"));
        let sbatch = [
            format!("PIPE_CACHE_DIR={}", self.context.store.root()),
            "sbatch".into(),
            "--parsable".into(),
            format!("--job-name={}", self.name),
        ];
        let args: Vec<String> = unset.chain(sbatch).chain([script.into(), self.folder.to_string()]).collect();
        match on_thread(move || ask("env", args)).await {
            Ok(said) => Ok(said.lines().last().and_then(|line| line.split(';').next()).unwrap_or_default().to_owned()),
            Err(error) => {
                // The controller may have accepted it all the same.
                self.cancel().await;
                self.ensure_wanted()?;
                Err(anyhow!("could not be submitted: {}", error.to_string().trim_start_matches("env failed: ")))
            }
        }
    }

    async fn cancel(&self) {
        let args = [format!("--user={}", rustix::process::getuid().as_raw()), format!("--name={}", self.name)];
        if let Err(error) = on_thread(move || ask("scancel", args)).await {
            self.context.progress.say(&format!("warning: job {} may still be queued: {error:#}", self.name));
        }
    }

    /// Returns when its allocation has been released: with its last state, unless Slurm has forgotten it.
    async fn follow(&self, id: &str) -> anyhow::Result<Option<Listed>> {
        let (start, mut cancelled, mut logs_noted) = (Instant::now(), false, 0);
        loop {
            // A lost terminal is not a wish to lose the night's jobs.
            if cancel::signal() == Some(Signal::HUP.as_raw()) || (cancelled && cancel::insisted()) {
                bail!(Cancelled);
            }
            if !cancelled && self.ensure_wanted().is_err() {
                cancelled = true;
                self.cancel().await;
            }
            let is_ending = cancelled || self.folder.join(Answer::FILE).exists();
            let age = if is_ending {
                Duration::from_secs(1)
            } else {
                (start.elapsed() / 10).clamp(Duration::from_secs(2), LONGEST_POLL)
            };
            let progress = self.folder.join("progress");
            let since = Instant::now().checked_sub(age).map_or(start, |time| time.max(start));
            match self.cluster.queue.as_of(since).await {
                // A controller that is restarting ends no job.
                Err(error) if !cancelled => self.line.phase(&format!("job {id}: {error}")),
                Err(_) => return Ok(None),
                Ok(jobs) => match jobs.iter().find(|job| job.id == id) {
                    Some(job) if !job.has_ended() && progress.exists() => self.line.follow(&progress, &[]),
                    Some(job) if job.state == "PENDING" && job.reason != "None" => {
                        self.line.phase(&format!("job {id} pending: {}", job.reason))
                    }
                    Some(job) if !job.has_ended() => {}
                    ended => return Ok(ended.cloned()),
                },
            }
            for (stage, path) in crate::results::live_log(&self.folder).into_iter().skip(logs_noted) {
                self.line.log_is_at(&stage, &path);
                logs_noted += 1;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
