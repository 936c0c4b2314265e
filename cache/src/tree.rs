//! The content of a file or folder, as digests.

use std::fs::Metadata;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use camino::{Utf8Path, Utf8PathBuf};
use rayon::prelude::*;

use crate::error::Doing;
use crate::memo::{FINE_TICK, Stamp};
use crate::{Digest, Error, Memo, Result};

/// Larger files are mapped and hashed on every core.
const SMALL_FILE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Folder,
    File,
    Executable,
    Link,
}

#[derive(Clone, Debug)]
pub struct Item {
    /// Relative to the root, and empty for a root that is a file.
    pub path: PathBuf,
    pub kind: Kind,
    pub digest: Digest,
    stamp: Stamp,
    /// What moves the ctime and edits nothing: its hard links, mode and owner.
    attributes: (u64, u32, u32, u32),
}

impl Item {
    fn new(path: PathBuf, metadata: &Metadata) -> Option<Self> {
        let kind = match metadata.file_type() {
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Link,
            kind if kind.is_file() && metadata.mode() & 0o100 != 0 => Kind::Executable,
            kind if kind.is_file() => Kind::File,
            _ => return None,
        };
        Some(Self {
            path,
            kind,
            digest: Digest([0; 32]),
            stamp: Stamp::of(metadata),
            attributes: (metadata.nlink(), metadata.mode(), metadata.uid(), metadata.gid()),
        })
    }

    /// A plain file that is the root of its tree, not yet read.
    pub fn of_file(metadata: &Metadata) -> Option<Self> {
        Self::new(PathBuf::new(), metadata).filter(Self::is_file)
    }

    pub fn size(&self) -> u64 {
        self.stamp.size
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Executable)
    }

    /// Whether this is a link that may lead out of the tree at `root`.
    pub fn leads_outside(&self, root: &Path) -> bool {
        self.kind == Kind::Link
            && std::fs::read_link(root.join(&self.path)).is_ok_and(|target| {
                let ups = target.components().filter(|part| *part == Component::ParentDir).count();
                target.is_absolute() || ups >= self.path.components().count()
            })
    }
}

/// Sorted by path, a folder before what it holds. `__pycache__` is left out, since reading a module writes it.
#[derive(Clone, Debug)]
pub struct Tree {
    pub items: Vec<Item>,
}

/// Is shown the bytes of each small file, and the target of each link, that is read.
pub(crate) type Watcher<'a> = &'a (dyn Fn(&[u8]) + Sync);

impl Tree {
    /// Reads a user's file or folder through its links. Folders in `skip` are not entered.
    pub fn of_input(path: &Utf8Path, memo: &Memo, skip: &[Utf8PathBuf]) -> Result<Self> {
        let metadata = path.metadata().doing("read", path)?;
        let items = match Item::new(PathBuf::new(), &metadata) {
            Some(item) if item.is_file() => vec![item],
            Some(_) => list(path, true, skip)?,
            None => return Err(std::io::Error::other("it is neither a file nor a folder")).doing("read", path),
        };
        Self::hash(path, items, memo, &|_| ())
    }

    /// [`Tree::of_input`] for a file that needs no long read; `None` for anything else.
    /// A file that the caller has just `seen` is not looked at again.
    pub fn of_input_if_quick(path: &Utf8Path, seen: Option<Item>, memo: &Memo) -> Option<Self> {
        let mut item = seen.or_else(|| Item::of_file(&path.metadata().ok()?))?;
        item.digest = match memo.get(&item.stamp) {
            Some(digest) => digest,
            None if item.size() <= SMALL_FILE => return Self::of_input(path, memo, &[]).ok(),
            None => return None,
        };
        Some(Self { items: vec![item] })
    }

    /// Reads a stage's folder, taking its links as they are.
    pub fn of_output(path: &Utf8Path, memo: &Memo) -> Result<Self> {
        Self::watching(path, memo, &|_| ())
    }

    pub(crate) fn watching(path: &Utf8Path, memo: &Memo, watcher: Watcher) -> Result<Self> {
        let items = list(path, false, &[])?;
        let unsaved = Memo::default();
        // Reading a few small files costs less than reading their memo.
        let is_small = items.len() <= 4 && items.iter().all(|item| item.size() <= 64 * 1024);
        Self::hash(path, items, if is_small { &unsaved } else { memo }, watcher)
    }

    fn hash(root: &Utf8Path, mut items: Vec<Item>, memo: &Memo, watcher: Watcher) -> Result<Self> {
        let fill = |item: &mut Item| {
            let path = if item.path.as_os_str().is_empty() { root.into() } else { root.as_std_path().join(&item.path) };
            let digest = match item.kind {
                Kind::Folder => return Ok(()),
                Kind::Link => std::fs::read_link(&path).map(|target| {
                    watcher(target.as_os_str().as_bytes());
                    Digest::of(target.as_os_str().as_bytes())
                }),
                _ => memo.get(&item.stamp).map_or_else(|| hash_file(&path, &item.stamp, memo, watcher), Ok),
            };
            item.digest = digest.map_err(|cause| unreadable(&path, cause))?;
            Ok(())
        };
        if items.len() > 32 { items.par_iter_mut().try_for_each(fill) } else { items.iter_mut().try_for_each(fill) }?;
        Ok(Self { items })
    }

    pub fn digest(&self) -> Digest {
        Digest::of_parts(self.items.iter().flat_map(|item| {
            let kind: &[u8] = match item.kind {
                Kind::Folder => b"folder",
                Kind::File => b"file",
                Kind::Executable => b"executable",
                Kind::Link => b"link",
            };
            [item.path.as_os_str().as_bytes(), kind, &item.digest.0]
        }))
    }

