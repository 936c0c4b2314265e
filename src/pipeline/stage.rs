//! One stage: as it is written, and as it stands once the stage file that it uses is known.

use serde::{Deserialize, Serialize};

use super::inherit::merge_fields;
use super::source::At;
use super::stage_file::StageFile;
use super::types::Type;
use super::{Node, Pair, Problem, Problems, Table, fields, settings};
use crate::template::{Expr, Mention, Mentioned};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Task,
    Service,
    Warmup,
    Measure,
    /// Any stage with `during`.
    Companion,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Task => "task",
            Kind::Service => "service",
            Kind::Warmup => "warmup",
            Kind::Measure => "measure",
            Kind::Companion => "companion",
        }
    }

    /// It runs only for a consumer, and leaves no output that later stages can read.
    pub fn serves(self) -> bool {
        matches!(self, Kind::Service | Kind::Warmup)
    }
}

/// A stage whose `when` and `uses` are still to be decided, point by point.
pub struct Written {
    pub name: &'static str,
    pub at: At,
    pub when: Option<Expr>,
    pub uses: Option<Expr>,
    when_mentions: Vec<Mentioned>,
    pub uses_mentions: Vec<Mentioned>,
    fields: Table,
}

impl Written {
    pub fn new(pair: Pair, problems: &mut Problems) -> Written {
        let valid = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if !pair.name.chars().all(valid) || !(1..=100).contains(&pair.name.len()) {
            problems.push(
                Problem::at(pair.at, format!("{:?} cannot name a stage", pair.name))
                    .help("use up to 100 letters, digits, `_` and `-`"),
            );
        }
        let mut fields = problems.take(pair.node.into_table()).unwrap_or_default();
        let (mut when_mentions, mut uses_mentions) = (Vec::new(), Vec::new());
        let when = fields.remove("when").map(|node| Expr::condition(&node, &mut when_mentions, problems));
        let uses = fields.remove("uses").map(|node| Expr::compile(&node, &mut uses_mentions, problems));
        let written = Written { name: pair.name, at: pair.at, when, uses, when_mentions, uses_mentions, fields };
        for mentioned in written.mentions() {
            if !matches!(mentioned.what, Mention::Param(_) | Mention::AllParams) {
                problems.push(
                    Problem::at(mentioned.at, "`when` and `uses` can read only params")
                        .help("they are decided before any stage runs"),
                );
            }
        }
        written
    }

    /// What its `when` and `uses` mention.
    pub fn mentions(&self) -> impl Iterator<Item = &Mentioned> {
        self.when_mentions.iter().chain(&self.uses_mentions)
    }
}

pub struct Input {
    pub name: &'static str,
    pub wanted: Type,
    pub given: Option<Expr>,
    pub default: Option<Expr>,
}

