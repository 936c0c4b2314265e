//! `pipe cache`, and the gc that follows a run.

use std::process::ExitCode;
use std::time::Duration;

use pipe_cache::gc::{self, Policy, Stored};
use pipe_cache::{Condition, Store};
use rayon::prelude::*;

use super::print;
use crate::units::{self, parse_duration, parse_size, plural};
use crate::{places, ui};

const DEFAULT_MAX_BYTES: u64 = 100 << 30;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the entries, the longest unused first
    Ls {
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Evict by last use and size, measurements too. Without options, do what follows a run
    Gc {
        /// Such as 20G
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_size: Option<u64>,
        /// Evict what has not been used for this long, such as 30d
        #[arg(long, value_name = "AGE", value_parser = parse_duration)]
        older_than: Option<Duration>,
    },
    /// Read every entry again, and exit 1 if any is damaged
    Verify {
        /// Evict the damaged entries
        #[arg(long)]
        repair: bool,
    },
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let store = places::store()?;
    match command {
        Command::Ls { json } => list(&store, json),
        Command::Gc { max_size, older_than } => {
            let policy = if max_size.is_none() && older_than.is_none() {
                automatic()?
            } else {
                Policy { max_bytes: max_size, older_than, automatic: false }
            };
            let done = gc::collect(&store, &policy)?;
            print(&format!(
                "evicted {} ({}); {} remain\n",
                plural(done.evicted, "output"),
                units::size(done.freed_bytes),
                units::size(done.kept_bytes)
            ))
        }
        Command::Verify { repair } => verify(&store, repair),
    }
}

fn automatic() -> anyhow::Result<Policy> {
    let limit = places::variable("PIPE_CACHE_MAX_SIZE").map_or(Ok(DEFAULT_MAX_BYTES), |text| parse_size(&text));
    let limit = limit.map_err(|problem| anyhow::anyhow!("PIPE_CACHE_MAX_SIZE: {problem}"))?;
    Ok(Policy { max_bytes: Some(limit), older_than: None, automatic: true })
}

/// Returns whether it was due. A failure here costs no result, so it is only a warning.
pub fn collect_if_due(store: &Store, added_bytes: u64) -> bool {
    let collect = || -> anyhow::Result<bool> {
        let policy = automatic()?;
        if !gc::is_due(store, added_bytes, policy.max_bytes.unwrap_or(u64::MAX)) {
            return Ok(false);
        }
        let done = gc::collect(store, &policy)?;
        if done.freed_bytes > 0 {
            ui::say(&format!(
                "cache: freed {}; {} remain",
                units::size(done.freed_bytes),
                units::size(done.kept_bytes)
            ));
        }
        Ok(true)
    };
    collect().unwrap_or_else(|error| {
        ui::say(&format!("warning: the cache was not tidied: {error:#}"));
        false
    })
}

fn list(store: &Store, json: bool) -> anyhow::Result<ExitCode> {
    let all = gc::list(store);
    let entries = all.iter().filter_map(|stored| Some((stored, stored.entry.as_ref()?)));
    let state = |stored: &Stored| match stored {
        Stored { evicted: true, .. } => "evicted",
        Stored { current: false, .. } => "superseded",
        _ => "",
    };
    let used = |stored: &Stored| jiff::Timestamp::try_from(stored.last_used).unwrap_or_default();
    if json {
        let lines = entries.map(|(stored, entry)| {
            let line = serde_json::json!({
                "key": entry.key, "pipeline": entry.pipeline, "stage": entry.stage, "bytes": stored.bytes(), "last_used": used(stored),
                "precious": entry.precious, "evicted": stored.evicted, "current": stored.current, "folder": store.attempt(stored.attempt),
            });
            format!("{line}\n")
        });
        return print(&lines.collect::<String>());
    }
    let mut rows = vec![["key", "last used", "size", "pipeline", "stage", ""].map(String::from).to_vec()];
    rows.extend(entries.map(|(stored, entry)| {
        let names = [&entry.pipeline, &entry.stage].map(|name| ui::printable(name));
        [entry.key.short(), units::local_time(used(stored)), units::size(stored.bytes())]
            .into_iter()
            .chain(names)
            .chain([state(stored).into()])
            .collect()
    }));
    let total = units::size(all.iter().map(Stored::bytes).sum());
    print(&format!(
        "{}\n{total} in {}, under {}\n",
        ui::table(&rows, 2..3),
        plural(rows.len() - 1, "output"),
        store.root()
    ))
}

fn verify(store: &Store, repair: bool) -> anyhow::Result<ExitCode> {
    let mut present = gc::list(store);
    present.retain(|stored| stored.current && !stored.evicted);
    let entries = present.par_iter().filter_map(|stored| stored.entry.as_ref());
    let damaged: Vec<_> = entries.filter(|entry| matches!(store.verify(&entry.hit), Condition::Damaged)).collect();
    let mut text = String::new();
    for entry in &damaged {
        text += &format!("damaged: {} of {} in {}\n", entry.stage, entry.pipeline, store.attempt(entry.hit.attempt));
        if repair {
            gc::evict(store, entry.hit.attempt)?;
        }
    }
    print(&format!(
        "{text}{} checked, {} {}\n",
        plural(present.len(), "output"),
        damaged.len(),
        if repair { "evicted" } else { "damaged" }
    ))?;
    Ok(if damaged.is_empty() || repair { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
