//! Copying out of the cache once. Runs share each file through hard links to a shelf beside them, so every run's
//! folder stands alone, and none shares a file with the cache.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use camino::{Utf8Path, Utf8PathBuf};
use pipe_cache::{AttemptId, Digest, Kind, Tree};

pub struct Shelf(Utf8PathBuf);

impl Shelf {
    pub fn open(path: Utf8PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&path).map(|()| Self(path))
    }

    /// Links that lead into `cache` are replaced by what they lead to, since the cache may be deleted.
    pub fn place_tree(&self, root: &Utf8Path, tree: &Tree, target: &Utf8Path, cache: &Utf8Path) -> anyhow::Result<()> {
        if let Err(error) = fs::create_dir(target) {
            // A stage that is rebuilt during a run is kept again.
            if error.kind() == ErrorKind::AlreadyExists {
                pipe_cache::remove_folder(target);
            }
            fs::create_dir_all(target)?;
        }
        for item in &tree.items {
            let (from, to) = (root.as_std_path().join(&item.path), target.as_std_path().join(&item.path));
            match item.kind {
                Kind::Folder => fs::create_dir(&to)?,
                Kind::Link => match from
                    .canonicalize()
                    .ok()
                    .filter(|real| item.leads_outside(root.as_std_path()) && real.starts_with(cache))
                {
                    Some(real) => self.place_linked(real.try_into()?, to.try_into()?, cache)?,
                    None => std::os::unix::fs::symlink(fs::read_link(&from)?, &to)?,
                },
                kind => {
                    self.place(&item.digest, kind == Kind::Executable, &to, |staged| fs::copy(&from, staged).map(drop))?
                }
            }
        }
        Ok(())
    }

    fn place_linked(&self, real: Utf8PathBuf, target: Utf8PathBuf, cache: &Utf8Path) -> anyhow::Result<()> {
        let tree = Tree::of_input(&real, &Default::default(), &[])?;
        match &tree.items[..] {
            [file] if real.is_file() => {
                Ok(self.place(&file.digest, file.kind == Kind::Executable, target.as_std_path(), |staged| {
                    fs::copy(&real, staged).map(drop)
                })?)
            }
            _ => self.place_tree(&real, &tree, &target, cache),
        }
    }

    /// Makes `target` the shelf's file for `digest`, which `copy` writes if the shelf has none that is untouched.
    pub fn place(
        &self,
        digest: &Digest,
        executable: bool,
        target: &Path,
        copy: impl Fn(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let shelved = self.0.join(format!("{digest}{}", if executable { "x" } else { "" }));
        // Read-only does not stop root or every editor. Any write moves the mtime off this mark.
        let mark = digest.as_u64() % 1_000_000 * 1000;
        if shelved.metadata().is_ok_and(|found| found.mtime_nsec() as u64 == mark)
            && fs::hard_link(&shelved, target).is_ok()
        {
            return Ok(());
        }
        let _ = fs::remove_file(target);
        copy(target)?;
        let (file, now) = (File::open(target)?, SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default());
        // Sharing only saves space, so a file system that cannot do it is no failure.
        let staged = self.0.join(format!(".{}", AttemptId::random()));
        let _ = (file.set_modified(UNIX_EPOCH + Duration::new(now.as_secs() - 1, mark as u32)))
            .and_then(|()| file.set_permissions(PermissionsExt::from_mode(file.metadata()?.mode() & 0o555)))
            .and_then(|()| fs::hard_link(target, &staged))
            .and_then(|()| fs::rename(&staged, &shelved));
        Ok(())
    }

    pub fn prune(&self) {
        for entry in self.0.read_dir().into_iter().flatten().flatten() {
            if entry.metadata().is_ok_and(|metadata| metadata.nlink() == 1) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
