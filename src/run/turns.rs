//! The order of a run's measurements.
//!
//! One starts only when the run has nothing else to do. So all set-up comes first, and each point is summarised
//! before the next is measured, which leaves figures to read if the night is cut short.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tokio::sync::{Notify, oneshot};

use crate::graph::UnitId;

/// The lowest goes first.
pub type Priority = (i64, u32, UnitId);

#[derive(Default)]
pub struct Turns {
    waiting: RefCell<BTreeMap<Priority, oneshot::Sender<()>>>,
    pub joined: Notify,
}

impl Turns {
    pub async fn wait(&self, priority: Priority) {
        let (sender, receiver) = oneshot::channel();
        self.waiting.borrow_mut().insert(priority, sender);
        self.joined.notify_one();
        let _ = receiver.await;
    }

    pub fn waiting(&self) -> usize {
        self.waiting.borrow().len()
    }

    /// Lets the first go, and says which it was.
    pub fn grant(&self) -> Option<UnitId> {
        let ((.., unit), sender) = self.waiting.borrow_mut().pop_first()?;
        let _ = sender.send(());
        Some(unit)
    }
}
