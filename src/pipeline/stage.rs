//! One stage: as it is written, and as it stands once the stage file that it uses is known.

use serde::{Deserialize, Serialize};

use super::library::StageFile;
use super::source::At;
use super::types::Type;
use super::{Node, Pair, Problem, Problems, Table, Value, fields, settings};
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

/// Lays one definition of a stage over another.
pub fn merge_fields(base: &mut Table, over: Table) {
    let uses = |table: &Table| table.get("uses").map(Node::to_json);
    if uses(&over).is_some() && uses(&over) != uses(base) {
        base.remove("with");
    }
    let is_condition = |pair: &Pair| pair.name != "timeout";
    if let Some(Value::Table(new)) = over.get("ready").map(|node| &node.value)
        && new.0.iter().any(is_condition)
        && let Some(Value::Table(old)) =
            base.0.iter_mut().find(|pair| pair.name == "ready").map(|pair| &mut pair.node.value)
    {
        old.0.retain(|pair| !is_condition(pair));
    }
    base.merge(over);
}

/// Lays each stage that is `like` another over a copy of that one, as it stands after every `extends`.
pub fn copy_likes(stages: &mut Table, problems: &mut Problems) {
    let mut likes = Vec::new();
    for (index, pair) in stages.0.iter_mut().enumerate() {
        if let Value::Table(fields) = &mut pair.node.value {
            likes.extend(fields.remove("like").map(|node| (index, node)));
        }
    }
    for (index, node) in likes {
        let unknown = |name| Problem::unknown(Some(node.at), "stage", name, stages.0.iter().map(|pair| pair.name));
        let model = node.text().and_then(|name| stages.get(name).ok_or_else(|| unknown(name))?.clone().into_table());
        if let (Some(model), Value::Table(fields)) = (problems.take(model), &mut stages.0[index].node.value) {
            let own = std::mem::replace(fields, model);
            merge_fields(fields, own);
        }
    }
}

/// A stage whose `when` and `uses` are still to be decided, point by point.
pub struct Written {
    pub name: &'static str,
    pub at: At,
    pub when: Option<Expr>,
    pub uses: Option<Expr>,
    /// What those two mention.
    pub mentions: Vec<Mentioned>,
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
        let mut mentions = Vec::new();
        let when = fields.remove("when").map(|node| Expr::condition(&node, &mut mentions, problems));
        let uses = fields.remove("uses").map(|node| Expr::compile(&node, &mut mentions, problems));
        for mentioned in
            mentions.iter().filter(|mentioned| !matches!(mentioned.what, Mention::Param(_) | Mention::AllParams))
        {
            problems.push(
                Problem::at(mentioned.at, "`when` and `uses` can read only params")
                    .help("they are decided before any stage runs"),
            );
        }
        Written { name: pair.name, at: pair.at, when, uses, mentions, fields }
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
        let is_table = |table: &Table, name| table.get(name).map(|node| matches!(node.value, Value::Table(_)));
        let mut underneath = Vec::new();
        for name in ["env", "receipt"] {
            // Where either is a template, the two can be merged only once they are rendered.
            if is_table(&table, name).zip(is_table(&own, name)).is_some_and(|both| both != (true, true)) {
                underneath.extend(table.remove(name).map(|node| (name, node)));
            }
        }
        merge_fields(&mut table, own);
        table.remove("description");

        let mut named = |node: Node| problems.take(node.text()).map(|name| (name, node.at));
        let needs = table
            .remove("needs")
            .map(Node::into_items)
            .unwrap_or_default()
            .into_iter()
            .filter_map(&mut named)
            .collect();
        let during = table.remove("during").and_then(named);
        let kind = read_kind(table.remove("kind"), during.is_some(), problems);
        let unread = written.uses.is_some() && file.is_none();
        if !unread {
            check_fields_suit(kind, &table, problems);
        }
        let nodes = underneath.into_iter().chain(table.0.into_iter().map(|pair| (pair.name, pair.node)));
        let fields = nodes.map(|(name, node)| (name, Expr::compile(&node, &mut mentions, problems))).collect();
        for mentioned in mentions.iter().filter(|_| !unread) {
            if let Mention::Input(name) = mentioned.what
                && !inputs.iter().any(|input: &Input| input.name == name)
            {
                problems.push(Problem::unknown(
                    Some(mentioned.place()),
                    "input",
                    name,
                    inputs.iter().map(|input| input.name),
                ));
            }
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

fn read_kind(node: Option<Node>, accompanies: bool, problems: &mut Problems) -> Kind {
    let name = node.as_ref().and_then(|node| problems.take(settings::one_of(node, "kind", fields::KINDS)));
    let kind = [Kind::Service, Kind::Warmup, Kind::Measure]
        .into_iter()
        .find(|kind| Some(kind.name()) == name)
        .unwrap_or(Kind::Task);
    if accompanies && kind != Kind::Task {
        let problem = Problem::new(node.map(|node| node.at), format!("a {} cannot be a companion", kind.name()));
        problems.push(problem.help("remove `kind` or `during`"));
    }
    if accompanies { Kind::Companion } else { kind }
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
