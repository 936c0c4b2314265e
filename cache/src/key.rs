//! A key and the explanation of a miss come from one list, so they cannot disagree.
//!
//! | Role | Examples | Hashed |
//! |---|---|---|
//! | rendered, fact | the command, a variable, the host | label and value |
//! | probe, content | a probe's output, a file, an earlier output | value only: labels hold names, which may change freely |
//! | note | a param | no: it is already in the fields that read it |

use serde::{Deserialize, Serialize};

use crate::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    /// Text that a template made, which changes whenever a value in it does.
    Rendered,
    /// A field that is a cause in its own right.
    Fact,
    Probe,
    Content,
    Note,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Ingredient(Role, String, String);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ingredients(Vec<Ingredient>);

impl Ingredients {
    pub fn rendered(&mut self, label: String, value: String) {
        self.0.push(Ingredient(Role::Rendered, label, value));
    }

    pub fn fact(&mut self, label: String, value: String) {
        self.0.push(Ingredient(Role::Fact, label, value));
    }

    pub fn probe(&mut self, label: String, output: String) {
        self.0.push(Ingredient(Role::Probe, label, output));
    }

    pub fn content(&mut self, label: String, digest: String) {
        self.0.push(Ingredient(Role::Content, label, digest));
    }

    pub fn note(&mut self, label: String, value: String) {
        if self.value(&label).is_none() {
            self.0.push(Ingredient(Role::Note, label, value));
        }
    }

    pub fn key(&self) -> Digest {
        let hashed = self.0.iter().filter(|Ingredient(role, ..)| *role != Role::Note);
        Digest::of_parts(hashed.flat_map(|Ingredient(role, label, value)| match role {
            Role::Probe => ["probe", value],
            Role::Content => ["content", value],
            _ => [label.as_str(), value],
        }))
    }

    fn value(&self, label: &str) -> Option<&str> {
        self.0.iter().find(|Ingredient(_, known, _)| known == label).map(|Ingredient(.., value)| value.as_str())
    }

    /// Says what changed since `old`: a param rather than the command that it changed.
    pub fn explain(&self, old: &Ingredients) -> String {
        let (before, after) = (old.by_label(), self.by_label());
        let kept_or_new =
            self.0.iter().map(|Ingredient(role, label, new)| (*role, label, before.get(&**label), Some(&**new)));
        let gone = old.0.iter().filter(|Ingredient(_, label, _)| !after.contains_key(&**label));
        let changes: Vec<_> = kept_or_new
            .map(|(role, label, old, new)| (role, label, old.copied(), new))
            .chain(gone.map(|Ingredient(role, label, old)| (*role, label, Some(&**old), None)))
            .filter(|(role, _, old, new)| old != new && (*role != Role::Note || old.and(*new).is_some()))
            .collect();
        let noted = changes.iter().any(|(role, ..)| *role == Role::Note);
        let mut reasons: Vec<String> = Vec::new();
        for wanted in [Role::Note, Role::Fact, Role::Probe, Role::Content, Role::Rendered] {
            for &(_, label, old, new) in changes.iter().filter(|(role, ..)| *role == wanted) {
                let reason = match (wanted, old, new) {
                    (Role::Rendered, ..) if noted => continue,
                    (_, None, _) => format!("{label} is new"),
                    (_, _, None) => format!("{label} is gone"),
                    (Role::Content, ..) => format!("{label} changed"),
                    (_, Some(old), Some(new)) => format!("{label}: {} -> {}", excerpt(old, new), excerpt(new, old)),
                };
                if !reasons.contains(&reason) && reasons.len() <= MOST_REASONS {
                    reasons.push(reason);
                }
            }
        }
        if let Some(extra) = reasons.get_mut(MOST_REASONS) {
            *extra = "and more".into();
        }
        if reasons.is_empty() { "its inputs are in another order".into() } else { reasons.join("; ") }
    }

    fn by_label(&self) -> rustc_hash::FxHashMap<&str, &str> {
        self.0.iter().map(|Ingredient(_, label, value)| (label.as_str(), value.as_str())).collect()
    }
}

const MOST_REASONS: usize = 4;

/// One line of `text`, around the first place where it differs from `other`.
fn excerpt(text: &str, other: &str) -> String {
    const WIDTH: usize = 60;
    let length = text.chars().count();
    let common = text.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let start = if length.max(other.chars().count()) > WIDTH { common.saturating_sub(20) } else { 0 };
    let shown: String = text.chars().skip(start).take(WIDTH).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let dots = |cut: bool| if cut { "..." } else { "" };
    if text.is_empty() { "\"\"".into() } else { format!("{}{shown}{}", dots(start > 0), dots(start + WIDTH < length)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ingredients(batch: &str, file: (&str, &str)) -> Ingredients {
        let mut list = Ingredients::default();
        list.rendered("run".into(), format!("load --batch {batch}"));
        list.content(format!("file {}", file.0), file.1.into());
        list.note("params.batch".into(), batch.into());
        list
    }

    #[test]
    fn the_label_of_content_is_not_in_the_key() {
        assert_eq!(ingredients("1", ("a", "x")).key(), ingredients("1", ("b", "x")).key());
        assert_ne!(ingredients("1", ("a", "x")).key(), ingredients("1", ("a", "y")).key());
    }

    #[test]
    fn a_miss_names_causes_rather_than_their_effects() {
        let reason = ingredients("64", ("a", "y")).explain(&ingredients("32", ("a", "x")));
        assert_eq!(reason, "params.batch: 32 -> 64; file a changed");
    }

    #[test]
    fn long_values_are_cut_around_the_difference() {
        let (old, new) = (format!("{} old", "é".repeat(99)), format!("{} new", "é".repeat(99)));
        assert_eq!(excerpt(&old, &new), format!("...{} old", "é".repeat(19)));
    }
}
