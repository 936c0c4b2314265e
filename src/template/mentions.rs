//! What a template mentions, in every branch. The graph's edges come from here.

use minijinja::machinery::Instruction;

use super::jinja::{Template, global_names};
use crate::pipeline::source::At;
use crate::pipeline::{Problem, Problems};

#[derive(Clone, Copy)]
pub enum Mention {
    Param(&'static str),
    /// `params` as a whole, or indexed by a computed name.
    AllParams,
    Stage {
        name: &'static str,
        attribute: Option<&'static str>,
        guard: bool,
    },
    Points(&'static str),
    Input(&'static str),
    /// `port`.
    Port,
    /// Anything else that only a stage being run has.
    Other,
}

#[derive(Clone, Copy)]
pub struct Mentioned {
    pub what: Mention,
    /// The whole template.
    pub at: At,
}

impl Mentioned {
    pub fn place(&self) -> At {
        let (root, name) = match self.what {
            Mention::Param(name) => ("params", name),
            Mention::Stage { name, .. } => ("stages", name),
            Mention::Points(name) => ("points", name),
            Mention::Input(name) => ("inputs", name),
            _ => return self.at,
        };
        self.at.narrow(&format!("{root}.{name}"))
    }
}

const NAMES: [&str; 12] =
    ["params", "stages", "points", "inputs", "file", "files", "shared", "out", "port", "gpus", "pipe", "probed"];
const STAGE_ATTRIBUTES: [&str; 7] = ["out", "data", "record", "url", "port", "gpus", "log"];

/// Returns false if it found a mistake.
pub fn scan(template: &Template, at: At, mentions: &mut Vec<Mentioned>, problems: &mut Problems) -> bool {
    let all = || (0..).map_while(|index| template.get(index));
    let is_local = |name: &str| {
        ["loop", "caller"].contains(&name)
            || all().any(|other| matches!(other, Instruction::StoreLocal(local) if *local == name))
    };
    let mut sound = true;
    for (index, instruction) in (0..).zip(all()) {
        let (Instruction::Lookup(root) | Instruction::CallFunction(root, _)) = instruction else { continue };
        if !NAMES.contains(root) && (is_local(root) || global_names().any(|name| name == *root)) {
            continue;
        }
        match problems.take(mention(root, template, index + 1, at)) {
            Some(what) => mentions.push(Mentioned { what, at }),
            None => sound = false,
        }
    }
    sound
}

fn mention(root: &str, code: &Template, next: u32, at: At) -> Result<Mention, Problem> {
    Ok(match (root, attribute(code, next)) {
        ("params", Some((name, _))) => Mention::Param(name),
        ("params", None) => Mention::AllParams,
        ("inputs", Some((name, _))) => Mention::Input(name),
        ("points", Some((name, _))) => Mention::Points(name),
        ("stages", Some((name, next))) => {
            let guard = matches!(code.get(next), Some(Instruction::PerformTest("defined" | "undefined", ..)));
            let attribute = attribute(code, next).map(|(attribute, _)| attribute);
            if let Some(unknown) = attribute.filter(|attribute| !STAGE_ATTRIBUTES.contains(attribute)) {
                return Err(Problem::unknown(
                    Some(at.narrow(&format!("{name}.{unknown}"))),
                    "part of a stage",
                    unknown,
                    STAGE_ATTRIBUTES,
                ));
            }
            if matches!(code.get(next), None | Some(Instruction::Emit)) {
                return Err(
                    Problem::at(at.narrow(name), "a stage is not a value").help(format!("write stages.{name}.out"))
                );
            }
            Mention::Stage { name, attribute, guard }
        }
        ("stages" | "points", None) => {
            let problem = Problem::at(at.narrow(root), format!("`{root}` must be followed by a stage's name"));
            return Err(
                problem.help(format!("write {root}.NAME: edges come from what is written, not from what is computed"))
            );
        }
        ("port", _) => Mention::Port,
        _ if NAMES.contains(&root) => Mention::Other,
        _ => {
            let problem = Problem::unknown(Some(at.narrow(root)), "name", root, NAMES);
            let is_slip = crate::pipeline::problem::nearest(root, NAMES).is_some();
            return Err(if is_slip {
                problem
            } else {
                problem.help(format!("a param is written params.{root}, and a string needs quotes"))
            });
        }
    })
}

/// The `.name` or `["name"]` at `index`, and the index after it.
fn attribute(code: &Template, index: u32) -> Option<(&'static str, u32)> {
    match (code.get(index)?, code.get(index + 1)) {
        (Instruction::GetAttr(name), _) => Some((name, index + 1)),
        (Instruction::LoadConst(name), Some(Instruction::GetItem)) => {
            Some((name.as_str()?.to_owned().leak(), index + 2))
        }
        _ => None,
    }
}
