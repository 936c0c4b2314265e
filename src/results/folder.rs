//! The layout of `results/<pipeline>/<run id>/`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use anyhow::Context;
use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use pipe_cache::{Digest, Tree};

use super::keep::Shelf;

/// Says where the logs of running stages are. It is locked while its run lives, and removed when that ends.
pub const LIVE: &str = ".live";

pub struct RunFolder {
    pub path: Utf8PathBuf,
    pub id: String,
    live: File,
    shelf: Shelf,
}

impl RunFolder {
    pub fn create(results: &Utf8Path, pipeline: &str) -> anyhow::Result<Self> {
        let parent = camino::absolute_utf8(results.join(pipeline))?;
        let make = || -> std::io::Result<Self> {
            let shelf = Shelf::open(parent.join(".shared"))?;
            let (id, path) = loop {
                // The suffix is the fraction of the second, so that ids sort by time.
                let now = Timestamp::now();
                let id = format!(
                    "{}-{:04x}",
                    now.strftime("%Y%m%d-%H%M%S"),
                    i64::from(now.subsec_nanosecond()) * 0x10000 / 1_000_000_000
                );
                let path = parent.join(&id);
                match fs::create_dir(&path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                    made => break made.map(|()| (id, path))?,
                }
            };
            let live = File::options().append(true).create_new(true).open(path.join(LIVE))?;
            let _ = live.try_lock();
            let staged = path.join(".latest");
            std::os::unix::fs::symlink(&id, &staged).and_then(|()| fs::rename(&staged, parent.join("latest")))?;
            Ok(Self { path, id, live, shelf })
        };
        make().with_context(|| format!("cannot write results in {parent} (--results chooses another folder)"))
    }

    pub fn write_record(&self, json: &[u8]) -> anyhow::Result<()> {
        Ok(pipe_cache::write_atomically(&self.path.join("run.json"), json)?)
    }

    /// A stage's id, a tab, and the path of its log.
    pub fn note_live_log(&self, line: &str) {
        let _ = (&self.live).write_all(line.as_bytes());
    }

    pub fn close(&self) {
        let _ = fs::remove_file(self.path.join(LIVE));
    }

    /// Frees the space of outputs whose runs have all been deleted.
    pub fn tidy(&self) {
        self.shelf.prune();
    }

    /// Returns where it is, relative to this folder.
    pub fn keep_output(&self, stage: &str, out: &Utf8Path, tree: &Tree, cache: &Utf8Path) -> anyhow::Result<String> {
        let name = format!("outputs/{stage}");
        let target = self.path.join(&name);
        self.shelf
            .place_tree(out, tree, &target, cache)
            .with_context(|| format!("cannot copy its output to {target}"))?;
        Ok(name)
    }

    /// Copies each member's log and receipt, and its `out` where `members` says so. A record that later runs will
    /// show again is `shared` with them.
    pub fn keep_record(
        &self,
        stage: &str,
        attempt: &Utf8Path,
        members: &[(String, bool)],
        shared: bool,
    ) -> anyhow::Result<String> {
        let name = format!("records/{stage}");
        let copy = |folder: &str, with_out: bool| -> anyhow::Result<()> {
            let (from, to) = (attempt.join(folder), self.path.join(&name).join(folder));
            fs::create_dir_all(&to)?;
            for file in ["log", "receipt.json"] {
                let (source, target) = (from.join(file), to.join(file));
                let Some(metadata) = source.metadata().ok().filter(|found| found.len() > 0) else { continue };
                if shared {
                    let identity = Digest::of(format!("{source} {}", metadata.len()));
                    self.shelf
                        .place(&identity, false, target.as_std_path(), |staged| super::log::pack(&source, staged))?;
                } else {
                    super::log::pack(&source, target.as_std_path())?;
                }
            }
            let out = from.join("out");
            if with_out && out.read_dir().is_ok_and(|mut items| items.next().is_some()) {
                self.shelf.place_tree(&out, &Tree::of_output(&out, &Default::default())?, &to.join("out"), attempt)?;
            }
            Ok(())
        };
        members
            .iter()
            .try_for_each(|(folder, with_out)| copy(folder, *with_out))
            .with_context(|| format!("cannot copy its logs to {}", self.path))?;
        Ok(name)
    }
}

pub fn is_running(run: &Utf8Path) -> bool {
    File::open(run.join(LIVE)).is_ok_and(|live| matches!(live.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
}

/// The logs in the cache of the stages that a run has started, by stage id and oldest first, until that run ends.
pub fn live_log(run: &Utf8Path) -> Vec<(String, Utf8PathBuf)> {
    let text = fs::read_to_string(run.join(LIVE)).unwrap_or_default();
    text.lines().filter_map(|line| line.split_once('\t')).map(|(stage, log)| (stage.into(), log.into())).collect()
}
