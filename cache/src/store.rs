//! The layout of the cache. Only this type assembles its paths.
//!
//! An attempt is built in the folder where it will stay. It becomes a hit when its key is pointed at it, which is
//! one atomic step and the last.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::sync::Mutex;

use camino::{Utf8Path, Utf8PathBuf};

use crate::error::Doing;
use crate::lock::try_lock_byte;
use crate::{AttemptId, Digest, Entry, Hit, Memo, Output, Result, Tree, Usage};

pub struct Store {
    root: Utf8PathBuf,
    /// Named after the format, so that another format is another folder.
    pub(crate) bucket: Utf8PathBuf,
}

/// The state of an entry's outputs on disk.
pub enum Condition {
    /// With the listing of each output.
    Whole(Vec<Tree>),
    Evicted,
    Damaged,
}

/// A finished attempt's outputs, hashed.
pub struct Sealed {
    pub outputs: Vec<Output>,
    pub trees: Vec<Tree>,
    pub points_into: Vec<AttemptId>,
    pub services: Option<Digest>,
}

impl Store {
    /// Touches nothing: folders are made by the first write.
    pub fn at(root: Utf8PathBuf) -> Self {
        Self { bucket: root.join("v1"), root }
    }

    pub fn root(&self) -> &Utf8Path {
        &self.root
    }

    pub fn create(&self) -> Result<()> {
        ["attempts", "keys", "uses", "history", "memos", "trash"].into_iter().try_for_each(|name| {
            let path = self.bucket.join(name);
            fs::create_dir_all(&path).doing("create", &path)
        })
    }

