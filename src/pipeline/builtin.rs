//! The pipelines and library stages inside the binary. They are unpacked into the cache, and are ordinary files from there.

use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, anyhow};
use camino::{Utf8Path, Utf8PathBuf};
use include_dir::{Dir, DirEntry, File, include_dir};
use pipe_cache::Digest;

use super::problem::suggest;
use crate::domain::LIBRARY;

static PIPELINES: Dir = include_dir!("$CARGO_MANIFEST_DIR/pipelines");
static UNPACKED: OnceLock<Utf8PathBuf> = OnceLock::new();

fn files(dir: &'static Dir) -> Vec<&'static File<'static>> {
    let within = |entry: &'static DirEntry| {
        entry.as_file().map_or_else(|| entry.as_dir().map(files).unwrap_or_default(), |file| vec![file])
    };
    dir.entries().iter().flat_map(within).collect()
}

fn folder() -> anyhow::Result<&'static Utf8Path> {
    static FILES: LazyLock<Vec<(String, &[u8])>> = LazyLock::new(|| {
        let named = |prefix: &'static str| {
            move |file: &'static File| (format!("{prefix}/{}", file.path().display()), file.contents())
        };
        files(&PIPELINES)
            .into_iter()
            .map(named("pipelines"))
            .chain(files(&LIBRARY).into_iter().map(named("library")))
            .collect()
    });
    if let Some(folder) = UNPACKED.get() {
        return Ok(folder);
    }
    let digest = Digest::of_parts(FILES.iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]));
    let folder = crate::places::store()?.annex("builtin").join(digest.short());
    for (name, bytes) in FILES.iter() {
        let path = folder.join(name);
        if !std::fs::read(&path).is_ok_and(|found| found == *bytes) {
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

fn locate(dir: &'static Dir, subfolder: &str, name: &str, what: &str) -> anyhow::Result<Utf8PathBuf> {
    let file = format!("{name}.toml");
    dir.get_file(&file)
        .ok_or_else(|| anyhow!("there is no {what} `{name}`; {}", suggest(name, listed(dir).map(|(name, _)| name))))?;
    Ok(folder()?.join(subfolder).join(file))
}

pub fn pipeline(name: &str) -> anyhow::Result<Utf8PathBuf> {
    locate(&PIPELINES, "pipelines", name, "built-in pipeline")
}

pub fn stage(name: &str) -> anyhow::Result<Utf8PathBuf> {
    locate(&LIBRARY, "library", name, "library stage")
}

pub fn shown(path: &Utf8Path) -> Option<String> {
    Some(format!("builtin:{}", path.strip_prefix(UNPACKED.get()?).ok()?))
}