pub struct Stage {
    pub name: &'static str,
    pub at: At,
    pub kind: Kind,
    pub needs: Vec<(&'static str, At)>,
    pub during: Option<(&'static str, At)>,
    pub inputs: Vec<Input>,
    /// `env` and `receipt` may come twice: the stage file's, then the user's.
    pub fields: Vec<(&'static str, Expr)>,
    pub mentions: Vec<Mentioned>,
    /// It has a mistake that is already reported, so rendering it would only add echoes.
    pub broken: bool,
}

impl Stage {
    /// `file` is absent if the stage uses none, or one that could not be read.
    pub fn new(written: &Written, file: Option<&StageFile>, all_problems: &mut Problems) -> Stage {
        let problems = &mut Problems::default();
        let mut own = written.fields.clone();
        let mut mentions = Vec::new();
        let with = own.remove_table("with", problems);
        let inputs = match (file, with.0.first()) {
            (Some(file), _) => bind_inputs(written, file, with, &mut mentions, problems),
            (None, Some(pair)) if written.uses.is_none() => {
                problems.push(
                    Problem::at(pair.at, "`with` gives inputs to a stage file, but this stage uses none")
                        .help("add `uses`, or remove `with`"),
                );
                Vec::new()
            }
            _ => Vec::new(),
        };
        let mut table = file.map(|file| file.stage.clone()).unwrap_or_default();
        let underneath = take_unmergeable(&mut table, &own);
        merge_fields(&mut table, own);
        table.remove("description");

        let mut named = |node: Node| problems.take(node.text()).map(|name| (name, node.at));
        let needs = table.remove("needs").into_iter().flat_map(Node::into_items).filter_map(&mut named).collect();
        let during = table.remove("during").and_then(named);
        let kind = read_kind(table.remove("kind"), during, problems);
        let unread = written.uses.is_some() && file.is_none();
        if !unread {
            check_fields_suit(kind, &table, problems);
        }
        let nodes = underneath.into_iter().chain(table.0.into_iter().map(|pair| (pair.name, pair.node)));
        let fields = nodes.map(|(name, node)| (name, Expr::compile(&node, &mut mentions, problems))).collect();
        if !unread {
            check_inputs_exist(&mentions, &inputs, problems);
        }
        let broken = unread || !problems.is_empty();
        all_problems.extend(std::mem::take(problems));
        Stage { name: written.name, at: written.at, kind, needs, during, inputs, fields, mentions, broken }
    }

    pub fn field(&self, name: &str) -> Option<&Expr> {
        self.fields.iter().find(|(field, _)| *field == name).map(|(_, expr)| expr)
    }

    pub fn mentions_data_of(&self, stage: &str) -> bool {
        self.mentions.iter().any(
            |mentioned| matches!(mentioned.what, Mention::Stage { name, attribute: Some("data"), .. } if name == stage),
        )
    }
}

/// Removes the stage file's `env` or `receipt` where that or the user's is a template, since the two can then be merged
/// only once they are rendered.
fn take_unmergeable(of_file: &mut Table, own: &Table) -> Vec<(&'static str, Node)> {
    let take = |name| {
        let are_tables = own.get(name)?.as_table().is_some() && of_file.get(name)?.as_table().is_some();
        if are_tables { None } else { Some((name, of_file.remove(name)?)) }
    };
    ["env", "receipt"].into_iter().filter_map(take).collect()
}

fn read_kind(node: Option<Node>, during: Option<(&str, At)>, problems: &mut Problems) -> Kind {
    let name = node.as_ref().and_then(|node| problems.take(settings::one_of(node, "kind", fields::KINDS)));
    let kind = [Kind::Service, Kind::Warmup, Kind::Measure].into_iter().find(|kind| Some(kind.name()) == name);
    if during.is_none() {
        return kind.unwrap_or(Kind::Task);
    }
    if let Some(kind) = kind {
        let problem = Problem::new(node.map(|node| node.at), format!("a {} cannot be a companion", kind.name()));
        problems.push(problem.help("remove `kind` or `during`"));
    }
    Kind::Companion
}

fn check_inputs_exist(mentions: &[Mentioned], inputs: &[Input], problems: &mut Problems) {
    let names = || inputs.iter().map(|input| input.name);
    for mentioned in mentions {
        if let Mention::Input(name) = mentioned.what
            && !names().any(|known| known == name)
        {
            problems.push(Problem::unknown(Some(mentioned.place()), "input", name, names()));
        }
    }
}

fn check_fields_suit(kind: Kind, table: &Table, problems: &mut Problems) {
    for pair in &table.0 {
        let suits = match pair.name {
            "url" | "between" => kind == Kind::Service,
            "ready" => matches!(kind, Kind::Service | Kind::Companion),
            _ => true,
        };
        if !suits {
            let problem = Problem::at(pair.at, format!("a {} has no use for `{}`", kind.name(), pair.name));
            problems.push(problem.help("add kind = \"service\", or remove it"));
        }
    }
}

fn bind_inputs(
    written: &Written,
    file: &StageFile,
    mut with: Table,
    mentions: &mut Vec<Mentioned>,
    problems: &mut Problems,
) -> Vec<Input> {
    with.keep_known("input", file.inputs.iter().map(|input| input.name), problems);
    let inputs = file.inputs.iter().map(|input| {
        let given = with.get(input.name).map(|node| Expr::compile(node, mentions, problems));
        // A default that is not needed must not add edges.
        let may_be_none = given.as_ref().is_none_or(Expr::may_be_none);
        let default =
            input.default.as_ref().filter(|_| may_be_none).map(|node| Expr::compile(node, mentions, problems));
        if given.is_none() && default.is_none() {
            let problem = Problem::at(written.at, format!("stage `{}` lacks the input `{}`", written.name, input.name));
            problems.push(problem.help(format!("add with = {{ {} = {} }}", input.name, input.wanted.example())));
        }
        Input { name: input.name, wanted: input.wanted, given, default }
    });
    inputs.collect()
}
