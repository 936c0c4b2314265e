//! What a template mentions, in every branch. The graph's edges come from here.

use std::cell::LazyCell;

use minijinja::machinery::Instruction;
use rustc_hash::FxHashSet;

use super::code::Code;
use super::language::{is_filter, is_global, is_test};
use crate::pipeline::problem::nearest;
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

#[rustfmt::skip]
const NAMES: [&str; 13] = [
    "params", "stages", "points", "inputs", "file", "files", "shared", "out", "port", "gpus", "pipe", "probed", "trial_secret",
];
const STAGE_ATTRIBUTES: [&str; 7] = ["out", "data", "record", "url", "port", "gpus", "log"];

/// Returns false if it found a mistake.
pub fn scan(code: &Code, at: At, mentions: &mut Vec<Mentioned>, problems: &mut Problems) -> bool {
    let locals = LazyCell::new(|| locals(code));
    let mut sound = true;
    for (index, instruction) in code.iter().enumerate() {
        let found = match *instruction {
            Instruction::Lookup(root) | Instruction::CallFunction(root, _)
                if NAMES.contains(&root) || !(locals.contains(root) || is_global(root)) =>
            {
                mention(root, code, index + 1, at)
            }
            Instruction::ApplyFilter(name, ..) if !is_filter(name) => Err(not_built_in("filter", name, at)),
            Instruction::PerformTest(name, ..) if !is_test(name) => Err(not_built_in("test", name, at)),
            _ => continue,
        };
        match problems.take(found) {
            Some(what) => mentions.push(Mentioned { what, at }),
            None => sound = false,
        }
    }
    sound
}

fn not_built_in(what: &str, name: &str, at: At) -> Problem {
    Problem::at(at.narrow(name), format!("unknown {what} `{name}`"))
        .help(format!("see https://docs.rs/minijinja/latest/minijinja/{what}s"))
}

fn locals(code: &Code) -> FxHashSet<&'static str> {
    let stored = code.iter().filter_map(|instruction| match instruction {
        Instruction::StoreLocal(name) => Some(*name),
        _ => None,
    });
    stored.chain(["loop", "caller"]).collect()
}

/// `next` is the index after the instruction that names `root`.
fn mention(root: &str, code: &Code, next: usize, at: At) -> Result<Mention, Problem> {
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
            if is_used_as_text(code, next) {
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
        _ => return Err(unknown_name(root, code.source, at)),
    })
}

fn unknown_name(name: &str, source: &str, at: At) -> Problem {
    let problem = Problem::unknown(Some(at.narrow(name)), "name", name, NAMES);
    let mut paths = source.split(|c: char| !(c.is_alphanumeric() || "_-.".contains(c)));
    // `stages.my-server` is a subtraction.
    let dashed = paths.find_map(|path| {
        let (root, rest) = path.split_once('.')?;
        let whole = rest.split('.').next()?;
        whole.split('-').skip(1).any(|part| part == name).then(|| format!("{root}['{whole}']"))
    });
    match dashed {
        Some(indexed) => problem.help(format!("a name with `-` is written {indexed}")),
        None if nearest(name, NAMES).is_some() => problem,
        None => problem.help(format!("a param is written params.{name}, and a string needs quotes")),
    }
}

/// Whether the value that is made just before `next` is written or concatenated.
fn is_used_as_text(code: &Code, next: usize) -> bool {
    use Instruction::{Emit, LoadConst, StringConcat};
    matches!(
        (code.get(next), code.get(next + 1)),
        (None | Some(Emit | StringConcat), _) | (Some(LoadConst(_)), Some(StringConcat))
    )
}

/// The `.name` or `["name"]` at `index`, and the index after it.
fn attribute(code: &Code, index: usize) -> Option<(&'static str, usize)> {
    match (code.get(index)?, code.get(index + 1)) {
        (Instruction::GetAttr(name), _) => Some((name, index + 1)),
        (Instruction::LoadConst(name), Some(Instruction::GetItem)) => {
            Some((name.as_str()?.to_owned().leak(), index + 2))
        }
        _ => None,
    }
}
