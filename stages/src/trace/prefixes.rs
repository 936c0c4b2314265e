//! The prompts seen so far, as a prefix cache that never evicts would hold them.

use rustc_hash::FxHashMap;
use serde::Deserialize;

/// Names a block of tokens. Tools write signed or unsigned 64-bit hashes here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "serde_json::Number")]
pub struct BlockId(u64);

impl TryFrom<serde_json::Number> for BlockId {
    type Error = String;

    fn try_from(number: serde_json::Number) -> Result<Self, String> {
        let id = number.as_u64().or(number.as_i64().map(i64::cast_unsigned));
        id.map(Self).ok_or_else(|| format!("the hash id {number} is not a 64-bit integer"))
    }
}

/// A radix tree, so that a prompt costs one hash-table entry rather than one for each block.
#[derive(Default)]
pub struct Prefixes {
    /// The unshared tail of each prompt, each followed by `None`.
    tails: Vec<Option<BlockId>>,
    /// Where in `tails` to go on, from the position that expected another block. The root is position 0.
    branches: FxHashMap<(usize, BlockId), usize>,
}

impl Prefixes {
    /// Adds a prompt, and returns how many of its leading blocks were there already.
    pub fn insert(&mut self, prompt: &[BlockId]) -> usize {
        let mut next = 0;
        for (shared, &block) in prompt.iter().enumerate() {
            if self.tails.get(next) != Some(&Some(block)) {
                let end = self.tails.len();
                next = *self.branches.entry((next, block)).or_insert(end);
                if next == end {
                    self.tails.extend(prompt[shared..].iter().copied().map(Some).chain([None]));
                    return shared;
                }
            }
            next += 1;
        }
        prompt.len()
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
