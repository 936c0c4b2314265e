//! What became of a job. Its own answer decides; Slurm's state only explains why there is none, or why it was cut short.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use pipe_cache::{Condition, Digest, Hit, Tree};

use super::{Job, LOOK_EVERY};
use crate::process::cancel;
use crate::results::log;
use crate::run::{Attempted, Stopped};
use crate::slurm::order::Answer;
use crate::slurm::queue::Listed;
use crate::slurm::shared::Shared;

/// A shared file system can show a node's write this much later.
const FILE_DELAY: Duration = Duration::from_secs(60);

impl Job<'_> {
    pub(super) async fn conclude(&self, id: &str, ended: Option<&Listed>) -> anyhow::Result<(Attempted, Digest)> {
        let answer = self.answer(ended).await;
        let interruption = self.ensure_wanted().err().or_else(|| Some(anyhow!("job {id} {}", interruption(ended?)?)));
        let Some(answer) = answer else { return Err(interruption.unwrap_or_else(|| self.why_silent(id, ended))) };
        let (measures, lead) = (self.keyed.unit.measures(), self.keyed.unit.trial.lead);
        let learned = if measures { self.cluster.nodes.learn(self.with_gpus(), &answer.node) } else { Ok(()) };
        let mut ran = match answer.attempted.unwrap_or(Attempted::LookAgain) {
            Attempted::Ran(ran) => ran,
            other => return learned.map(|()| (other, answer.key)),
        };
        if let Some(attempt) = ran.attempt {
            self.context.usage.add(attempt);
        }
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
                ran.trees = self.outputs(id, hit)?;
            }
        }
        Ok((Attempted::Ran(ran), answer.key))
    }

    async fn answer(&self, ended: Option<&Listed>) -> Option<Answer> {
        let (path, start) = (self.folder.join(Answer::FILE), Instant::now());
        let is_due = ended.is_some_and(|job| job.state == "COMPLETED");
        while is_due && !path.exists() && start.elapsed() < FILE_DELAY && !cancel::requested() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        serde_json::from_slice(&std::fs::read(&path).ok()?).ok()
    }

    /// Counts them as added to the cache by this run.
    fn outputs(&self, id: &str, hit: &Hit) -> anyhow::Result<Vec<Tree>> {
        let Condition::Whole(trees) = self.context.store.inspect(hit) else {
            bail!("job {id} made an output that cannot be read from here")
        };
        let bytes = trees.iter().flat_map(|tree| &tree.items).map(|item| item.size()).sum();
        self.context.added_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(trees)
    }

    fn why_silent(&self, id: &str, ended: Option<&Listed>) -> anyhow::Error {
        if let Some(shared) = ended.and_then(|job| Shared::from_exit_code(job.exit_code)) {
            return anyhow!("{}", self.cluster.fatal.get_or_init(|| shared.unseen(&self.context.store)));
        }
        let state = ended.map_or("left the queue".into(), |job| format!("ended as {}", job.state));
        let message = format!("job {id} {state} without a result\n{}", log::tail(&self.folder.join("log"), 20));
        anyhow!("{}", message.trim_end())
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
