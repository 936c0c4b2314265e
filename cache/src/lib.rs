//! The store behind `pipe`: digests, keys, entries, locks and gc. It knows nothing of pipelines or processes.

mod digest;
mod entry;
mod error;
pub mod gc;
mod history;
mod key;
mod lock;
mod memo;
mod store;
mod tree;
mod usage;

pub use digest::Digest;
pub use entry::{AttemptId, Entry, Hit, Output};
pub use error::{Error, Result};
pub use history::{History, Past};
pub use key::Ingredients;
pub use memo::Memo;
pub use store::{Condition, Sealed, Store, remove_folder, write_atomically};
pub use tree::{Item, Kind, Tree, is_one_of};
pub use usage::Usage;
