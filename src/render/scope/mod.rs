//! What a unit's templates can see, and a note of what they have read.

mod names;
mod origin;
mod paths;

use std::sync::{Arc, Mutex, MutexGuard};

use camino::{Utf8Path, Utf8PathBuf};
use minijinja::Value;
use pipe_cache::Item;
use rustc_hash::FxHashMap;
use serde_json::Value as Json;

pub use self::names::plain_params;
use self::origin::Origins;
pub use self::origin::Traced;
use super::{Dep, Live, Made, Mode, Read, Spec, Upstream};
use crate::graph::{Graph, Place, Unit, UnitId};
use crate::template::{Expr, from_json, strings};

/// Every placeholder looks like an absolute path that no file has.
const PLACEHOLDER: &str = "/<";

pub struct Scope {
    graph: &'static Graph,
    unit: &'static Unit,
    upstream: Arc<Upstream>,
    mode: Mode,
    state: Mutex<State>,
}

/// The value of a stage file's input.
pub struct Input {
    pub value: Value,
    pub strings: Vec<Traced>,
}

#[derive(Default)]
struct State {
    member: usize,
    /// Of the members entered so far.
    lives: Vec<Live>,
    /// `None` where not known yet.
    inputs: Vec<(&'static str, Option<Input>)>,
    probed: Option<Vec<Option<String>>>,
    origins: Origins,
    /// Each with the number of its placeholder.
    reads: FxHashMap<Read, usize>,
    seen: FxHashMap<Utf8PathBuf, Item>,
    /// The template asked for something that is not known yet.
    pending: bool,
    /// The template turned a stage, a point or a function into text.
    misread: bool,
}

impl Scope {
    pub fn new(graph: &'static Graph, unit: &'static Unit, upstream: Arc<Upstream>, mode: Mode) -> Arc<Self> {
        Arc::new(Self { graph, unit, upstream, mode, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn enter(&self, member: usize, probed: Option<Vec<Option<String>>>) {
        let live = match &self.mode {
            Mode::Run(lives) => lives[member].clone(),
            // A number, so that templates can compute with it; and no real port, so that no literal equals it.
            _ => Live {
                out: format!("{PLACEHOLDER}out {member}>"),
                log: format!("{PLACEHOLDER}log {member}>"),
                port: 100_000 * (member as u32 + 1),
                url: format!("http://<service {member}>"),
                gpus: Vec::new(),
            },
        };
        let mut state = self.state();
        state.lives.push(live);
        state.inputs.clear();
        (state.member, state.probed) = (member, probed);
    }

    /// Returns whether this changed what `gpus` or `port` gives.
    pub fn set_resources(&self, spec: &Spec) -> bool {
        if matches!(self.mode, Mode::Run(_)) || (spec.gpus == 0 && spec.port.is_none()) {
            return false;
        }
        let mut state = self.state();
        let live = state.lives.last_mut().expect("a member was entered");
        live.gpus = (0..spec.gpus).map(|index| format!("<gpu {index}>")).collect();
        live.port = spec.port.map_or(live.port, u32::from);
        true
    }

    pub fn set_url(&self, spec: &Spec) {
        if let (Some(url), Some(live)) = (&spec.url, self.state().lives.last_mut()) {
            live.url.clone_from(url);
            live.port = spec.url_port().filter(|_| spec.is_external()).map_or(live.port, u32::from);
        }
    }

    pub fn set_input(&self, name: &'static str, input: Option<Input>) {
        let inputs = &mut self.state().inputs;
        inputs.retain(|(known, _)| *known != name);
        inputs.push((name, input));
    }

    /// Comes before each constant or template is evaluated.
    pub fn begin(&self, expr: &'static Expr) {
        let mut state = self.state();
        (state.origins, state.misread) = (Origins::of(expr), false);
    }

    /// The strings in what was just evaluated.
    pub fn trace(&self, value: &Value) -> Vec<Traced> {
        // Looking into a value may read params, so it must not hold the state.
        let (strings, state) = (strings(value), self.state());
        strings.into_iter().map(|text| Traced { folder: state.origins.folder_of(&text), text }).collect()
    }

    pub fn take_pending(&self) -> bool {
        std::mem::take(&mut self.state().pending)
    }

    pub fn misread(&self) -> bool {
        self.state().misread
    }

    pub fn take_seen(&self) -> FxHashMap<Utf8PathBuf, Item> {
        std::mem::take(&mut self.state().seen)
    }

    pub fn take_reads(&self) -> Vec<Read> {
        let mut reads: Vec<_> = self.state().reads.drain().collect();
        reads.sort_unstable_by_key(|(_, number)| *number);
        reads.into_iter().map(|(read, _)| read).collect()
    }

    /// Notes `None` as not known yet.
    fn known<T>(&self, value: Option<T>) -> Option<T> {
        self.state().pending |= value.is_none();
        value
    }

    /// Notes the read, and gives the real path or its placeholder, which ends in `name`.
    fn path(&self, read: Read, name: &str, real: impl FnOnce() -> Option<Utf8PathBuf>) -> Option<Value> {
        let mut state = self.state();
        let next = state.reads.len();
        let number = *state.reads.entry(read).or_insert(next);
        drop(state);
        match self.mode {
            Mode::Key if name.is_empty() => Some(placeholder(number).into()),
            Mode::Key => Some(format!("{}/{name}", placeholder(number)).into()),
            _ => self.known(real()).map(|path| path.into_string().into()),
        }
    }

    fn made(&self, unit: UnitId) -> Option<&Made> {
        match self.upstream.get(&unit) {
            Some(Dep::Made(made)) => Some(made),
            _ => None,
        }
    }

    fn input(&self, name: &str) -> Option<Value> {
        let State { inputs, origins, pending, .. } = &mut *self.state();
        let (name, input) = inputs.iter().find(|(known, _)| *known == name)?;
        *pending |= input.is_none();
        let input = input.as_ref()?;
        origins.read_input(name, &input.strings);
        Some(input.value.clone())
    }

    fn of_running(&self, member: usize, name: &str) -> Option<Value> {
        let live = self.state().lives.get(member).cloned();
        let live = self.known(live.filter(|_| !matches!(self.mode, Mode::Probe)))?;
        Some(match name {
            "out" => live.out.into(),
            "log" => live.log.into(),
            "port" => live.port.into(),
            "url" => live.url.into(),
            "gpus" => live.gpus.into(),
            _ => return None,
        })
    }

    fn of_finished(self: &Arc<Self>, place: Place, name: &str) -> Option<Value> {
        let (unit, made) = (&self.graph.units[place.unit], self.made(place.unit));
        let failed = matches!(self.upstream.get(&place.unit), Some(Dep::Failed));
        let output = made.map(|made| (&made.folder, &made.hit.outputs[place.output]));
        match name {
            "params" => Some(self.params(&unit.point)),
            "sample" => Some(unit.sample.into()),
            "ok" if failed => Some(false.into()),
            "ok" => self.known(made).map(|made| Value::from(!made.failed.contains(&place.output))),
            "out" | "record" if failed => Some(().into()),
            "data" if failed => Some(from_json(&Json::Object(Default::default()))),
            "out" => self.path(Read::Out(place), "", || output.map(|(folder, output)| folder.join(&output.folder))),
            "record" => {
                let within = unit.trial.folder_of(unit.trial.lead + place.output);
                let within = within.trim_end_matches('/');
                self.path(Read::Record(place.unit), within, || {
                    Some(made?.folder.components().chain(Utf8Path::new(within).components()).collect())
                })
            }
            "data" => self.known(output).and_then(|(_, output)| output.data.as_deref()).map(from_json),
            _ => None,
        }
    }
}

/// What stands for the path of a read in a key.
fn placeholder(number: usize) -> String {
    format!("{PLACEHOLDER}input {number}>")
}
