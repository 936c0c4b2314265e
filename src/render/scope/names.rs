//! The names that a template sees, as minijinja's objects.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, from_args};
use minijinja::{Error, ErrorKind, Value};

use super::Scope;
use super::paths::IfNone;
use crate::graph::Place;
use crate::pipeline::sweep::Point;
use crate::places;
use crate::process::secret;
use crate::render::{Mode, Read};
use crate::template::from_json;

/// For `when` and `uses`, which have no scope.
pub fn plain_params(point: &Arc<Point>) -> Value {
    params(point, |point, name| Some(from_json(&point.get(name)?.value)))
}

fn params(point: &Arc<Point>, read: impl Fn(&Point, &str) -> Option<Value> + Send + Sync + 'static) -> Value {
    Value::make_object_map(
        point.clone(),
        |point| Box::new(point.names().map(Value::from)),
        move |point, name| read(point, name.as_str()?),
    )
}

impl Scope {
    pub fn root(self: &Arc<Self>) -> Value {
        self.handle(Part::Root)
    }

    fn handle(self: &Arc<Self>, part: Part) -> Value {
        Value::from_object(Handle { scope: self.clone(), part })
    }

    pub(super) fn params(self: &Arc<Self>, point: &Arc<Point>) -> Value {
        let scope = self.clone();
        params(point, move |point, name| scope.state().origins.read_param(point, name))
    }

    fn name(self: &Arc<Self>, name: &str) -> Option<Value> {
        Some(match name {
            "params" => self.params(&self.unit.point),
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
            "trial_secret" if matches!(self.mode, Mode::Run(_)) => secret::generated().into(),
            "trial_secret" => "<trial secret>".into(),
            "probed" => {
                let probed = self.state().probed.clone();
                self.known(probed)?.into_iter().map(Value::from).collect()
            }
            _ => return None,
        })
    }

    fn stage(self: &Arc<Self>, name: &str) -> Option<Value> {
        let part = match self.unit.upstream.iter().find(|(known, _)| *known == name) {
            Some((_, place)) => Part::Finished(*place),
            None => Part::Running(self.unit.trial.members.iter().position(|member| member.name == name)?),
        };
        Some(self.handle(part))
    }

    fn points(self: &Arc<Self>, name: &str) -> Option<Value> {
        let (_, places) = self.unit.gathered.iter().find(|(known, _)| *known == name)?;
        // Which of them fail is not known before they have run.
        let are_settled = places.iter().all(|place| self.upstream.contains_key(&place.unit));
        self.known(are_settled.then(|| places.iter().map(|place| self.handle(Part::Finished(*place))).collect()))
    }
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

struct Handle {
    scope: Arc<Scope>,
    part: Part,
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.part.fmt(f)
    }
}

impl Object for Handle {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if matches!(self.part, Part::Inputs) { ObjectRepr::Map } else { ObjectRepr::Plain }
    }

    // `~` and filters such as `join` come here, and have no way to fail.
    fn render(self: &Arc<Self>, _: &mut fmt::Formatter) -> fmt::Result {
        self.scope.state().misread = true;
        Ok(())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.part {
            Part::Inputs => {
                Enumerator::Values(self.scope.state().inputs.iter().map(|(name, _)| Value::from(*name)).collect())
            }
            _ => Enumerator::NonEnumerable,
        }
    }

    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.get_value_by_str(name.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        match self.part {
            Part::Root => self.scope.name(name),
            Part::Stages => self.scope.stage(name),
            Part::Points => self.scope.points(name),
            Part::Inputs => self.scope.input(name),
            Part::Running(member) => self.scope.of_running(member, name),
            Part::Finished(place) => self.scope.of_finished(place, name),
            Part::File | Part::Files | Part::Shared => None,
        }
    }

    fn call(self: &Arc<Self>, _: &mut minijinja::State, args: &[Value]) -> Result<Value, Error> {
        let (given, options): (&Value, Kwargs) = from_args(args)?;
        let text = given.as_str().ok_or_else(|| Error::new(ErrorKind::InvalidOperation, "this takes a string"))?;
        let value = match self.part {
            Part::File => self.scope.file(text),
            Part::Files => match options.get("optional")? {
                Some(true) => self.scope.files(text, IfNone::GiveEmptyList),
                _ => self.scope.files(text, IfNone::Fail),
            },
            Part::Shared => self.scope.shared(text),
            _ => Err("this is not a function".into()),
        };
        options.assert_all_used()?;
        value.map_err(|message| Error::new(ErrorKind::InvalidOperation, message))
    }
}
