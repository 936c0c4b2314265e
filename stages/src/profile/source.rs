//! The folder that a server writes its traces into, and from which each capture takes its own.

use std::io::ErrorKind;

use anyhow::Context;
use camino::Utf8Path;

use super::files::{self, TraceFile};

pub struct Source<'a> {
    folder: &'a Utf8Path,
    /// What an earlier capture could only copy, from a folder that a server in a container made as root.
    copied: Vec<TraceFile>,
}

impl<'a> Source<'a> {
    pub fn new(folder: &'a Utf8Path) -> Self {
        // Files can be moved out of a folder of the user's own. If this fails, the server makes it.
        let _ = std::fs::create_dir(folder);
        Self { folder, copied: Vec::new() }
    }

    /// The workers' traces that no capture has taken.
    pub fn traces(&self) -> Vec<TraceFile> {
        self.untaken(files::traces(self.folder))
    }

    fn untaken(&self, mut files: Vec<TraceFile>) -> Vec<TraceFile> {
        files.retain(|file| !self.copied.contains(file));
        files
    }

    /// Leaves the folders, since ATOM makes each rank's only at launch.
    pub fn take_files(&mut self, to: &Utf8Path) -> anyhow::Result<()> {
        std::fs::create_dir_all(to).with_context(|| format!("cannot create {to}"))?;
        for file in self.untaken(files::all(self.folder)) {
            let (source, target) = (self.folder.join(&file.name), to.join(&file.name));
            std::fs::create_dir_all(target.parent().unwrap_or(to))?;
            let taken = match std::fs::rename(&source, &target) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.copied.push(file);
                    std::fs::copy(&source, &target).map(drop)
                }
                moved => moved,
            };
            match taken {
                // The server's own temporary file.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                taken => taken.with_context(|| format!("cannot move {source} to {target}"))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_trace_that_cannot_be_moved_is_copied_into_one_capture_only() {
        let scratch = tempfile::tempdir().unwrap();
        let root = Utf8Path::from_path(scratch.path()).unwrap();
        let (traces, chmod) =
            (root.join("traces"), |path, mode| fs::set_permissions(path, Permissions::from_mode(mode)));
        fs::create_dir(&traces).and_then(|()| fs::write(traces.join("rank0.trace.json"), "{}")).unwrap();
        chmod(root, 0o777).and_then(|()| chmod(&traces, 0o555)).unwrap();
        let take_two = || {
            // Root could move it. For any other user this fails, and is not needed.
            let _ = rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534));
            let mut source = Source::new(&traces);
            ["first", "second"].map(|name| source.take_files(&root.join(name)).map(|()| source.traces().len()).unwrap())
        };
        assert_eq!(std::thread::scope(|scope| scope.spawn(take_two).join()).unwrap(), [0, 0]);
        assert_eq!(["traces", "first", "second"].map(|name| files::traces(&root.join(name)).len()), [1, 1, 0]);
        chmod(&traces, 0o755).unwrap();
    }
}
