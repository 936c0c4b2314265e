//! `pipe init`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use camino::Utf8PathBuf;

use crate::pipeline::Pipeline;
use crate::pipeline::source::Sources;

/// TOML editors find it through the `#:schema` line.
const SCHEMA_FILE: &str = ".pipe.schema.json";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write
    #[arg(default_value = super::DEFAULT_FILE)]
    file: Utf8PathBuf,
    /// The built-in pipeline to extend; `pipe stages` lists them
    #[arg(long, value_name = "NAME", default_value = crate::domain::MAIN_PIPELINE)]
    from: String,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let text = starter(&format!("builtin:{}", args.from))?;
    let file = &args.file;
    let mut created = std::fs::File::create_new(file).with_context(|| format!("cannot create {file}"))?;
    created.write_all(text.as_bytes())?;
    std::fs::write(file.with_file_name(SCHEMA_FILE), super::schema::text())?;
    let argument =
        if file == super::DEFAULT_FILE { String::new() } else { format!(" {}", shlex::try_quote(file.as_str())?) };
    super::print(&format!("wrote {file}; run it with `pipe run{argument}`\n"))
}

/// A pipeline that extends `base`, and lists its params as comments, file by file.
fn starter(base: &str) -> anyhow::Result<String> {
    let mut sources = Sources::default();
    let params = Pipeline::load(base, &mut sources)?.params;
    let mut text = format!(
        "#:schema ./{SCHEMA_FILE}\nextends = \"{base}\"\n\n# Uncomment a param to change it, or try one with `pipe run --set NAME=VALUE`.\n"
    );
    text += "[params]\n";
    if !params.presets.is_empty() {
        text +=
            &format!("# preset = \"\"{:22}# {}\n", "", params.presets.keys().copied().collect::<Vec<_>>().join(", "));
    }
    for source in sources.iter() {
        let declared = params.defaults.iter().filter_map(|(name, param)| Some((*name, param, param.at?)));
        let mut declared: Vec<_> = declared.filter(|(.., at)| at.source.path == source.path).collect();
        declared.sort_by_key(|(.., at)| at.start);
        if !declared.is_empty() {
            text += &format!("\n## {}\n", source.path.file_stem().unwrap_or_default());
        }
        for (name, default, at) in declared {
            let param = params.overrides.get(name).unwrap_or(default);
            // A built-in's own files are not beside the new one.
            if param.value.as_str().is_none_or(|text| text.is_empty() || !param.folder().join(text).exists()) {
                let assignment = format!("{name} = {}", toml::Value::try_from(&param.value)?);
                let comment = source.text[at.end..].lines().next().unwrap_or_default().trim();
                text += format!("# {assignment:32} {comment}").trim_end();
                text.push('\n');
            }
        }
    }
    Ok(text)
}
