//! The functions that give paths: `file()`, `files()` and `shared()`.

use camino::Utf8Path;
use minijinja::Value;

use super::{PLACEHOLDER, Scope, placeholder};
use crate::graph::Place;
use crate::places;
use crate::render::{Mode, Read, files};

/// What `files()` does when nothing matches.
#[derive(Clone, Copy, PartialEq)]
pub enum IfNone {
    Fail,
    GiveEmptyList,
}

impl Scope {
    fn folder_of(&self, path: &str) -> Result<&'static Utf8Path, String> {
        self.state().origins.folder_of(path).ok_or_else(|| {
            format!("`{path}` may come from either of two values that were set in different folders; make one absolute")
        })
    }

    pub(super) fn file(&self, text: &str) -> Result<Value, String> {
        let is_shared = |(read, number): (&Read, &usize)| {
            matches!(read, Read::Shared(_)) && text.starts_with(&placeholder(*number))
        };
        if text.starts_with(PLACEHOLDER) && self.state().reads.iter().any(is_shared) {
            return Err("a shared folder is in no key, so file() cannot read it; give the stage a probe instead".into());
        }
        if text.starts_with(PLACEHOLDER) || (matches!(self.mode, Mode::Run(_)) && self.was_placeholder(text)) {
            return Ok(text.into());
        }
        let (path, seen) = files::resolve(text, self.folder_of(text)?)?;
        self.state().seen.extend(seen.map(|seen| (path.clone(), seen)));
        let name = Utf8Path::new(text).file_name().unwrap_or_default();
        Ok(self.path(Read::File(path.clone()), name, || Some(path)).unwrap_or_default())
    }

    /// Whether a real path stands where a key had a placeholder.
    fn was_placeholder(&self, text: &str) -> bool {
        let state = self.state();
        let holds = |read: &Read| match read {
            Read::Out(Place { unit, .. }) | Read::Record(unit) => {
                self.made(*unit).is_some_and(|made| text.starts_with(made.folder.as_str()))
            }
            Read::Shared(path) => text.starts_with(path.as_str()),
            Read::Executable => text == places::executable(),
            Read::File(path) => Utf8Path::new(text).starts_with(path),
        };
        state.lives.iter().any(|live| text.starts_with(&live.out)) || state.reads.keys().any(holds)
    }

    pub(super) fn files(&self, pattern: &str, if_none: IfNone) -> Result<Value, String> {
        if pattern.starts_with(PLACEHOLDER) {
            return Err("files() reads only your own files; match another stage's in the command".into());
        }
        let found = files::glob(pattern, self.folder_of(pattern)?)?;
        if found.is_empty() && if_none == IfNone::Fail {
            return Err(format!("no file matches `{pattern}`; if that is fine, add optional=true"));
        }
        Ok(found
            .into_iter()
            .filter_map(|(path, name)| self.path(Read::File(path.clone()), name.as_str(), || Some(path)))
            .collect())
    }

    pub(super) fn shared(&self, name: &str) -> Result<Value, String> {
        if name.is_empty() || name.starts_with('.') || name.contains('/') {
            return Err(format!("{name:?} cannot name a shared folder; use a word such as \"uv\""));
        }
        let path = places::store().map_err(|error| error.to_string())?.shared(name);
        Ok(self.path(Read::Shared(path.clone()), name, || Some(path)).unwrap_or_default())
    }
}
