//! Stage files: the library's and the user's own.

use std::sync::Arc;

use camino::Utf8PathBuf;
use rustc_hash::FxHashMap;

use super::source::{At, Sources};
use super::types::Type;
use super::{Node, Pair, Problem, Problems, Table, Value, builtin, fields, inherit, settings};

pub struct InputDeclaration {
    pub name: &'static str,
    pub wanted: Type,
    /// An input without one is required.
    pub default: Option<Node>,
}

pub struct StageFile {
    pub inputs: Vec<InputDeclaration>,
    pub stage: Table,
    /// Stages that it brings along.
    pub stages: Table,
}

/// Reads each stage file once.
pub struct StageFiles {
    pub sources: Sources,
    files: FxHashMap<Utf8PathBuf, Arc<StageFile>>,
}

impl StageFiles {
    pub fn new(sources: Sources) -> Self {
        Self { sources, files: FxHashMap::default() }
    }

    pub fn open(&mut self, name: &str, at: At, problems: &mut Problems) -> Option<Arc<StageFile>> {
        let is_path = name.ends_with(".toml") || name.contains('/');
        let path = if is_path { Ok(name.into()) } else { builtin::stage(name) };
        let source = path.and_then(|path: Utf8PathBuf| self.sources.open(path.as_str(), at.folder()));
        let source = problems.take(source.map_err(|error| Problem::at(at, format!("{error:#}"))))?;
        if let Some(file) = self.files.get(&source.path) {
            return Some(file.clone());
        }
        let mut table = Table::parse(source).map_err(|found| problems.extend(found)).ok()?;
        fields::keep_known(&mut table, fields::STAGE_FILE, problems);
        let inputs = table.remove_table("inputs", problems).0.into_iter();
        let inputs = inputs.filter_map(|pair| problems.take(declaration(pair))).collect();
        let (mut stage, mut stages) = (table.remove_table("stage", problems), table.remove_table("stages", problems));
        inherit::copy_likes(&mut stages, problems);
        for nested in ["uses", "with", "when", "like"].into_iter().filter_map(|name| stage.remove(name)) {
            problems.push(
                Problem::at(nested.at, "a stage file's [stage] cannot have `uses`, `with`, `when` or `like`")
                    .help("set it in the pipeline"),
            );
        }
        let file = Arc::new(StageFile { inputs, stage, stages });
        self.files.insert(source.path.clone(), file.clone());
        Some(file)
    }
}

fn declaration(pair: Pair) -> Result<InputDeclaration, Problem> {
    let (default, named) = match pair.node.value {
        Value::Table(mut table) => (table.remove("default"), table.remove("type")),
        _ => (Some(pair.node), None),
    };
    let wanted = match (named, &default) {
        (Some(node), _) => {
            let name = settings::one_of(&node, "type", &Type::NAMED.map(|(name, _)| name))?;
            Type::NAMED.iter().find(|(known, _)| *known == name).expect("just checked").1
        }
        (None, Some(default)) => Type::of(&default.to_json()),
        (None, None) => {
            return Err(Problem::at(pair.at, format!("input `{}` has no type", pair.name))
                .help("give it a `default`, or type = \"string\""));
        }
    };
    Ok(InputDeclaration { name: pair.name, wanted, default })
}
