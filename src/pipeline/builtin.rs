//! The pipelines and library stages inside the binary. They are unpacked into the cache, and are ordinary files from there.

use std::sync::OnceLock;

use anyhow::{Context, anyhow};
use camino::{Utf8Path, Utf8PathBuf};
use include_dir::{Dir, DirEntry, include_dir};
use pipe_cache::Digest;

use super::problem::suggest;
use crate::domain::LIBRARY;

static PIPELINES: Dir = include_dir!("$CARGO_MANIFEST_DIR/pipelines");
static UNPACKED: OnceLock<Utf8PathBuf> = OnceLock::new();

/// Every file below `dir`, by its path under `subfolder`.
fn files(dir: &'static Dir, subfolder: &str) -> Vec<(String, &'static [u8])> {
    let within = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(dir) => files(dir, subfolder),
        DirEntry::File(file) => vec![(format!("{subfolder}/{}", file.path().display()), file.contents())],
    };
    dir.entries().iter().flat_map(within).collect()
}

fn folder() -> anyhow::Result<&'static Utf8Path> {
    if let Some(folder) = UNPACKED.get() {
        return Ok(folder);
    }
    let all = [files(&PIPELINES, "pipelines"), files(&LIBRARY, "library")].concat();
    let digest = Digest::of_parts(all.iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]));
    let folder = crate::places::store()?.annex("builtin").join(digest.short());
    for (name, bytes) in all {
        let path = folder.join(name);
        if !std::fs::read(&path).is_ok_and(|found| found == bytes) {
            std::fs::create_dir_all(path.parent().expect("it is in a folder"))
                .with_context(crate::places::cache_advice)?;
            pipe_cache::write_atomically(&path, bytes).with_context(crate::places::cache_advice)?;
        }
    }
    Ok(UNPACKED.get_or_init(|| folder))
}

/// The name and text of each TOML file at the top of a built-in folder.
fn listed(dir: &'static Dir) -> impl Iterator<Item = (&'static str, &'static str)> {
    dir.files().filter_map(|file| Some((file.path().to_str()?.strip_suffix(".toml")?, file.contents_utf8()?)))
}

pub fn pipelines() -> impl Iterator<Item = (&'static str, &'static str)> {
    listed(&PIPELINES)
}

pub fn stages() -> impl Iterator<Item = (&'static str, &'static str)> {
    listed(&LIBRARY)
}

fn text_of(dir: &'static Dir, what: &str, name: &str) -> anyhow::Result<&'static str> {
    let unknown = || anyhow!("there is no {what} `{name}`; {}", suggest(name, listed(dir).map(|(name, _)| name)));
    dir.get_file(format!("{name}.toml")).and_then(|file| file.contents_utf8()).ok_or_else(unknown)
}

pub fn stage_text(name: &str) -> anyhow::Result<&'static str> {
    text_of(&LIBRARY, "library stage", name)
}

pub fn pipeline(name: &str) -> anyhow::Result<Utf8PathBuf> {
    text_of(&PIPELINES, "built-in pipeline", name)?;
    Ok(folder()?.join(format!("pipelines/{name}.toml")))
}

pub fn stage(name: &str) -> anyhow::Result<Utf8PathBuf> {
    stage_text(name)?;
    Ok(folder()?.join(format!("library/{name}.toml")))
}

pub fn shown(path: &Utf8Path) -> Option<String> {
    Some(format!("builtin:{}", path.strip_prefix(UNPACKED.get()?).ok()?))
}
