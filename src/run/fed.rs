//! Whether what a unit is fed is still what its key was made from.

use camino::Utf8Path;
use pipe_cache::{Condition, Hit, Store, Tree};

use super::{Context, Keyed};
use crate::graph::UnitId;
use crate::render::Dep;

pub const EVICTED: &str = "evicted";
pub const DAMAGED: &str = "its cached output was damaged";

/// The listing of each output, or why its stage must run again.
pub fn whole_outputs(store: &Store, hit: &Hit) -> Result<Vec<Tree>, &'static str> {
    match store.inspect(hit) {
        Condition::Whole(trees) => Ok(trees),
        Condition::Evicted => Err(EVICTED),
        Condition::Damaged => Err(DAMAGED),
    }
}

/// Why an entry cannot be fed to a stage, if it cannot.
pub fn fault(store: &Store, hit: &Hit) -> Option<&'static str> {
    let lost_target = || (!store.targets_are_whole(hit)).then_some("an output that it points into is gone");
    whole_outputs(store, hit).err().or_else(lost_target)
}

pub fn damaged_dep(context: &Context, keyed: &Keyed) -> Option<(UnitId, &'static str)> {
    keyed.unit.deps.iter().find_map(|dep| {
        let Dep::Made(made) = &keyed.upstream[dep] else { return None };
        Some((*dep, fault(&context.store, &made.hit)?))
    })
}

pub fn touched_input<'a>(context: &Context, keyed: &'a Keyed) -> Option<&'a Utf8Path> {
    let untouched = |path, before| {
        Tree::of_input(path, &context.memo, crate::places::own_folders()).is_ok_and(|now| now.untouched_since(before))
    };
    keyed.inputs.iter().find(|(path, before)| !untouched(path, before)).map(|(path, _)| path.as_path())
}
