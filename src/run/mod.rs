//! Running a checked pipeline.
//!
//! ```text
//! dispatch   starts each unit once its deps have settled, and gives measurements their turns
//!   settle   one unit: probes, key, then a hit or an attempt; rebuilds a damaged dep; retries
//!     attempt   on a thread: locks, checks its inputs, runs the trial, publishes
//!       trial     the members' processes, in order
//! ```

mod admit;
mod attempt;
mod context;
mod dispatch;
mod fed;
mod key;
mod keying;
mod launch;
mod options;
mod outcome;
mod probe;
mod publish;
mod ready;
mod receipt;
mod repair;
mod seats;
mod settle;
mod trial;
mod turns;

pub use self::attempt::{Attempted, Ran, Reuse, attempt};
pub use self::context::{Context, Role, gpu_count};
pub use self::dispatch::{Engine, block_on, on_thread};
pub use self::fed::damaged_dep;
pub use self::key::Keyed;
pub use self::options::Options;
pub use self::trial::Stopped;
