//! Removing a container, and handing the files that it made as root to the caller.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::container::{bind, client_environment};
use super::environment::Variables;

/// So many paths fit on any command line.
const PATHS_AT_ONCE: usize = 200;
/// How far a mount is searched through other people's folders for the caller's own, as in /data/users/me.
const FOREIGN_LEVELS: u32 = 2;

/// A folder of the host that root may write in.
#[derive(Clone, Serialize, Deserialize)]
pub enum Writable {
    /// One of `pipe`'s, in which every file is meant to be the caller's.
    Pipes(Utf8PathBuf),
    /// One of the stage's `mounts`, which may hold other people's files.
    Users(Utf8PathBuf),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Teardown {
    docker: String,
    env: Variables,
    container: String,
    image_id: String,
    /// The first is one of `pipe`'s.
    writable: Vec<Writable>,
    since: SystemTime,
}

impl Teardown {
    /// Must be made before the container starts.
    pub fn new(docker: &str, container: &str, image_id: &str, writable: Vec<Writable>) -> Self {
        let [docker, container, image_id] = [docker, container, image_id].map(String::from);
        Self { docker, env: client_environment(), container, image_id, writable, since: SystemTime::now() }
    }

    pub fn run(&self) -> anyhow::Result<()> {
        // It fails where the container was never made.
        let _ = self.docker(["rm", "--force", "--volumes", &self.container].map(OsString::from));
        let left: Vec<_> = self.writable.iter().filter_map(|writable| self.reclaim(writable).err()).collect();
        left.into_iter().next().map_or(Ok(()), Err)
    }

    fn reclaim(&self, writable: &Writable) -> anyhow::Result<()> {
        let strays = || self.strays(writable, writable.folder().as_std_path(), FOREIGN_LEVELS);
        let found = strays();
        let errors: Vec<_> =
            found.chunks(PATHS_AT_ONCE).filter_map(|paths| self.hand_back(writable, paths).err()).collect();
        // `chown` also fails for a file that another container has removed meanwhile.
        match errors.into_iter().next() {
            Some(error) if strays().iter().any(|path| found.contains(path)) => {
                Err(error.context(format!("left files in {} that are not yours", writable.folder())))
            }
            _ => Ok(()),
        }
    }

    /// The topmost files and folders below `folder` that the container left.
    fn strays(&self, writable: &Writable, folder: &Path, foreign_levels: u32) -> Vec<PathBuf> {
        let (is_pipes, mut strays) = (matches!(writable, Writable::Pipes(_)), Vec::new());
        let may_hold_any = is_pipes || self.may_have_filled(folder);
        let entries = folder.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| may_hold_any || entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let (Ok(metadata), path) = (entry.metadata(), entry.path()) else { continue };
            let is_new_and_roots = || metadata.uid() == 0 && metadata.created().is_ok_and(|born| born >= self.since);
            if may_hold_any && !is_callers(&metadata) && (is_pipes || is_new_and_roots()) {
                strays.push(path);
            } else if metadata.is_dir()
                && let Some(levels) = foreign_levels.checked_sub((!is_pipes && !is_callers_to_fill(&path)).into())
            {
                strays.extend(self.strays(writable, &path, levels));
            }
        }
        strays
    }

    fn may_have_filled(&self, folder: &Path) -> bool {
        let changed = folder.metadata().and_then(|folder| folder.modified());
        changed.is_ok_and(|changed| changed >= self.since) && is_callers_to_fill(folder)
    }

    fn hand_back(&self, writable: &Writable, paths: &[PathBuf]) -> anyhow::Result<()> {
        let (folder, uid) = (writable.folder(), rustix::process::getuid().as_raw().to_string());
        let mounts =
            [bind(self.writable[0].folder().as_str(), "/callers", true), bind(folder.as_str(), "/left", false)];
        let run = ["run", "--rm", "--network=none", "--user=0:0", "--entrypoint=chown", &mounts[0], &mounts[1]];
        let chown = [&self.image_id, "--recursive", "--no-dereference"];
        let owner: &[&str] = match writable {
            // One of `pipe`'s folders is the caller's however the daemon maps ids.
            Writable::Pipes(_) => &["--reference=/callers"],
            // The group stays, as does whatever is not root's.
            Writable::Users(_) => &["--from=0", &uid],
        };
        let paths =
            paths.iter().flat_map(|path| path.strip_prefix(folder)).map(|path| Path::new("/left").join(path).into());
        self.docker(run.iter().chain(&chown).chain(owner).map(OsString::from).chain(paths))
    }

    fn docker(&self, args: impl IntoIterator<Item = OsString>) -> anyhow::Result<()> {
        super::output_of(&self.docker, duct::cmd(&self.docker, args).full_env(&self.env)).map(drop)
    }
}

impl Writable {
    fn folder(&self) -> &Utf8Path {
        let (Self::Pipes(folder) | Self::Users(folder)) = self;
        folder
    }
}

fn is_callers(metadata: &Metadata) -> bool {
    metadata.uid() == rustix::process::getuid().as_raw()
}

/// A folder such as /tmp is not, since the host's own services make files there.
fn is_callers_to_fill(folder: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    folder.metadata().is_ok_and(|metadata| {
        is_callers(&metadata)
            || (metadata.mode() & STICKY == 0 && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok())
    })
}
