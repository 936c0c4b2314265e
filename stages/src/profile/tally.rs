//! Adds up the events of one trace as they stream by. Times are in microseconds.

use std::sync::LazyLock;

use camino::Utf8Path;
use regex::Regex;
use rustc_hash::FxHashMap;

use super::Device;
use super::event::Event;
use super::stream::{self, Header};

/// The annotations of one engine step in vLLM, SGLang and ATOM.
static STEP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(execute_.*context.*generation|step\[(EXTEND|DECODE|MIXED|TARGET_VERIFY)|(prefill|decode)\[)")
        .unwrap()
});
static DECODE_STEP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"context_0\(|^step\[(DECODE|TARGET_VERIFY)|^decode\[").unwrap());

/// What is kept of a trace once it has been read.
#[derive(Debug, Default)]
pub struct Facts {
    pub header: Header,
    /// The first event's time, as Unix nanoseconds.
    pub start_ns: Option<u64>,
    pub kernels: Work,
    /// Each without the operators that it calls.
    pub operators: Work,
    pub calls_gpu_runtime: bool,
    pub kernels_correlate: bool,
    pub graph_launches: usize,
    pub graph_launches_with_kernels: usize,
    pub captures_graphs: bool,
    /// As the host saw them. It may only queue the work, so a step can take far longer on the GPU.
    pub host_steps: Vec<Step>,
    pub gpu_steps: Vec<Step>,
    pub steps_launch_kernels: bool,
}

impl Facts {
    pub fn work(&self, device: Device) -> &Work {
        if device == Device::Gpu { &self.kernels } else { &self.operators }
    }

    pub fn shows_gpu(&self) -> bool {
        self.header.lists_gpus || self.calls_gpu_runtime || !self.kernels.by_name.is_empty()
    }
}

#[derive(Debug, Default)]
pub struct Work {
    pub by_name: Vec<Total>,
    /// The time with any work running, and from the first work to the last.
    pub busy: f64,
    pub span: f64,
}

#[derive(Debug)]
pub struct Total {
    pub name: String,
    pub calls: u64,
    pub time: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub start: f64,
    pub end: f64,
    pub is_decode: bool,
}

pub fn read(path: &Utf8Path) -> anyhow::Result<Facts> {
    let mut tally = Tally::default();
    let header = stream::read(path, |event| tally.add(event))?;
    Ok(tally.finish(header))
}

#[derive(Default)]
struct Tally {
    facts: Facts,
    first_event: Option<f64>,
    kernels: Totals,
    operators: Totals,
    threads: Vec<Thread>,
    /// Kernels, copies and fills. They overlap across streams and come in no promised order.
    on_gpu: Vec<Interval>,
    kernel_ids: IdSet,
    launch_ids: IdSet,
    graph_launch_ids: Vec<u64>,
    /// Thinned out, since they are only compared with steps.
    launch_times: Vec<f64>,
}

/// Packed, since this is the one thing that is kept of every kernel.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Interval {
    start: f64,
    duration: f32,
}

#[derive(Default)]
struct Thread {
    id: String,
    /// The operators that have not ended, outermost first, as (start, end, index of the total).
    open: Vec<(f64, f64, usize)>,
    busy: f64,
    extent: Option<(f64, f64)>,
}

impl Tally {
    fn add(&mut self, event: &Event) {
        let Event { start, duration, .. } = *event;
        self.first_event = Some(self.first_event.map_or(start, |first| first.min(start)));
        let interval = Interval { start, duration: duration as f32 };
        match &*event.category {
            "kernel" => {
                self.kernels.add(&event.name, duration);
                self.on_gpu.push(interval);
                self.kernel_ids.extend(event.correlation);
            }
            "gpu_memcpy" | "gpu_memset" => self.on_gpu.push(interval),
            "cuda_runtime" | "cuda_driver" => {
                self.facts.calls_gpu_runtime = true;
                if event.name.contains("Launch") {
                    self.launch_ids.extend(event.correlation);
                    self.graph_launch_ids.extend(event.correlation.filter(|_| event.name.contains("Graph")));
                    if self.launch_times.last().is_none_or(|last| (start - last).abs() > 100.0) {
                        self.launch_times.push(start);
                    }
                }
            }
            "cpu_op" => self.add_operator(event),
            "user_annotation" | "gpu_user_annotation" if STEP.is_match(&event.name) => {
                let Facts { host_steps, gpu_steps, .. } = &mut self.facts;
                let steps = if event.category == "user_annotation" { host_steps } else { gpu_steps };
                steps.push(Step { start, end: start + duration, is_decode: DECODE_STEP.is_match(&event.name) });
            }
            "user_annotation" => self.facts.captures_graphs |= event.name.starts_with("capture_"),
            _ => {}
        }
    }