    pub fn is_full(&self) -> bool {
        rustix::fs::statvfs(self.root.as_str()).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 256 * 1024)
    }

    /// A folder that lasts on this host, for a tool's own cache.
    pub fn shared(&self, name: &str) -> Utf8PathBuf {
        self.root.join("shared").join(name)
    }

    /// A folder for the caller's own state that belongs with this cache.
    pub fn annex(&self, name: &str) -> Utf8PathBuf {
        self.bucket.join(name)
    }

    /// The memo for the inputs of one pipeline file.
    pub fn input_memo(&self, pipeline: &Utf8Path) -> Memo {
        Memo::load(self.bucket.join("memos").join(Digest::of(pipeline.as_str()).short()))
    }

    pub fn attempt(&self, attempt: AttemptId) -> Utf8PathBuf {
        format!("{}/attempts/{attempt}", self.bucket).into()
    }

    pub(crate) fn link(&self, key: &Digest) -> Utf8PathBuf {
        format!("{}/keys/{key}", self.bucket).into()
    }

    pub(crate) fn linked(&self, key: &Digest) -> Option<AttemptId> {
        self.link(key).read_link_utf8().ok()?.as_str().split(' ').next()?.parse().ok()
    }

    /// The newest success under this key, even if its output has been evicted.
    pub fn lookup(&self, key: &Digest) -> Option<Hit> {
        let text = self.link(key).read_link_utf8().ok()?;
        Hit::from_link(text.as_str()).or_else(|| Some(self.entry(text.as_str().parse().ok()?)?.hit))
    }

    pub fn entry(&self, attempt: AttemptId) -> Option<Entry> {
        let entry: Entry = serde_json::from_slice(&fs::read(self.attempt(attempt).join("entry.json")).ok()?).ok()?;
        (entry.format == Entry::FORMAT && !entry.hit.outputs.is_empty()).then_some(entry)
    }

    /// `None` while someone else is building this key. The lock dies with the last copy of the file.
    pub fn try_lock(&self, key: &Digest) -> Result<Option<File>> {
        let path = self.bucket.join("keys.lock");
        let file = File::options().append(true).create(true).open(&path).doing("write", &path)?;
        Ok(try_lock_byte(&file, key.as_u64()).then_some(file))
    }

    /// Makes an attempt's folder, which gc leaves alone for as long as `usage` lives.
    pub fn begin(&self, usage: &Usage) -> Result<AttemptId> {
        let attempt = AttemptId::random();
        usage.add(attempt);
        usage.flush();
        let folder = self.attempt(attempt);
        fs::create_dir(&folder).doing("create", &folder)?;
        Ok(attempt)
    }

    /// Hashes the named folders of a finished attempt, and notes which other attempts they point into.
    pub fn seal(&self, attempt: AttemptId, folders: &[String]) -> Result<Sealed> {
        let prefix = format!("{}/attempts/", self.bucket);
        let finder = memchr::memmem::Finder::new(&prefix);
        let mentioned = Mutex::new(BTreeSet::new());
        let watch = |bytes: &[u8]| {
            for start in finder.find_iter(bytes).map(|found| found + prefix.len()) {
                let id =
                    bytes.get(start..start + AttemptId::DIGITS).and_then(|id| str::from_utf8(id).ok()?.parse().ok());
                mentioned.lock().unwrap().extend(id.filter(|id: &AttemptId| *id != attempt));
            }
        };
        let memo = self.output_memo(attempt);
        let (mut outputs, mut trees) = (Vec::new(), Vec::new());
        for folder in folders {
            let path = self.attempt(attempt).join(folder);
            let tree = Tree::watching(&path, &memo, &watch)?;
            let links_outside = tree.items.iter().any(|item| item.leads_outside(path.as_std_path()));
            outputs.push(Output { folder: folder.clone(), digest: tree.digest(), links_outside, data: None });
            trees.push(tree);
        }
        let services = self.attempt(attempt).join(Output::SERVICES);
        let services =
            services.exists().then(|| Tree::of_output(&services, &memo)).transpose()?.map(|tree| tree.digest());
        memo.save();
        Ok(Sealed { outputs, trees, services, points_into: mentioned.into_inner().unwrap().into_iter().collect() })
    }

    /// Describes an attempt without making it a hit.
    pub fn describe(&self, entry: &Entry) -> Result<()> {
        let path = self.attempt(entry.hit.attempt).join("entry.json");
        fs::write(&path, serde_json::to_vec(entry).doing("write", &path)?).doing("write", &path)
    }

    /// A precious entry is flushed to disk first. Any other that a power cut damages is found so, and rebuilt.
    pub fn publish(&self, entry: &Entry) -> Result<()> {
        let folder = self.attempt(entry.hit.attempt);
        self.describe(entry)?;
        if entry.precious {
            let items = walkdir::WalkDir::new(&folder).into_iter().flatten();
            for item in items.filter(|item| item.file_type().is_file() || item.file_type().is_dir()) {
                File::open(item.path()).and_then(|file| file.sync_all()).doing("flush", &folder)?;
            }
        }
        let (link, text) = (self.link(&entry.key), entry.hit.to_link());
        match symlink(&text, &link) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let staged = folder.join("link");
                symlink(&text, &staged).and_then(|()| fs::rename(&staged, &link))
            }
            made => made,
        }
        .doing("write", &link)
    }

    /// Makes a key a miss again.
    pub fn withdraw(&self, key: &Digest) {
        let _ = fs::remove_file(self.link(key));
    }

    /// Notes that an attempt's files, though whole, no longer work, so that what points into them is rebuilt too.
    pub fn condemn(&self, attempt: AttemptId) {
        let _ = fs::write(self.attempt(attempt).join("condemned"), "");
    }

    pub fn is_evicted(&self, attempt: AttemptId) -> bool {
        !self.attempt(attempt).join(Output::MAIN).exists()
    }

    /// Checks an entry's outputs against their digests. Only files whose stamps have changed are read.
    pub fn inspect(&self, hit: &Hit) -> Condition {
        self.inspect_with(hit, &self.output_memo(hit.attempt))
    }

    /// Whether all that an entry points into, however indirectly, is still whole.
    pub fn targets_are_whole(&self, hit: &Hit) -> bool {
        let works = |target: &Hit| {
            !self.attempt(target.attempt).join("condemned").exists()
                && matches!(self.inspect(target), Condition::Whole(_))
        };
        self.targets(hit).is_some_and(|targets| targets.iter().all(works))
    }

    /// All that an entry points into, however indirectly. `None` if one is gone.
    pub fn targets(&self, hit: &Hit) -> Option<Vec<Hit>> {
        let (mut found, mut stack) = (Vec::<Hit>::new(), hit.points_into.clone());
        while let Some(attempt) = stack.pop() {
            if found.iter().all(|known| known.attempt != attempt) {
                let target = self.entry(attempt)?.hit;
                stack.extend(&target.points_into);
                found.push(target);
            }
        }
        Some(found)
    }

    /// [`Store::inspect`] that reads every byte.
    pub fn verify(&self, hit: &Hit) -> Condition {
        self.inspect_with(hit, &Memo::default())
    }

    fn inspect_with(&self, hit: &Hit, memo: &Memo) -> Condition {
        let read = |folder: &str, digest: Digest| {
            Tree::of_output(&self.attempt(hit.attempt).join(folder), memo).ok().filter(|tree| tree.digest() == digest)
        };
        let trees: Option<Vec<_>> = hit.outputs.iter().map(|output| read(&output.folder, output.digest)).collect();
        match trees.filter(|_| hit.services.is_none_or(|digest| read(Output::SERVICES, digest).is_some())) {
            Some(trees) => {
                memo.save();
                Condition::Whole(trees)
            }
            None if self.is_evicted(hit.attempt) => Condition::Evicted,
            None => Condition::Damaged,
        }
    }

    fn output_memo(&self, attempt: AttemptId) -> Memo {
        Memo::load(self.attempt(attempt).join("memo"))
    }

    /// Removes an attempt that was never published.
    pub fn discard(&self, attempt: AttemptId) {
        remove_folder(&self.attempt(attempt));
    }
}

/// Removes what it can, read-only folders included. What stays is met again by the next gc.
pub fn remove_folder(path: &Utf8Path) {
    if fs::remove_dir_all(path).is_err() {
        for item in walkdir::WalkDir::new(path).into_iter().flatten().filter(|item| item.file_type().is_dir()) {
            let _ = fs::set_permissions(item.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700));
        }
        let _ = fs::remove_dir_all(path);
    }
}

/// Readers see the old content or the new, never a part.
pub fn write_atomically(path: &Utf8Path, bytes: &[u8]) -> Result<()> {
    let staged = format!("{path}.{}", AttemptId::random());
    let written = fs::write(&staged, bytes).and_then(|()| fs::rename(&staged, path));
    written.inspect_err(|_| drop(fs::remove_file(&staged))).doing("write", path)
}
