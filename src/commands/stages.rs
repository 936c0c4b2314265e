//! `pipe stages`.

use std::process::ExitCode;

use anyhow::Context;

use crate::pipeline::builtin;
use crate::pipeline::problem::suggest;
use crate::ui::table;

#[derive(clap::Args)]
pub struct Args {
    /// Show this stage's inputs
    name: Option<String>,
    /// Print the stage's file, as a start for your own
    #[arg(long, requires = "name")]
    source: bool,
}

fn description(table: Option<&toml::Table>) -> String {
    table.and_then(|table| table.get("description")?.as_str()).unwrap_or_default().to_owned()
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let Some(name) = &args.name else {
        let rows = |files: &mut dyn Iterator<Item = (&str, &str)>| {
            table(
                &files
                    .map(|(name, text)| vec![format!("  {name}"), description(text.parse().ok().as_ref())])
                    .collect::<Vec<_>>(),
                0..0,
            )
        };
        let (stages, pipelines) = (rows(&mut builtin::stages()), rows(&mut builtin::pipelines()));
        return super::print(&format!(
            "Stages, for `uses = \"NAME\"`:\n{stages}\nPipelines, for `extends = \"builtin:NAME\"`:\n{pipelines}"
        ));
    };
    let unknown =
        || format!("there is no library stage `{name}`; {}", suggest(name, builtin::stages().map(|(name, _)| name)));
    let (_, text) = builtin::stages().find(|(known, _)| known == name).with_context(unknown)?;
    if args.source {
        return super::print(text);
    }
    let file: toml::Table = text.parse()?;
    let inputs = file.get("inputs").and_then(toml::Value::as_table).into_iter().flatten().map(|(name, input)| {
        let default = input.get("default").or((!input.is_table()).then_some(input));
        vec![
            format!("  {name}"),
            default.map_or("(required)".into(), |default| format!("= {default}")),
            description(input.as_table()),
        ]
    });
    super::print(&format!("{name}: {}\n\n{}", description(Some(&file)), table(&inputs.collect::<Vec<_>>(), 0..0)))
}
