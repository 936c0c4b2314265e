//! The names that a template sees.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use camino::{Utf8Path, Utf8PathBuf};
use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, from_args};
use minijinja::{Error, ErrorKind, Value};
use pipe_cache::Item;
use rustc_hash::FxHashMap;
use serde_json::Value as Json;

use super::{Dep, Live, Made, Mode, Read, Spec, Upstream, files};
use crate::graph::{Graph, Place, Unit};
use crate::pipeline::source::At;
use crate::pipeline::sweep::Point;
use crate::places;
use crate::template::{LiteralPath, from_json, to_json};

/// Every placeholder looks like an absolute path that no file has.
const PLACEHOLDER: &str = "/<";

pub struct Scope {
    graph: &'static Graph,
    unit: &'static Unit,
    upstream: Arc<Upstream>,
    mode: Mode,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    member: usize,
    /// Of the members entered so far.
    lives: Vec<Live>,
    /// `None` where not known yet.
    inputs: Vec<(&'static str, Option<(Value, At)>)>,
    probed: Option<Vec<Option<String>>>,
    template: Option<(At, &'static str)>,
    /// Each with the number of its placeholder.
    reads: FxHashMap<Read, usize>,
    seen: FxHashMap<Utf8PathBuf, Item>,
    /// The template asked for something that is not known yet.
    pending: bool,
}

impl Scope {
    pub fn new(graph: &'static Graph, unit: &'static Unit, upstream: Arc<Upstream>, mode: Mode) -> Arc<Self> {
        Arc::new(Self { graph, unit, upstream, mode, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn root(self: &Arc<Self>) -> Value {
        self.handle(Part::Root)
    }

    fn handle(self: &Arc<Self>, part: Part) -> Value {
        Value::from_object(Handle(self.clone(), part))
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

    pub fn set_input(&self, name: &'static str, value: Option<(Value, At)>) {
        let inputs = &mut self.state().inputs;
        inputs.retain(|(known, _)| *known != name);
        inputs.push((name, value));
    }

    pub fn set_template(&self, at: At, source: &'static str) {
        self.state().template = Some((at, source));
    }

    pub fn take_pending(&self) -> bool {
        std::mem::take(&mut self.state().pending)
    }

    pub fn take_seen(&self) -> FxHashMap<Utf8PathBuf, Item> {
        std::mem::take(&mut self.state().seen)
    }

    pub fn take_reads(&self) -> Vec<Read> {
        let mut reads: Vec<_> = self.state().reads.drain().collect();
        reads.sort_unstable_by_key(|(_, number)| *number);
        reads.into_iter().map(|(read, _)| read).collect()
    }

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
            Mode::Key => {
                Some(format!("{PLACEHOLDER}input {number}>{}{name}", if name.is_empty() { "" } else { "/" }).into())
            }
            _ => self.known(real()).map(|path| path.into_string().into()),
        }
    }

    fn made(&self, place: Place) -> Option<&Made> {
        match self.upstream.get(&place.unit) {
            Some(Dep::Made(made)) => Some(made),
            _ => None,
        }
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

    fn of_finished(&self, place: Place, name: &str) -> Option<Value> {
        let (unit, made) = (&self.graph.units[place.unit], self.made(place));
        let failed = matches!(self.upstream.get(&place.unit), Some(Dep::Failed));
        let output = made.map(|made| (&made.folder, &made.hit.outputs[place.output]));
        match name {
            "params" => Some(params(&unit.point)),
            "sample" => Some(unit.sample.into()),
            "ok" => self
                .known(made.map(|made| !made.failed.contains(&place.output)).or(failed.then_some(false)))
                .map(Value::from),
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

    fn name(self: &Arc<Self>, name: &str) -> Option<Value> {
        Some(match name {
            "params" => params(&self.unit.point),
            "stages" => self.handle(Part::Stages),
            "points" => self.handle(Part::Points),
            "inputs" => self.handle(Part::Inputs),
            "file" => self.handle(Part::File),
            "files" => self.handle(Part::Files),
            "shared" => self.handle(Part::Shared),
            "out" | "port" | "gpus" => {
                let member = self.state().member;
                self.of_running(member, name)?
            }
            "pipe" => self.path(Read::Executable, "pipe", || Some(places::executable().into()))?,
            "probed" => {
                let probed = self.state().probed.clone();
                self.known(probed)?.into_iter().map(Value::from).collect()
            }
            _ => return None,
        })
    }

    /// The folder of the file that set `text`: a param's, an input's, or this template's own.
    fn origin(&self, text: &str, is_literal: bool) -> &'static Utf8Path {
        let state = self.state();
        let (at, source) = state.template.expect("a template is being rendered");
        let (has_inputs, has_params) = (source.contains("inputs"), source.contains("params"));
        if is_literal || !(has_inputs || has_params) {
            return at.folder();
        }
        let names = self.unit.trial.params.clone().unwrap_or_else(|| self.unit.point.names().collect());
        let params = names
            .into_iter()
            .filter(|name| has_inputs || source.contains(name))
            .flat_map(|name| self.unit.point.with_keys(name));
        let mut values: Vec<_> = params.map(|param| (param.value.clone(), param.folder())).collect();
        let inputs = state
            .inputs
            .iter()
            .filter(|(name, _)| has_inputs && source.contains(name))
            .filter_map(|(_, input)| input.as_ref());
        values.extend(inputs.map(|(value, at)| (to_json(value), at.folder())));
        let holder = |test: &dyn Fn(&str) -> bool| {
            values.iter().find(|(value, _)| any_string(value, test)).map(|(_, folder)| *folder)
        };
        let is_written = ['\'', '"'].iter().any(|quote| source.contains(&format!("{quote}{text}{quote}")));
        // A value may have had a suffix cut off, or a file's name added.
        let is_derived =
            |value: &str| !is_written && !value.is_empty() && (text.starts_with(value) || value.starts_with(text));
        holder(&|value| value == text).or_else(|| holder(&is_derived)).unwrap_or(at.folder())
    }

    fn file(&self, text: &str, folder: &Utf8Path) -> Result<Value, String> {
        let is_shared = |(read, number): (&Read, &usize)| {
            matches!(read, Read::Shared(_)) && text.starts_with(&format!("{PLACEHOLDER}input {number}>"))
        };
        if text.starts_with(PLACEHOLDER) && self.state().reads.iter().any(is_shared) {
            return Err("a shared folder is in no key, so file() cannot read it; give the stage a probe instead".into());
        }
        if text.starts_with(PLACEHOLDER) || (matches!(self.mode, Mode::Run(_)) && self.was_placeholder(text)) {
            return Ok(text.into());
        }
        let (path, seen) = files::resolve(text, folder)?;
        self.state().seen.extend(seen.map(|seen| (path.clone(), seen)));
        let name = Utf8Path::new(text).file_name().unwrap_or_default();
        Ok(self.path(Read::File(path.clone()), name, || Some(path)).unwrap_or_default())
    }

    /// Whether a real path stands where a key had a placeholder.
    fn was_placeholder(&self, text: &str) -> bool {
        let state = self.state();
        let holds = |read: &Read| match read {
            Read::Out(Place { unit, .. }) | Read::Record(unit) => {
                self.made(Place { unit: *unit, output: 0 }).is_some_and(|made| text.starts_with(made.folder.as_str()))
            }
            Read::Shared(path) => text.starts_with(path.as_str()),
            Read::Executable => text == places::executable(),
            Read::File(path) => Utf8Path::new(text).starts_with(path),
        };
        state.lives.iter().any(|live| text.starts_with(&live.out)) || state.reads.keys().any(holds)
    }

    fn files(&self, pattern: &str, folder: &Utf8Path, optional: bool) -> Result<Value, String> {
        if pattern.starts_with(PLACEHOLDER) {
            return Err("files() reads only your own files; match another stage's in the command".into());
        }
        let found = files::glob(pattern, folder)?;
        if found.is_empty() && !optional {
            return Err(format!("no file matches `{pattern}`; if that is fine, add optional=true"));
        }
        Ok(found
            .into_iter()
            .filter_map(|(path, name)| self.path(Read::File(path.clone()), name.as_str(), || Some(path)))
            .collect())
    }

    fn shared(&self, name: &str) -> Result<Value, String> {
        if name.is_empty() || name.starts_with('.') || name.contains('/') {
            return Err(format!("{name:?} cannot name a shared folder; use a word such as \"uv\""));
        }
        let path = places::store().map_err(|error| error.to_string())?.shared(name);
        Ok(self.path(Read::Shared(path.clone()), name, || Some(path)).unwrap_or_default())
    }
}

fn any_string(value: &Json, test: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Json::String(text) => test(text),
        Json::Array(items) => items.iter().any(|item| any_string(item, test)),
        Json::Object(table) => table.iter().any(|(key, item)| test(key) || any_string(item, test)),
        _ => false,
    }
}

pub fn params(point: &Arc<Point>) -> Value {
    let names = |point: &Arc<Point>| -> Box<dyn Iterator<Item = Value> + Send + Sync> {
        Box::new(point.names().map(Value::from).collect::<Vec<_>>().into_iter())
    };
    Value::make_object_map(
        point.clone(),
        move |point| names(point),
        |point, name| Some(from_json(&point.get(name.as_str()?)?.value)),
    )
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Root,
    Stages,
    Points,
    Inputs,
    Running(usize),
    Finished(Place),
    File,
    Files,
    Shared,
}

struct Handle(Arc<Scope>, Part);

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.1.fmt(f)
    }
}

impl Object for Handle {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(self.1, Part::Inputs) { ObjectRepr::Map } else { ObjectRepr::Plain }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.1 {
            Part::Inputs => {
                Enumerator::Values(self.0.state().inputs.iter().map(|(name, _)| Value::from(*name)).collect())
            }
            _ => Enumerator::NonEnumerable,
        }
    }

    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.get_value_by_str(name.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        let Handle(scope, part) = &**self;
        match *part {
            Part::Root => scope.name(name),
            Part::Stages => {
                let finished = scope
                    .unit
                    .upstream
                    .iter()
                    .find(|(known, _)| *known == name)
                    .map(|(_, place)| Part::Finished(*place));
                let running =
                    || scope.unit.trial.members.iter().position(|member| member.name == name).map(Part::Running);
                Some(scope.handle(finished.or_else(running)?))
            }
            Part::Points => {
                let (_, places) = scope.unit.gathered.iter().find(|(known, _)| *known == name)?;
                // Which of them fail is not known before they have run.
                scope.known(places.iter().all(|place| scope.upstream.contains_key(&place.unit)).then_some(()));
                Some(places.iter().map(|place| scope.handle(Part::Finished(*place))).collect())
            }
            Part::Inputs => {
                let input = scope.state().inputs.iter().find(|(known, _)| *known == name)?.1.clone();
                scope.known(input).map(|(value, _)| value)
            }
            Part::Running(member) => scope.of_running(member, name),
            Part::Finished(place) => scope.of_finished(place, name),
            Part::File | Part::Files | Part::Shared => None,
        }
    }

    fn call(self: &Arc<Self>, _: &mut minijinja::State, args: &[Value]) -> Result<Value, Error> {
        let (given, options): (&Value, Kwargs) = from_args(args)?;
        let literal = given.downcast_object_ref().map(|LiteralPath(text)| text.as_str());
        let text =
            literal.or(given.as_str()).ok_or_else(|| Error::new(ErrorKind::InvalidOperation, "this takes a string"))?;
        let folder = || self.0.origin(text, literal.is_some());
        let value = match self.1 {
            Part::File => self.0.file(text, folder()),
            Part::Files => self.0.files(text, folder(), options.get::<Option<bool>>("optional")?.unwrap_or(false)),
            Part::Shared => self.0.shared(text),
            _ => Err("this is not a function".into()),
        };
        options.assert_all_used()?;
        value.map_err(|message| Error::new(ErrorKind::InvalidOperation, message))
    }
}
