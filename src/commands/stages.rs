//! `pipe stages`.

use std::process::ExitCode;

use crate::pipeline::builtin;
use crate::ui::table;

#[derive(clap::Args)]
pub struct Args {
    /// Show this stage's inputs
    name: Option<String>,
    /// Print the stage's file, as a start for your own
    #[arg(long, requires = "name")]
    source: bool,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    super::print(&match &args.name {
        Some(name) if args.source => builtin::stage_text(name)?.to_owned(),
        Some(name) => inputs(name)?,
        None => format!(
            "Stages, for `uses = \"NAME\"`:\n{}\nPipelines, for `extends = \"builtin:NAME\"`:\n{}",
            listing(builtin::stages())?,
            listing(builtin::pipelines())?
        ),
    })
}

fn description(table: &toml::Table) -> String {
    table.get("description").and_then(toml::Value::as_str).unwrap_or_default().to_owned()
}

fn listing<'a>(files: impl Iterator<Item = (&'a str, &'a str)>) -> anyhow::Result<String> {
    let rows = files.map(|(name, text)| Ok(vec![format!("  {name}"), description(&text.parse()?)]));
    Ok(table(&rows.collect::<anyhow::Result<Vec<_>>>()?, 0..0))
}

fn inputs(stage: &str) -> anyhow::Result<String> {
    let file: toml::Table = builtin::stage_text(stage)?.parse()?;
    let rows = file.get("inputs").and_then(toml::Value::as_table).into_iter().flatten().map(|(name, input)| {
        let (default, description) = match input.as_table() {
            Some(declaration) => (declaration.get("default"), description(declaration)),
            None => (Some(input), String::new()),
        };
        vec![format!("  {name}"), default.map_or("(required)".into(), |default| format!("= {default}")), description]
    });
    Ok(format!("{stage}: {}\n\n{}", description(&file), table(&rows.collect::<Vec<_>>(), 0..0)))
}
