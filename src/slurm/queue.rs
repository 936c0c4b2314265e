//! One `squeue` for all of a run's jobs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::process::ask;
use crate::run::on_thread;

/// However many jobs ask, and however urgently.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Listed {
    pub id: String,
    pub name: String,
    pub state: String,
    pub exit_code: i32,
    pub reason: String,
}

impl Listed {
    /// Its allocation has been released.
    pub fn has_ended(&self) -> bool {
        let ended = [
            "COMPLETED",
            "FAILED",
            "CANCELLED",
            "TIMEOUT",
            "PREEMPTED",
            "NODE_FAIL",
            "BOOT_FAIL",
            "OUT_OF_MEMORY",
            "DEADLINE",
            "REVOKED",
        ];
        ended.contains(&self.state.as_str())
    }
}

pub type Listing = Result<Arc<Vec<Listed>>, String>;

#[derive(Default)]
pub struct Queue(Mutex<Option<(Instant, Listing)>>);

impl Queue {
    /// This user's jobs, as they were no earlier than `since`.
    pub async fn as_of(&self, since: Instant) -> Listing {
        let mut last = self.0.lock().await;
        if let Some((asked, listing)) = &*last {
            if *asked >= since {
                return listing.clone();
            }
            tokio::time::sleep(SHORTEST_INTERVAL.saturating_sub(asked.elapsed())).await;
        }
        let asked = Instant::now();
        last.insert((asked, on_thread(list).await)).1.clone()
    }
}

fn list() -> Listing {
    let text = ask(
        "squeue",
        ["--me", "--all", "--states=all", "--noheader", "--Format=JobID:|,State:|,exit_code:|,Name:|,Reason:|"],
    );
    let job = |line: &str| {
        let [id, state, status, name, reason] =
            line.split('|').map(str::trim).take(5).collect::<Vec<_>>().try_into().ok()?;
        // Older versions print the wait status, and newer ones `code:signal`.
        let exit_code = status
            .split_once(':')
            .map_or_else(|| status.parse().map(|status: i32| status >> 8), |(code, _)| code.parse());
        Some(Listed {
            id: id.into(),
            name: name.into(),
            state: state.into(),
            exit_code: exit_code.unwrap_or(0),
            reason: reason.into(),
        })
    };
    text.map(|text| Arc::new(text.lines().filter_map(job).collect())).map_err(|error| format!("{error:#}"))
}
