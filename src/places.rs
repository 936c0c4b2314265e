//! The folders and files that `pipe` finds through its environment.

use std::sync::{LazyLock, OnceLock};

use anyhow::Context;
use camino::{Utf8Path, Utf8PathBuf};
use pipe_cache::Store;

/// A variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `main` has refused to start where this cannot be known.
pub fn current_folder() -> &'static Utf8Path {
    static FOLDER: LazyLock<Utf8PathBuf> = LazyLock::new(|| camino::absolute_utf8(".").unwrap_or_else(|_| "/".into()));
    &FOLDER
}

pub fn executable() -> &'static Utf8Path {
    static PATH: LazyLock<Utf8PathBuf> = LazyLock::new(|| {
        std::env::current_exe().ok().and_then(|path| path.try_into().ok()).unwrap_or_else(|| "pipe".into())
    });
    &PATH
}

fn user_folder(variable_name: &str, in_home: &str) -> Option<Utf8PathBuf> {
    let base = variable(variable_name)
        .map(Utf8PathBuf::from)
        .or_else(|| Some(Utf8PathBuf::from(variable("HOME")?).join(in_home)));
    Some(base?.join("pipe"))
}

pub fn store() -> anyhow::Result<Store> {
    let root = variable("PIPE_CACHE_DIR").map(Utf8PathBuf::from).or_else(|| user_folder("XDG_CACHE_HOME", ".cache"));
    Ok(Store::at(camino::absolute_utf8(root.context("there is no place for the cache: set HOME or PIPE_CACHE_DIR")?)?))
}

static OWN_FOLDERS: OnceLock<Vec<Utf8PathBuf>> = OnceLock::new();

/// The folders that this run writes, which are no part of an input that holds them.
pub fn own_folders() -> &'static [Utf8PathBuf] {
    OWN_FOLDERS.get().map_or(&[], Vec::as_slice)
}

pub fn set_own_folders(folders: Vec<Utf8PathBuf>) {
    let _ = OWN_FOLDERS.set(folders);
}

pub fn cache_advice() -> String {
    let root = store().map(|store| store.root().to_string()).unwrap_or_default();
    format!(
        "cannot write to the cache in {root} (free some space with `pipe cache gc`, or set PIPE_CACHE_DIR to a writable folder)"
    )
}

pub fn config_file() -> Option<Utf8PathBuf> {
    Some(user_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"))
}

/// Where GPU leases and the hold on the host live: one folder for all users and caches.
pub fn host_folder() -> Utf8PathBuf {
    variable("PIPE_HOST_DIR").map_or_else(|| "/tmp/pipe-host".into(), Into::into)
}
