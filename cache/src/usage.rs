//! Which attempts a run uses. The list is locked while the run lives, which pins them; afterwards it dates their last use.

use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

use camino::Utf8PathBuf;

use crate::{AttemptId, Store};

pub struct Usage {
    /// Absent in a read-only cache, where no gc can run either.
    file: Option<File>,
    gc_lock: Option<File>,
    pending: Mutex<Vec<AttemptId>>,
}

impl Usage {
    /// The first line names the pipeline, so that gc can spare the latest run of each.
    pub fn start(store: &Store, pipeline: &str) -> Self {
        let gc_lock = open_gc_lock(&store.bucket.join("gc.lock")).ok();
        let path = store.bucket.join("uses").join(AttemptId::random().to_string());
        let file = without_gc(gc_lock.as_ref(), || {
            File::options().append(true).create_new(true).open(path).ok().inspect(|mut file| {
                let _ = file.try_lock();
                let _ = file.write_all(format!("{}\n", pipeline.escape_default()).as_bytes());
            })
        });
        Self { file, gc_lock, pending: Mutex::default() }
    }

    /// For a caller that only looks.
    pub fn none() -> Self {
        Self { file: None, gc_lock: None, pending: Mutex::default() }
    }

    /// Costs no system call, and pins nothing until [`Usage::flush`].
    pub fn add(&self, attempt: AttemptId) {
        self.pending.lock().unwrap().push(attempt);
    }

    /// After this, gc has either evicted an added attempt already or will leave it alone.
    pub fn flush(&self) {
        let mut pending = self.pending.lock().unwrap();
        if let Some(mut file) = self.file.as_ref().filter(|_| !pending.is_empty()) {
            let lines: String = pending.drain(..).map(|attempt| format!("{attempt}\n")).collect();

            // On a full disk the pin is lost, and an evicted input is then noticed and rebuilt.
            let _ = without_gc(self.gc_lock.as_ref(), || file.write_all(lines.as_bytes()));
        }
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.flush();
    }
}

pub(crate) fn open_gc_lock(path: &Utf8PathBuf) -> std::io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

fn without_gc<T>(lock: Option<&File>, work: impl FnOnce() -> T) -> T {
    let _ = lock.map(File::lock_shared);
    let done = work();
    let _ = lock.map(File::unlock);
    done
}
