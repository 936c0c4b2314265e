//! A run's folder: the user's own copy of what was measured, which outlives the cache.

mod folder;
mod keep;
pub mod log;
mod record;

pub use self::folder::{LIVE, RunFolder, is_running, live_log};
pub use self::record::{EarlierTry, RunRecord, RunStatus, StageRecord, Status};
