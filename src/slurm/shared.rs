//! The paths that a job's node must share with this host.

use camino::Utf8Path;
use pipe_cache::Store;

use crate::places;

/// Each is the exit code by which a job says, with nowhere to write, that it cannot see that path.
#[derive(Clone, Copy)]
pub enum Shared {
    Executable = 95,
    Cache = 96,
    CurrentFolder = 97,
}

impl Shared {
    pub fn from_exit_code(code: i32) -> Option<Shared> {
        [Shared::Executable, Shared::Cache, Shared::CurrentFolder].into_iter().find(|shared| *shared as i32 == code)
    }

    fn path(self, store: &Store) -> &Utf8Path {
        match self {
            Shared::Executable => places::executable(),
            Shared::Cache => store.root(),
            Shared::CurrentFolder => places::current_folder(),
        }
    }

    /// A disk of this host may be exported to the nodes, which only a job can tell. Memory and /tmp never are.
    pub fn is_surely_local(self, store: &Store) -> bool {
        const TMPFS: u32 = 0x0102_1994;
        let path = self.path(store);
        let file_system = path.ancestors().find_map(|folder| rustix::fs::statfs(folder.as_str()).ok());
        file_system.is_some_and(|found| found.f_type as u32 == TMPFS)
            || ["/tmp", "/var/tmp"].iter().any(|folder| path.starts_with(folder))
    }

    pub fn unseen(self, store: &Store) -> String {
        let (what, how) = match self {
            Shared::Executable => ("pipe", "put it"),
            Shared::Cache => ("the cache", "set PIPE_CACHE_DIR to a folder"),
            Shared::CurrentFolder => ("the current folder", "put it"),
        };
        format!("the nodes cannot see {what} at {}; {how} on a shared file system", self.path(store))
    }
}
