//! One job, from the submitting side: submit or adopt it, follow it, and say what became of it.

use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, bail};
use camino::Utf8PathBuf;
use pipe_cache::Digest;
use rustix::process::Signal;

use super::order::{Answer, Order};
use super::queue::Listed;
use super::{Cluster, script, unseen};
use crate::places;
use crate::process::cancel::{self, Cancelled};
use crate::process::{ask, environment};
use crate::results::log;
use crate::run::{Attempted, Context, Keyed, Ran, Reuse, Stopped, gpu_count, on_thread};
use crate::ui::Line;

/// How often the job's files are looked at. That asks nothing of Slurm.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LONGEST_POLL: Duration = Duration::from_secs(30);
/// A shared file system can show a node's write this much later.
const FILE_DELAY: Duration = Duration::from_secs(60);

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
        let id = match adopted {
            Some(job) => job.id.clone(),
            None => self.submit(reuse).await?,
        };
        self.line.phase(&format!(
            "job {id} {}",
            if adopted.is_some() { "adopted from an earlier run" } else { "submitted" }
        ));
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

    async fn submit(&self, reuse: Reuse) -> anyhow::Result<String> {
        self.ensure_wanted()?;
        let (context, keyed) = (self.context, self.keyed);
        let order = Order {
            format: Order::FORMAT,
            options: context.options.clone(),
            sources: context.graph.sources.snapshot(),
            unit: keyed.id,
            upstream: keyed.upstream.clone(),
            ingredients: keyed.portable.clone(),
            expected_node: self.cluster.nodes.recorded(self.with_gpus()).filter(|_| keyed.unit.measures()),
            exclusive: self.cluster.settings.exclusive,
            reuse,
        };
        let (order, script) = (serde_json::to_vec(&order)?, self.folder.join("job.sh"));
        pipe_cache::remove_folder(&self.folder);
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| std::fs::write(self.folder.join("order.json"), order))
            .and_then(|()| std::fs::write(&script, self.cluster.script(keyed.unit, &keyed.rendered.specs)))
            .with_context(places::cache_advice)?;
        // The job gets this environment, secrets included, from Slurm and not from a file. Its GPUs are Slurm's to say.
        let unset = environment::matching(["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"])
            .map(|(name, _)| format!("--unset={name}"));
        let sbatch = [
            format!("PIPE_CACHE_DIR={}", context.store.root()),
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
            if self.ensure_wanted().is_err() && !std::mem::replace(&mut cancelled, true) {
                self.cancel().await;
            }
            let is_ending = cancelled || self.folder.join("answer.json").exists();
            let age = if is_ending {
                Duration::from_secs(1)
            } else {
                (start.elapsed() / 10).clamp(Duration::from_secs(2), LONGEST_POLL)
            };
            let progress = self.folder.join("progress");
            match self.cluster.queue.as_of(Instant::now().checked_sub(age).map_or(start, |time| time.max(start))).await
            {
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

    /// The job's own answer decides. Slurm's state only explains why there is none, or why it was cut short.
    async fn conclude(&self, id: &str, ended: Option<&Listed>) -> anyhow::Result<(Attempted, Digest)> {
        let (path, start) = (self.folder.join("answer.json"), Instant::now());
        while ended.is_some_and(|job| job.state == "COMPLETED")
            && !path.exists()
            && start.elapsed() < FILE_DELAY
            && !cancel::requested()
        {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let interruption = self.ensure_wanted().err().or_else(|| Some(anyhow!("job {id} {}", interruption(ended?)?)));
        let Some(answer) = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Answer>(&bytes).ok())
        else {
            return Err(interruption.unwrap_or_else(|| self.why_silent(id, ended)));
        };
        let (measures, lead) = (self.keyed.unit.measures(), self.keyed.unit.trial.lead);
        let learned = if measures { self.cluster.nodes.learn(self.with_gpus(), &answer.node) } else { Ok(()) };
        let mut attempted = answer.attempted.unwrap_or(Attempted::LookAgain);
        if let Attempted::Ran(ran) = &mut attempted {
            ran.attempt.inspect(|attempt| self.context.usage.add(*attempt));
            match (&ran.result, interruption) {
                (Err(_), Some(cause)) => ran.result = Err(Stopped::because(lead, cause)),
                (Err(Stopped::Cancelled), None) => {
                    ran.result = Err(Stopped::because(lead, anyhow!("job {id} was signalled")))
                }
                (Err(_), None) => {}
                (Ok(hit), _) => {
                    learned?;
                    if measures {
                        self.cluster.nodes.rely_on(self.with_gpus());
                    }
                    let pipe_cache::Condition::Whole(trees) = self.context.store.inspect(hit) else {
                        bail!("job {id} made an output that cannot be read from here")
                    };
                    let bytes = trees.iter().flat_map(|tree| &tree.items).map(|item| item.size()).sum();
                    self.context.added_bytes.fetch_add(bytes, std::sync::atomic::Ordering::Relaxed);
                    ran.trees = trees;
                }
            }
        } else {
            learned?;
        }
        Ok((attempted, answer.key))
    }

    fn why_silent(&self, id: &str, ended: Option<&Listed>) -> anyhow::Error {
        let (what, path) = match ended.map(|job| job.exit_code) {
            Some(script::NO_EXECUTABLE) => ("pipe", places::executable()),
            Some(script::NO_CACHE) => ("the cache", self.context.store.root()),
            Some(script::NO_FOLDER) => ("the current folder", places::current_folder()),
            _ => {
                let state = ended.map_or("left the queue".into(), |job| format!("ended as {}", job.state));
                return anyhow!(
                    "{}",
                    format!("job {id} {state} without a result\n{}", log::tail(&self.folder.join("log"), 20))
                        .trim_end()
                );
            }
        };
        anyhow!("{}", self.cluster.fatal.get_or_init(|| unseen(what, path)))
    }
}

fn interruption(job: &Listed) -> Option<&'static str> {
    Some(match job.state.as_str() {
        "TIMEOUT" | "DEADLINE" => "reached its time limit; raise `time` in [slurm]",
        "PREEMPTED" => "was preempted",
        "NODE_FAIL" | "BOOT_FAIL" => "lost its node",
        "OUT_OF_MEMORY" => "ran out of memory; ask for more with a --mem directive",
        "CANCELLED" => "was cancelled by someone else",
        _ => return None,
    })
}
