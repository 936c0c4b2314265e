//! Checking that an installed AIPerf knows every flag of a command.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use camino::Utf8Path;

pub fn check_flags(aiperf: &Utf8Path, argv: &[String]) -> anyhow::Result<()> {
    // In a narrow terminal the help breaks long flags in two.
    let help = duct::cmd!(aiperf.as_std_path(), "profile", "--help").env("COLUMNS", "500").env("NO_COLOR", "1").read();
    let help = help.with_context(|| format!("cannot ask {aiperf} for its flags"))?;
    let known = listed_flags(&help);
    let flags = argv.iter().filter(|word| word.starts_with("--")).map(|word| word.split('=').next().unwrap_or(word));
    let unknown: Vec<&str> = flags.filter(|flag| !known.contains(flag)).collect();
    ensure!(unknown.is_empty(), "the client cannot run InferenceX's command: it lacks {}", unknown.join(", "));
    Ok(())
}

/// The flags in the first column. A description may mention a flag that does not exist.
fn listed_flags(help: &str) -> BTreeSet<&str> {
    const MARGIN: usize = 8;
    help.lines()
        .filter_map(|line| {
            let text = line.trim_start_matches(['│', '|', '*', ' ']);
            (line[..line.len() - text.len()].chars().count() <= MARGIN).then_some(text)
        })
        .flat_map(|text| {
            text.split([' ', ',']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_count_and_mentions_do_not() {
        let help = "╭─ Load ──╮\n\
                    │ --model-names --model -m     Which model. Conflicts with\n\
                    │                              --retired and its like\n\
                    │ --output-artifact-dir        Where; see --gone\n\
                    │   --artifact-dir             to put it\n";
        let expected = ["--artifact-dir", "--model", "--model-names", "--output-artifact-dir", "-m"];
        assert_eq!(listed_flags(help), expected.into());
    }
}
