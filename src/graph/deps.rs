//! The units that one unit waits for.

use std::iter::Chain;
use std::slice::Iter;
use std::sync::Arc;

use super::UnitId;

/// Each once, and all before the unit itself.
pub struct Deps {
    pub(super) own: Vec<UnitId>,
    /// Sorted. The instances of a swept stage share this, since a copy for each would grow as the square of the sweep.
    pub(super) gathered: Arc<[UnitId]>,
}

impl Deps {
    pub(super) fn new(mut own: Vec<UnitId>, gathered: Arc<[UnitId]>) -> Self {
        own.sort_unstable();
        own.dedup();
        own.retain(|unit| gathered.binary_search(unit).is_err());
        Self { own, gathered }
    }

    pub fn iter(&self) -> Chain<Iter<'_, UnitId>, Iter<'_, UnitId>> {
        self.own.iter().chain(self.gathered.iter())
    }

    pub fn len(&self) -> usize {
        self.own.len() + self.gathered.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<'a> IntoIterator for &'a Deps {
    type Item = &'a UnitId;
    type IntoIter = Chain<Iter<'a, UnitId>, Iter<'a, UnitId>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
