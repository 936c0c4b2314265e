//! Keeping the cache bounded.
//!
//! Eviction removes an attempt's files and keeps its entry, so later stages still hit on its digest.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use camino::Utf8PathBuf;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::Doing;
use crate::store::remove_folder;
use crate::usage::open_gc_lock;
use crate::{AttemptId, Entry, Ingredients, Output, Result, Store, write_atomically};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long an evicted entry that nothing uses keeps its digest.
const EVICTED_KEPT: Duration = Duration::from_secs(90 * 24 * 3600);

#[derive(Default)]
pub struct Policy {
    pub max_bytes: Option<u64>,
    pub older_than: Option<Duration>,
    /// Spares precious entries, and what the latest run of each pipeline used in the last month.
    pub automatic: bool,
}

#[derive(Debug, Default)]
pub struct Collected {
    pub evicted: usize,
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

pub struct Stored {
    pub attempt: AttemptId,
    /// Without its ingredients. Absent for an attempt that is running, or was abandoned.
    pub entry: Option<Entry>,
    /// Its key points at it.
    pub current: bool,
    pub evicted: bool,
    pub last_used: SystemTime,
}

impl Stored {
    pub fn bytes(&self) -> u64 {
        self.entry.as_ref().filter(|_| !self.evicted).map_or(0, |entry| entry.bytes)
    }

    fn points_into(&self) -> &[AttemptId] {
        self.entry.as_ref().filter(|_| !self.evicted).map_or(&[], |entry| &entry.hit.points_into)
    }
}

/// One run's list of the attempts that it used.
struct Use {
    path: Utf8PathBuf,
    pipeline: String,
    attempts: Vec<AttemptId>,
    time: SystemTime,
    running: bool,
}

fn names(store: &Store, folder: &str) -> Vec<Utf8PathBuf> {
    store.bucket.join(folder).read_dir_utf8().into_iter().flatten().flatten().map(|item| item.into_path()).collect()
}

fn uses(store: &Store) -> Vec<Use> {
    let read = |path: Utf8PathBuf| {
        let mut file = File::open(&path).ok()?;
        let running = matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
        let mut text = String::new();
        file.read_to_string(&mut text).ok()?;
        let pipeline = text.lines().next().unwrap_or_default().to_owned();
        let attempts = text.lines().skip(1).filter_map(|line| line.parse().ok()).collect();
        Some(Use { path, pipeline, attempts, time: file.metadata().ok()?.modified().ok()?, running })
    };
    let mut uses: Vec<_> = names(store, "uses").into_iter().filter_map(read).collect();
    uses.sort_by_key(|run| run.time);
    uses
}

fn read_stored(store: &Store, attempt: AttemptId) -> Stored {
    let entry = store.entry(attempt).map(|entry| Entry { ingredients: Ingredients::default(), ..entry });
    Stored {
        attempt,
        current: entry.as_ref().is_some_and(|entry| store.linked(&entry.key) == Some(attempt)),
        evicted: store.is_evicted(attempt),
        last_used: fs::metadata(store.attempt(attempt).join("entry.json"))
            .and_then(|m| m.modified())
            .unwrap_or(UNIX_EPOCH),
        entry,
    }
}

fn scan(store: &Store) -> FxHashMap<AttemptId, Stored> {
    let attempts: Vec<AttemptId> =
        names(store, "attempts").iter().filter_map(|path| path.file_name()?.parse().ok()).collect();
    attempts.into_par_iter().map(|attempt| (attempt, read_stored(store, attempt))).collect()
}

/// Returns the attempts whose last use this moved.
fn date(all: &mut FxHashMap<AttemptId, Stored>, uses: &[Use]) -> FxHashSet<AttemptId> {
    let mut moved = FxHashSet::default();
    for run in uses {
        for attempt in &run.attempts {
            if let Some(stored) = all.get_mut(attempt).filter(|stored| stored.last_used < run.time) {
                stored.last_used = run.time;
                moved.insert(*attempt);
            }
        }
    }
    moved
}

fn oldest_first(all: FxHashMap<AttemptId, Stored>) -> Vec<Stored> {
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_unstable_by_key(|stored| (stored.last_used, std::cmp::Reverse(stored.bytes()), stored.attempt));
    all
}

/// Every attempt, the longest unused first.
pub fn list(store: &Store) -> Vec<Stored> {
    let mut all = scan(store);
    date(&mut all, &uses(store));
    oldest_first(all)
}

/// `start` and all that it leads to.
fn closure<'a>(start: Vec<AttemptId>, next: impl Fn(&AttemptId) -> &'a [AttemptId]) -> FxHashSet<AttemptId> {
    let (mut found, mut stack) = (FxHashSet::default(), start);
    while let Some(attempt) = stack.pop() {
        if found.insert(attempt) {
            stack.extend(next(&attempt));
        }
    }
    found
}