    /// Torch writes each thread's operators in the order in which they start, so a stack finds the caller.
    fn add_operator(&mut self, event: &Event) {
        let Event { thread: id, start, duration, .. } = *event;
        let index = self.threads.iter().position(|thread| thread.id == id).unwrap_or_else(|| {
            self.threads.push(Thread { id: id.into(), ..Thread::default() });
            self.threads.len() - 1
        });
        let thread = &mut self.threads[index];
        let (middle, end) = (start + duration / 2.0, start + duration);
        while thread.open.pop_if(|(from, to, _)| start < *from || middle >= *to).is_some() {}
        match thread.open.last() {
            Some(&(.., caller)) => self.operators.totals[caller].time -= duration,
            None => thread.busy += duration,
        }
        thread.open.push((start, end, self.operators.add(&event.name, duration)));
        thread.extent = Some(thread.extent.map_or((start, end), |(from, to)| (from.min(start), to.max(end))));
    }

    fn finish(mut self, header: Header) -> Facts {
        let (host_steps, gpu_steps) = (distinct(self.facts.host_steps), distinct(self.facts.gpu_steps));
        self.on_gpu.sort_unstable_by(|a, b| f64::total_cmp(&{ a.start }, &{ b.start }));
        let first = self.on_gpu.first().map_or(0.0, |interval| interval.start);
        let (mut busy, mut last) = (0.0, 0.0);
        for &Interval { start, duration } in &self.on_gpu {
            let (start, end) = (start - first, start - first + f64::from(duration));
            busy += f64::max(end - start.max(last), 0.0);
            last = end.max(last);
        }
        self.launch_times.sort_unstable_by(f64::total_cmp);
        let launches_kernels = |step: &Step| {
            let next = self.launch_times.partition_point(|time| *time < step.start);
            self.launch_times.get(next).is_some_and(|time| *time <= step.end)
        };
        let busiest = self.threads.iter().max_by(|a, b| a.busy.total_cmp(&b.busy));
        let launches_with_kernels = self.graph_launch_ids.iter().filter(|id| self.kernel_ids.contains(**id));
        Facts {
            start_ns: self.first_event.map(|first| header.base_ns.saturating_add((first * 1e3) as u64)),
            header,
            kernels_correlate: !self.threads.is_empty() && self.kernel_ids.intersects(&self.launch_ids),
            graph_launches: self.graph_launch_ids.len(),
            graph_launches_with_kernels: launches_with_kernels.count(),
            steps_launch_kernels: host_steps.iter().any(launches_kernels),
            host_steps,
            gpu_steps,
            kernels: Work { by_name: self.kernels.totals, busy, span: last },
            operators: Work {
                by_name: self.operators.totals,
                busy: busiest.map_or(0.0, |thread| thread.busy),
                span: busiest.and_then(|thread| thread.extent).map_or(0.0, |(from, to)| to - from),
            },
            ..self.facts
        }
    }
}

/// One step can be annotated several times: once for each GPU stream, and in two styles by a patched SGLang.
fn distinct(mut steps: Vec<Step>) -> Vec<Step> {
    steps.sort_by(|a, b| a.start.total_cmp(&b.start));
    steps.dedup_by(|later, earlier| {
        let is_same = (later.start + later.end) / 2.0 < earlier.end;
        if is_same {
            earlier.end = earlier.end.max(later.end);
        }
        is_same
    });
    steps
}

#[derive(Default)]
struct Totals {
    index: FxHashMap<String, usize>,
    totals: Vec<Total>,
}

impl Totals {
    fn add(&mut self, name: &str, time: f64) -> usize {
        let index = self.index.get(name).copied().unwrap_or_else(|| {
            self.index.insert(name.into(), self.totals.len());
            self.totals.push(Total { name: name.into(), calls: 0, time: 0.0 });
            self.totals.len() - 1
        });
        self.totals[index].calls += 1;
        self.totals[index].time += time;
        index
    }
}

/// Correlation ids count up, so they take little room as bits.
#[derive(Default)]
struct IdSet(FxHashMap<u64, u64>);

impl IdSet {
    fn extend(&mut self, id: Option<u64>) {
        if let Some(id) = id {
            *self.0.entry(id / 64).or_default() |= 1 << (id % 64);
        }
    }

    fn contains(&self, id: u64) -> bool {
        self.0.get(&(id / 64)).is_some_and(|bits| bits >> (id % 64) & 1 == 1)
    }

    fn intersects(&self, other: &Self) -> bool {
        self.0.iter().any(|(word, bits)| other.0.get(word).is_some_and(|others| bits & others != 0))
    }
}