    /// Whether no file was written since `earlier`, not even to be put back as it was.
    pub fn untouched_since(&self, earlier: &Tree) -> bool {
        let same = |(now, then): (&Item, &Item)| {
            let only_attributes = now.attributes != then.attributes && now.stamp.modified_ns == then.stamp.modified_ns;
            now.path == then.path
                && now.digest == then.digest
                && (!now.is_file() || now.stamp == then.stamp || only_attributes)
        };
        self.items.len() == earlier.items.len() && self.items.iter().zip(&earlier.items).all(same)
    }
}

/// Whether a walk has met one of these folders, by whatever path.
pub fn is_one_of(folders: &[Utf8PathBuf]) -> impl Fn(&walkdir::DirEntry) -> bool + use<> {
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    let known: Vec<_> = folders.iter().filter_map(|folder| folder.metadata().ok()).map(identity).collect();
    move |entry| {
        !known.is_empty()
            && entry.file_type().is_dir()
            && entry.metadata().is_ok_and(|found| known.contains(&identity(found)))
    }
}

fn list(root: &Utf8Path, follow_links: bool, skip: &[Utf8PathBuf]) -> Result<Vec<Item>> {
    let is_skipped = is_one_of(skip);
    let wanted = |entry: &walkdir::DirEntry| entry.file_name() != "__pycache__" && !is_skipped(entry);
    let walk = walkdir::WalkDir::new(root).min_depth(1).follow_links(follow_links).sort_by_file_name();
    let mut items = Vec::new();
    for entry in walk.into_iter().filter_entry(wanted) {
        let (path, metadata) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((metadata, entry)) => (entry.into_path(), metadata),
            Err(error) => {
                let path = error.path().unwrap_or(root.as_std_path()).to_owned();
                match path.symlink_metadata() {
                    // A link that dangles or loops has only its text.
                    Ok(metadata) if metadata.is_symlink() && path != root.as_std_path() => (path, metadata),
                    _ => {
                        return Err(unreadable(
                            &path,
                            error.into_io_error().unwrap_or(std::io::ErrorKind::Other.into()),
                        ));
                    }
                }
            }
        };
        let relative = path.strip_prefix(root).expect("a walk stays under its root");
        items.extend(Item::new(relative.to_owned(), &metadata));
    }
    Ok(items)
}

fn hash_file(path: &Path, stamp: &Stamp, memo: &Memo, watcher: Watcher) -> std::io::Result<Digest> {
    if stamp.size > SMALL_FILE {
        // Cheaper than reading a large file twice.
        std::thread::sleep(stamp.racy_for().min(FINE_TICK));
    }
    let trusted = stamp.racy_for().is_zero();
    let digest = if stamp.size > SMALL_FILE {
        blake3::Hasher::new().update_mmap_rayon(path)?.finalize().into()
    } else {
        let mut bytes = Vec::with_capacity(stamp.size as usize + 1);
        std::fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
        watcher(&bytes);
        Digest::of(bytes)
    };
    // Files such as those of /proc claim to be empty, and change under one stamp.
    if trusted && stamp.size > 0 {
        memo.insert(*stamp, digest);
    }
    Ok(digest)
}

fn unreadable(path: &Path, cause: std::io::Error) -> Error {
    Error { action: "read", path: path.to_string_lossy().into_owned().into(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder() -> (tempfile::TempDir, Utf8PathBuf, Memo) {
        let temp = tempfile::tempdir().unwrap();
        let root = Utf8PathBuf::try_from(temp.path().to_owned()).unwrap();
        let memo = Memo::load(root.join("memo"));
        (temp, root, memo)
    }

    #[test]
    fn an_edit_that_keeps_size_and_mtime_is_seen_through_a_saved_memo() {
        let (_temp, root, memo) = folder();
        let path = root.join("big");
        std::fs::write(&path, vec![1; 2 << 20]).unwrap();
        let modified = path.metadata().unwrap().modified().unwrap();
        let before = Tree::of_input(&path, &memo, &[]).unwrap();
        memo.save();
        let memo = Memo::load(root.join("memo"));
        assert_eq!(
            Tree::of_input_if_quick(&path, None, &memo).unwrap().digest(),
            before.digest(),
            "it is not read again"
        );

        std::fs::write(&path, vec![2; 2 << 20]).unwrap();
        std::fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
        assert!(Tree::of_input_if_quick(&path, None, &memo).is_none());
        assert_ne!(Tree::of_input(&path, &memo, &[]).unwrap().digest(), before.digest());
    }

    #[test]
    fn an_edit_that_was_undone_is_a_touch_and_a_hard_link_is_not() {
        let (_temp, root, memo) = folder();
        let path = root.join("file");
        let read = || Tree::of_input(&path, &memo, &[]).unwrap();
        std::fs::write(&path, "a").unwrap();
        let before = read();
        std::thread::sleep(FINE_TICK);
        std::fs::hard_link(&path, root.join("link")).unwrap();
        assert!(read().untouched_since(&before));
        std::fs::write(&path, "b").unwrap();
        std::fs::write(&path, "a").unwrap();
        assert!(!read().untouched_since(&before));
    }

    #[test]
    fn inputs_are_read_through_links_and_survive_broken_ones() {
        let (_temp, root, memo) = folder();
        let input = root.join("input");
        std::fs::create_dir(&input).unwrap();
        for (target, name) in [("../blob", "good"), ("nowhere", "dangling"), (".", "loop")] {
            std::os::unix::fs::symlink(target, input.join(name)).unwrap();
        }
        let digests = ["a", "b"].map(|content| {
            std::fs::write(root.join("blob"), content).unwrap();
            Tree::of_input(&input, &memo, &[]).unwrap().digest()
        });
        assert_ne!(digests[0], digests[1]);
    }
}