pub fn collect(store: &Store, policy: &Policy) -> Result<Collected> {
    store.create()?;
    let mut all = scan(store);
    let lock_path = store.bucket.join("gc.lock");
    let lock = open_gc_lock(&lock_path).doing("write", &lock_path)?;
    let _ = lock.lock();
    let uses = uses(store);
    // A run may have published since the scan, and ended.
    all.values_mut().filter(|stored| !stored.current).for_each(|stored| *stored = read_stored(store, stored.attempt));
    let age = |time: SystemTime| time.elapsed().unwrap_or_default();

    for attempt in date(&mut all, &uses) {
        let entry = File::open(store.attempt(attempt).join("entry.json"));
        let _ = entry.and_then(|file| file.set_modified(all[&attempt].last_used));
    }
    let latest: FxHashMap<&str, &Utf8PathBuf> = uses.iter().map(|run| (run.pipeline.as_str(), &run.path)).collect();
    let mut spared = Vec::new();
    for run in &uses {
        let is_latest = latest[run.pipeline.as_str()] == &run.path && age(run.time) < 30 * DAY;
        if run.running || (policy.automatic && is_latest) {
            spared.extend(&run.attempts);
        }
        if !run.running && !is_latest {
            let _ = fs::remove_file(&run.path);
        }
    }
    let is_precious = |stored: &&Stored| stored.current && stored.entry.as_ref().is_some_and(|entry| entry.precious);
    spared.extend(all.values().filter(|stored| policy.automatic && is_precious(stored)).map(|stored| stored.attempt));
    let pinned = closure(spared, |attempt| all.get(attempt).map_or(&[], Stored::points_into));

    let mut pointed_at_by: FxHashMap<AttemptId, Vec<AttemptId>> = FxHashMap::default();
    for stored in all.values() {
        stored.points_into().iter().for_each(|target| pointed_at_by.entry(*target).or_default().push(stored.attempt));
    }
    let mut sizes: FxHashMap<AttemptId, u64> =
        all.values().filter(|s| !s.evicted).map(|s| (s.attempt, s.bytes())).collect();
    let mut done = Collected { kept_bytes: sizes.values().sum(), ..Collected::default() };
    let mut candidates = oldest_first(all);
    candidates.retain(|stored| !pinned.contains(&stored.attempt));
    // What can never be a hit goes before anything that can.
    candidates.sort_by_key(|stored| stored.current);
    for stored in &candidates {
        let unreachable = !stored.current && !pointed_at_by.contains_key(&stored.attempt);
        let too_old = policy.older_than.is_some_and(|limit| age(stored.last_used) > limit);
        let too_big = policy.max_bytes.is_some_and(|limit| done.kept_bytes > limit);
        if unreachable || too_old || too_big {
            for attempt in
                closure(vec![stored.attempt], |attempt| pointed_at_by.get(attempt).map_or(&[], Vec::as_slice))
            {
                let Some(bytes) = sizes.remove(&attempt) else { continue };
                evict(store, attempt)?;
                done = Collected {
                    evicted: done.evicted + 1,
                    freed_bytes: done.freed_bytes + bytes,
                    kept_bytes: done.kept_bytes - bytes,
                };
            }
        }
        if !sizes.contains_key(&stored.attempt) && (!stored.current || age(stored.last_used) > EVICTED_KEPT) {
            if let Some(entry) = stored.entry.as_ref().filter(|entry| store.linked(&entry.key) == Some(stored.attempt))
            {
                let _ = fs::remove_file(store.link(&entry.key));
            }
            let _ = fs::rename(store.attempt(stored.attempt), trash(store));
        }
    }
    let _ = write_atomically(&store.bucket.join("size"), format!("{}\n", done.kept_bytes).as_bytes());
    drop(lock);
    names(store, "trash").par_iter().for_each(|path| {
        if fs::remove_file(path).is_err() {
            remove_folder(path);
        }
    });
    Ok(done)
}

fn trash(store: &Store) -> Utf8PathBuf {
    store.bucket.join("trash").join(AttemptId::random().to_string())
}

/// Moves an attempt's files to the trash, the main output first, since its absence is what "evicted" means.
pub fn evict(store: &Store, attempt: AttemptId) -> Result<()> {
    let folder = store.attempt(attempt);
    let mut paths: Vec<_> =
        folder.read_dir_utf8().into_iter().flatten().flatten().map(|item| item.into_path()).collect();
    paths.retain(|path| path.file_name() != Some("entry.json"));
    paths.sort_by_key(|path| path.file_name() != Some(Output::MAIN));
    paths.iter().try_for_each(|path| match fs::rename(path, trash(store)) {
        // Another gc got there first.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        // Moving a folder needs leave to write in it.
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied && path.is_dir() => {
            remove_folder(path);
            Ok(())
        }
        moved => moved.doing("evict", path),
    })
}

/// Notes that a run added `bytes`, and says whether a collection is due: the limit may be passed, or a day has.
/// This ledger spares most runs a walk over the whole cache.
pub fn is_due(store: &Store, bytes: u64, max_bytes: u64) -> bool {
    let Ok(mut ledger) = File::options().read(true).append(true).create(true).open(store.bucket.join("size")) else {
        return false;
    };
    let mut text = String::new();
    let _ = ledger.read_to_string(&mut text);
    let _ = ledger.write_all(format!("{bytes}\n").as_bytes());
    let total = bytes + text.lines().filter_map(|line| line.parse::<u64>().ok()).sum::<u64>();
    let started = ledger.metadata().and_then(|metadata| metadata.created());
    total > max_bytes || started.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > DAY))
}
