//! The prompts seen so far, as a prefix cache that never evicts would hold them.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Deserialize;

/// Names a block of tokens. Tools write signed or unsigned 64-bit hashes here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "serde_json::Number")]
pub struct BlockId(u64);

impl TryFrom<serde_json::Number> for BlockId {
    type Error = String;

    fn try_from(number: serde_json::Number) -> Result<Self, String> {
        let id = number.as_u64().or_else(|| number.as_i64().map(i64::cast_unsigned));
        // A larger float has lost digits, so two ids may have become one.
        let whole = || number.as_f64().filter(|id| id.fract() == 0.0 && (0.0..1e15).contains(id)).map(|id| id as u64);
        id.or_else(whole).map(Self).ok_or_else(|| format!("the hash id {number} is not a 64-bit integer"))
    }
}

/// A radix tree, so that a prompt costs one hash-table entry rather than one for each block.
#[derive(Default)]
pub struct Prefixes {
    /// The part of each prompt that was new.
    tails: Vec<BlockId>,
    /// The tail that goes on with a block, from the position in `tails` that expected another. The root is position 0.
    branches: FxHashMap<(usize, BlockId), Range<usize>>,
}

impl Prefixes {
    /// Adds a prompt, and returns how many of its leading blocks were there already.
    pub fn insert(&mut self, prompt: &[BlockId]) -> usize {
        let (mut shared, mut position) = (0, 0);
        while let rest @ [block, ..] = &prompt[shared..] {
            match self.branches.entry((position, *block)) {
                Entry::Occupied(branch) => {
                    let tail = branch.get().clone();
                    let common = self.tails[tail.clone()].iter().zip(rest).take_while(|(a, b)| a == b).count();
                    (shared, position) = (shared + common, tail.start + common);
                }
                Entry::Vacant(branch) => {
                    branch.insert(self.tails.len()..self.tails.len() + rest.len());
                    self.tails.extend(rest);
                    break;
                }
            }
        }
        shared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_comparing_every_pair() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let (mut prefixes, mut seen) = (Prefixes::default(), Vec::<Vec<BlockId>>::new());
            for _ in 0..30 {
                let prompt: Vec<_> = (0..random.usize(..7)).map(|_| BlockId(random.u64(..3))).collect();
                let common = |earlier: &Vec<_>| earlier.iter().zip(&prompt).take_while(|(a, b)| a == b).count();
                assert_eq!(prefixes.insert(&prompt), seen.iter().map(common).max().unwrap_or(0), "{seen:?} {prompt:?}");
                seen.push(prompt);
            }
        }
    }
}
