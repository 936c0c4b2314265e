//! Keeping the host quiet while it is measured.
//!
//! | Who | `gate` | `work` | `packed` |
//! |---|---|---|---|
//! | Ordinary work | passes, shared | holds, shared | waits until it is free |
//! | A measurement | holds | waits until it is free | waits until it is free |
//! | A packed measurement | passes | waits until it is free | holds, shared |
//!
//! Each waits while it stands in the gate, so a stream of one kind cannot starve another.

use std::fs::File;

use super::folder::{Access, Folder, sign};
use crate::process::cancel::wait_for;

#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    Work,
    Measurement,
    Packed,
}

/// `waiting` is told what the wait is for.
pub fn take(folder: &Folder, hold: Hold, who: &str, waiting: &dyn Fn(String)) -> anyhow::Result<File> {
    let lock = |name: &str, access, describe: &dyn Fn() -> String| {
        wait_for(|long| {
            let lock = folder.try_lock(name, access)?;
            if long && lock.is_none() {
                waiting(format!("waiting for {}", describe()));
            }
            Ok(lock)
        })
    };
    let gate = lock("gate", if hold == Hold::Work { Access::Shared } else { Access::Exclusive }, &|| {
        format!("the measurement {}", folder.holder("gate"))
    })?;
    if hold != Hold::Work {
        sign(&gate, who);
        lock("work", Access::Exclusive, &|| "running work to end, so that the host is quiet".into())?;
    }
    if hold != Hold::Packed {
        lock("packed", Access::Exclusive, &|| "packed measurements to end".into())?;
    }
    match hold {
        Hold::Measurement => Ok(gate),
        Hold::Work => lock("work", Access::Shared, &String::new),
        Hold::Packed => lock("packed", Access::Shared, &String::new),
    }
}
