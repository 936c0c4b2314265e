//! The loop that starts each unit when its deps have settled. It alone faces signals.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::task::{JoinSet, LocalSet};

use super::outcome::Settled;
use super::probe::Prober;
use super::turns::Turns;
use super::{Context, Keyed};
use crate::graph::UnitId;
use crate::process::cancel;
use crate::render::Rendered;
use crate::results::StageRecord;

#[derive(Default)]
pub(super) struct Slot {
    /// From the check, until its key is made.
    pub rendered: Option<Rendered>,
    pub is_partial: bool,
    pub settled: Option<Settled>,
    /// Of a hit whose `valid_while` is still to be tried.
    pub unvalidated: Option<Arc<Keyed>>,
    /// Held while its output is being checked or rebuilt for a later stage.
    pub repair: Option<Rc<Mutex<()>>>,
}

pub struct Engine {
    pub(super) context: &'static Context,
    pub(super) slots: RefCell<Vec<Slot>>,
    pub(super) prober: Prober,
    pub(super) jobs: Semaphore,
    pub(super) turns: Turns,
    pub(super) has_run: Cell<bool>,
    /// Units that were settled a second time, after others may have keyed on their first.
    pub(super) resettled: RefCell<FxHashSet<UnitId>>,
    /// How long each stage took when it last ran in this run.
    pub(super) took_ms: RefCell<FxHashMap<&'static str, u64>>,
}

pub fn block_on<T>(future: impl Future<Output = T>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(70_000).build()?;
    let tasks = LocalSet::new();
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    let mut hangup =
        (!hangups_are_ignored()).then(|| runtime.block_on(async { signal(SignalKind::hangup()) })).transpose()?;
    tasks.spawn_local(async move {
        loop {
            let kind = tokio::select! {
                _ = interrupt.recv() => SignalKind::interrupt(),
                _ = terminate.recv() => SignalKind::terminate(),
                Some(()) = async { hangup.as_mut()?.recv().await } => SignalKind::hangup(),
            };
            cancel::record(kind.as_raw_value());
            CANCELLED.notify_waiters();
        }
    });
    let output = tasks.block_on(&runtime, future);
    // A cancelled run does not wait for a large file to be hashed.
    runtime.shutdown_background();
    Ok(output)
}

static CANCELLED: Notify = Notify::const_new();

pub async fn cancelled() {
    let notified = CANCELLED.notified();
    if !cancel::requested() {
        notified.await;
    }
}

/// Under `nohup`, which a handler would undo.
fn hangups_are_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 != 0)
}

/// For work that waits on processes.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// For work that reads files, of which there may be thousands at once: it gets a thread a core, not a thread each.
pub async fn on_pool<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    rayon::spawn(move || drop(sender.send(work())));
    receiver.await.expect("a panic on the pool ends the process")
}

impl Engine {
    pub fn new(context: &'static Context, rendered: Vec<Option<Rendered>>) -> &'static Engine {
        let slots = rendered
            .into_iter()
            .zip(&context.graph.units)
            .map(|(rendered, unit)| {
                let is_partial = rendered.as_ref().is_some_and(|rendered| rendered.specs[unit.trial.lead].partial);
                Slot { rendered, is_partial, ..Slot::default() }
            })
            .collect();
        let (prober, jobs) = (Prober::new(context), Semaphore::new(context.options.jobs()));
        Box::leak(Box::new(Engine {
            context,
            slots: RefCell::new(slots),
            prober,
            jobs,
            turns: Turns::default(),
            has_run: Cell::new(false),
            resettled: RefCell::default(),
            took_ms: RefCell::default(),
        }))
    }

    /// Settles every wanted unit. `checkpoint` is called now and then, so that a run that is killed has a record.
    pub async fn run(&'static self, checkpoint: impl Fn()) {
        let graph = self.context.graph;
        let mut dependents = vec![Vec::new(); graph.units.len()];
        graph.wanted().for_each(|(id, unit)| unit.deps.iter().for_each(|dep| dependents[*dep].push(id)));
        let mut unsettled: Vec<usize> = graph.units.iter().map(|unit| unit.deps.len()).collect();
        let mut ready: VecDeque<UnitId> =
            graph.wanted().filter(|(_, unit)| unit.deps.is_empty()).map(|(id, _)| id).collect();
        let (mut tasks, mut packed) = (JoinSet::new(), FxHashSet::default());
        let (mut next_checkpoint, mut unsaved) = (Instant::now() + Duration::from_millis(200), false);
        loop {
            // Ordinary work would make packed measurements wait for each other, so it waits for them.
            while let Some(id) = ready.pop_front_if(|_| packed.is_empty()) {
                tasks.spawn_local(async move {
                    self.settle(id, None).await;
                    id
                });
            }
            if tasks.len() == self.turns.waiting() {
                while let Some(id) = self.turns.grant() {
                    match (&self.context.cluster, self.context.options.pack) {
                        (Some(_), _) => {}
                        (None, true) => packed.extend([id]),
                        (None, false) => break,
                    }
                }
            }
            let id = tokio::select! {
                biased;
                ended = tasks.join_next() => match ended {
                    Some(ended) => ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
                    None => break,
                },
                () = self.turns.joined.notified() => continue,
                () = tokio::time::sleep_until(next_checkpoint.into()), if unsaved => {
                    let start = Instant::now();
                    checkpoint();
                    (next_checkpoint, unsaved) = (Instant::now() + (start.elapsed() * 100).max(Duration::from_millis(200)), false);
                    continue;
                }
            };
            unsaved = !self.context.planning();
            packed.remove(&id);
            for dependent in &dependents[id] {
                unsettled[*dependent] -= 1;
                ready.extend((unsettled[*dependent] == 0).then_some(*dependent));
            }
        }
        if self.context.planning() {
            self.plan_rebuilds().await;
        } else {
            self.follow_rebuilds().await;
        }
    }

    /// Calls `read` with the records of the units settled so far, in order.
    pub fn records<T>(&self, read: impl FnOnce(Vec<&StageRecord>) -> T) -> T {
        read(
            self.slots
                .borrow()
                .iter()
                .filter_map(|slot| slot.settled.as_ref())
                .flat_map(|settled| &settled.records)
                .collect(),
        )
    }
}
