//! How one definition of a stage is laid over another: by `extends`, `uses` or `like`.

use rustc_hash::FxHashMap;

use super::source::At;
use super::{Node, Pair, Problem, Problems, Table};

pub fn merge_fields(base: &mut Table, over: Table) {
    let uses = |table: &Table| table.get("uses").map(Node::to_json);
    if uses(&over).is_some() && uses(&over) != uses(base) {
        base.remove("with");
    }
    let is_condition = |pair: &Pair| pair.name != "timeout";
    if let Some(new) = over.get("ready").and_then(Node::as_table)
        && new.0.iter().any(is_condition)
        && let Some(old) = base.get_mut("ready").and_then(Node::as_table_mut)
    {
        old.0.retain(|pair| !is_condition(pair));
    }
    base.merge(over);
}

/// Lays each stage that is `like` another over a copy of that one, as it stands after every `extends` and its own `like`.
pub fn copy_likes(stages: &mut Table, problems: &mut Problems) {
    let mut models = take_likes(stages, problems);
    for first in 0..models.len() {
        let (mut chain, mut stage) = (Vec::new(), first);
        while let Some((model, at)) = models[stage].take() {
            chain.push((stage, model, at));
            stage = model;
        }
        if let Some((_, _, at)) = chain.iter().find(|(link, ..)| *link == stage) {
            let problem = Problem::at(*at, format!("stage `{}` is like itself", stages.0[stage].name));
            problems.push(problem.help("remove one `like`"));
        }
        for (stage, model, _) in chain.into_iter().rev() {
            let copy = problems.take(stages.0[model].node.clone().into_table());
            if let Some((copy, fields)) = copy.zip(stages.0[stage].node.as_table_mut()) {
                let own = std::mem::replace(fields, copy);
                merge_fields(fields, own);
            }
        }
    }
}

/// Removes each stage's `like`, and gives the index of the stage that it names. Empty if no stage has one.
fn take_likes(stages: &mut Table, problems: &mut Problems) -> Vec<Option<(usize, At)>> {
    let likes: Vec<_> = stages.0.iter_mut().map(|pair| pair.node.as_table_mut()?.remove("like")).collect();
    if likes.iter().all(Option::is_none) {
        return Vec::new();
    }
    let index: FxHashMap<_, _> = stages.0.iter().enumerate().map(|(index, pair)| (pair.name, index)).collect();
    let model = |like: Node| {
        let name = like.text()?;
        let unknown = || Problem::unknown(Some(like.at), "stage", name, index.keys().copied());
        Ok((*index.get(name).ok_or_else(unknown)?, like.at))
    };
    likes.into_iter().map(|like| problems.take(model(like?))).collect()
}
