//! The folder of locks that all users share. Anyone can write in it, so nothing found there is trusted.

use std::fs::{File, TryLockError};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::Context;
use camino::Utf8PathBuf;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

pub struct Folder {
    path: Utf8PathBuf,
    descriptor: OwnedFd,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Shared,
    Exclusive,
}

impl Folder {
    pub fn open() -> anyhow::Result<Self> {
        let path = crate::places::host_folder();
        let open = || -> std::io::Result<OwnedFd> {
            std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
            let is_new = std::fs::create_dir(&path).is_ok();
            let descriptor =
                rustix::fs::open(path.as_str(), OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            if is_new {
                rustix::fs::fchmod(&descriptor, Mode::from_raw_mode(0o1777))?;
            }
            Ok(descriptor)
        };
        let descriptor = open().with_context(|| {
            format!("cannot use {path} for locks; it must be a folder, not a link (PIPE_HOST_DIR chooses another)")
        })?;
        Ok(Self { path, descriptor })
    }

    fn file(&self, name: &str) -> anyhow::Result<File> {
        let safely = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = |flags| rustix::fs::openat(&self.descriptor, name, flags | safely, Mode::from_raw_mode(0o666));
        // In a sticky folder Linux refuses O_CREAT on another user's file, so that comes last.
        let existing = || {
            open(OFlags::RDWR).or_else(|error| if error == Errno::ACCESS { open(OFlags::RDONLY) } else { Err(error) })
        };
        let opened = match existing() {
            Err(Errno::NOENT) => match open(OFlags::RDWR | OFlags::CREATE | OFlags::EXCL) {
                Ok(new) => rustix::fs::fchmod(&new, Mode::from_raw_mode(0o666)).map(|()| new),
                Err(Errno::EXIST) => existing(),
                failed => failed,
            },
            opened => opened,
        };
        opened.map(File::from).with_context(|| format!("cannot open the lock {}/{name}", self.path))
    }

    /// `None` while someone else holds it. A lock ends when every copy of its file is closed.
    pub fn try_lock(&self, name: &str, access: Access) -> anyhow::Result<Option<File>> {
        let file = self.file(name)?;
        let locked = if access == Access::Shared { file.try_lock_shared() } else { file.try_lock() };
        Ok((!matches!(locked, Err(TryLockError::WouldBlock))).then_some(file))
    }

    /// Who last signed this lock.
    pub fn holder(&self, name: &str) -> String {
        let mut note = [0; NOTE_BYTES];
        let length =
            self.file(name).ok().filter(is_plain).and_then(|file| file.read_at(&mut note, 0).ok()).unwrap_or(0);
        let note: String = String::from_utf8_lossy(&note[..length]).chars().filter(|c| !c.is_control()).collect();
        if note.trim().is_empty() { "another pipe".into() } else { note.trim().to_owned() }
    }
}

const NOTE_BYTES: usize = 200;

/// Not another user's link to a file of ours.
fn is_plain(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() == 1)
}

/// Leaves a note in a held lock, for those who wait for it.
pub fn sign(lock: &File, who: &str) {
    if is_plain(lock) {
        let _ = lock.write_at(&format!("{who:NOTE_BYTES$}").as_bytes()[..NOTE_BYTES], 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A signature is also how the next trial of someone else's service knows that it must be drained.
    #[test]
    fn whoever_loses_the_race_to_create_a_lock_can_still_sign_it() {
        let temp = tempfile::tempdir().unwrap();
        let folder = Folder { path: "host".into(), descriptor: File::open(temp.path()).unwrap().into() };
        let start = std::sync::Barrier::new(2);
        let unwritable = || {
            let opened = (0..2000).map(|round| (start.wait(), folder.file(&round.to_string()).unwrap()).1);
            opened.filter(|file| file.write_at(b"who", 0).is_err()).count()
        };
        let counts = std::thread::scope(|scope| {
            let other = scope.spawn(unwritable);
            [unwritable(), other.join().unwrap()]
        });
        assert_eq!(counts, [0, 0]);
    }
}
