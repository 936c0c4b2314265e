//! Remembers the digests of files, so that an unchanged file is not read again.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use camino::Utf8PathBuf;
use rustc_hash::FxHashMap;

use crate::{Digest, write_atomically};

/// What `stat` says of a file. The ctime shows an edit that keeps the size and restores the mtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified_ns: u64,
    pub changed_ns: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest) as u64;
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            modified_ns: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
            changed_ns: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// How long from now a further edit could still leave this very stamp, by falling in the same clock tick.
    pub fn racy_for(&self) -> Duration {
        let whole_seconds = self.changed_ns.is_multiple_of(1_000_000_000);
        let tick = if whole_seconds { Duration::from_secs(2) } else { FINE_TICK };
        (UNIX_EPOCH + Duration::from_nanos(self.changed_ns) + tick)
            .duration_since(SystemTime::now())
            .unwrap_or_default()
    }
}

/// Twice the kernel's slowest timer tick.
pub(crate) const FINE_TICK: Duration = Duration::from_millis(20);

const HEADER: &[u8] = b"pipe memo 1\n";
const RECORD_BYTES: usize = 5 * 8 + 32;
/// Stamps that a run did not meet are kept up to this many, for the runs that use other params.
const UNUSED_KEPT: usize = 20_000;

#[derive(Default)]
struct Table {
    /// With whether this process has met the file.
    digests: FxHashMap<Stamp, (Digest, bool)>,
    learned_bytes: u64,
}

/// The default one is never saved.
#[derive(Default)]
pub struct Memo {
    path: Option<Utf8PathBuf>,
    /// Read on first use.
    table: OnceLock<Mutex<Table>>,
}

impl Memo {
    /// A memo that is missing or unreadable is empty: that only costs reading the files.
    pub fn load(path: Utf8PathBuf) -> Self {
        Self { path: Some(path), table: OnceLock::new() }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.get_or_init(|| Mutex::new(self.read())).lock().unwrap()
    }

    fn read(&self) -> Table {
        let bytes = self.path.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        let (records, _) = bytes.strip_prefix(HEADER).unwrap_or_default().as_chunks::<RECORD_BYTES>();
        let digests = records.iter().map(|record| {
            let [device, inode, size, modified_ns, changed_ns] =
                std::array::from_fn(|index| u64::from_le_bytes(record.as_chunks().0[index]));
            let digest = Digest(std::array::from_fn(|index| record[40 + index]));
            (Stamp { device, inode, size, modified_ns, changed_ns }, (digest, false))
        });
        Table { digests: digests.collect(), learned_bytes: 0 }
    }

    pub(crate) fn get(&self, stamp: &Stamp) -> Option<Digest> {
        let mut table = self.table();
        let (digest, used) = table.digests.get_mut(stamp)?;
        *used = true;
        Some(*digest)
    }

    pub(crate) fn insert(&self, stamp: Stamp, digest: Digest) {
        let mut table = self.table();
        table.digests.insert(stamp, (digest, true));
        // Opening a file costs about as much as reading this much of it.
        table.learned_bytes += stamp.size + 16 * 1024;
    }

    /// Saves the memo if what it learned saves more reading than the memo itself costs.
    pub fn save(&self) {
        let Some(mut table) = self.table.get().map(|table| table.lock().unwrap()) else { return };
        let Some(path) = self.path.as_ref().filter(|_| table.learned_bytes >= 256 * 1024) else { return };
        table.learned_bytes = 0;
        let (used, mut unused): (Vec<_>, Vec<_>) = table.digests.iter().partition(|(_, (_, used))| *used);
        unused.sort_unstable_by_key(|(stamp, _)| std::cmp::Reverse(stamp.size));
        let mut bytes = HEADER.to_vec();
        for (stamp, (digest, _)) in used.into_iter().chain(unused.into_iter().take(UNUSED_KEPT)) {
            let numbers = [stamp.device, stamp.inode, stamp.size, stamp.modified_ns, stamp.changed_ns];
            bytes.extend(numbers.into_iter().flat_map(u64::to_le_bytes).chain(digest.0));
        }
        // A read-only or full cache still serves hits.
        let _ = write_atomically(path, &bytes);
    }
}
