//! Command-line options as tables, so that one layer can add to, replace or remove those of another.

use anyhow::{bail, ensure};
use serde_json::{Map, Value};

use crate::values::{grouped, plain};

/// Options in the order of their first mention.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The words before the first option, such as a subcommand.
    leading: Vec<String>,
    options: Vec<Given>,
}

/// One use of an option. Some options are given several times.
#[derive(Clone, Debug)]
struct Given {
    flag: String,
    values: Vec<String>,
}

/// Engines take `--kv-cache-dtype` and `--kv_cache_dtype` for one option, and `--no-x` overrides `--x`.
fn identity(flag: &str) -> String {
    let name = flag.trim_start_matches('-').replace('_', "-");
    name.strip_prefix("no-").unwrap_or(&name).to_owned()
}

fn is_negative(flag: &str) -> bool {
    flag.starts_with("--no-") || flag.starts_with("--no_")
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.len() > 1 && word.parse::<f64>().is_err()
}

impl Options {
    pub fn parse(words: &[String]) -> Self {
        let mut parsed = Self::default();
        for word in words {
            if is_flag(word) {
                let (flag, value) = word.split_once('=').map_or((word.as_str(), None), |(f, v)| (f, Some(v)));
                parsed.options.push(Given { flag: flag.into(), values: value.map(Into::into).into_iter().collect() });
            } else {
                parsed.options.last_mut().map_or(&mut parsed.leading, |last| &mut last.values).push(word.clone());
            }
        }
        parsed
    }

    /// The options of the program that a recorded command starts. All that comes before them is leading.
    pub fn of_command(argv: &[String]) -> Self {
        let words = inside_shell(argv);
        let (launcher, own) = words.split_at(launcher_length(&words));
        let Self { leading, options } = Self::parse(own);
        Self { leading: [launcher, &leading].concat(), options }
    }

    /// Later layers win.
    pub fn of_layers(layers: &[Value]) -> anyhow::Result<Self> {
        let mut options = Self::default();
        layers.iter().try_for_each(|layer| options.apply(layer))?;
        Ok(options)
    }

    /// Applies a table of options or a list of words. `none` changes nothing.
    pub fn apply(&mut self, layer: &Value) -> anyhow::Result<()> {
        match layer {
            Value::Null => {}
            Value::Object(table) => self.apply_table(table)?,
            Value::Array(words) => {
                let Self { leading, options } = Self::parse(&words.iter().map(plain).collect::<Vec<_>>());
                self.leading.extend(leading);
                options.iter().for_each(|given| self.replace(&given.flag, Vec::new()));
                self.options.extend(options);
            }
            _ => bail!("options are a table or a list of words, not {layer}"),
        }
        Ok(())
    }

    fn apply_table(&mut self, table: &Map<String, Value>) -> anyhow::Result<()> {
        for (name, value) in table {
            ensure!(!identity(name).is_empty() && !name.contains([' ', '=']), "`{name}` is not the name of an option");
            let flag = if name.starts_with('-') { name.clone() } else { format!("--{name}") };
            let uses = match value {
                Value::Null => continue,
                Value::Bool(false) => {
                    self.refuse_typo(&flag)?;
                    // Removing `--x` must leave `--no-x` alone.
                    if self.find(&flag).is_some_and(|given| is_negative(&given.flag) != is_negative(&flag)) {
                        continue;
                    }
                    Vec::new()
                }
                Value::Bool(true) => vec![Vec::new()],
                Value::Array(items) if items.iter().all(Value::is_array) => {
                    items.iter().flat_map(Value::as_array).map(|item| item.iter().map(plain).collect()).collect()
                }
                Value::Array(items) => vec![items.iter().map(plain).collect()],
                _ => vec![vec![plain(value)]],
            };
            self.replace(&flag, uses);
        }
        Ok(())
    }

    /// The program never sees a removal, so it cannot be left to reject a misspelt one.
    fn refuse_typo(&self, flag: &str) -> anyhow::Result<()> {
        let near = |given: &&Given| strsim::damerau_levenshtein(&identity(&given.flag), &identity(flag)) <= 2;
        match self.options.iter().find(near) {
            Some(near) if !self.has(flag) => bail!("there is no {flag} to remove; did you mean {}?", near.flag),
            _ => Ok(()),
        }
    }

    /// Puts one use of `flag` for each item of `uses` where the option was, or else last.
    pub fn replace(&mut self, flag: &str, uses: Vec<Vec<String>>) {
        let same = |given: &Given| identity(&given.flag) == identity(flag);
        let place = self.options.iter().position(same).unwrap_or(self.options.len());
        self.options.retain(|given| !same(given));
        self.options.splice(place..place, uses.into_iter().map(|values| Given { flag: flag.into(), values }));
    }

    fn find(&self, flag: &str) -> Option<&Given> {
        self.options.iter().rfind(|given| identity(&given.flag) == identity(flag))
    }

    /// The last use of an option that has one of these names, or the start of one: Python's argparse takes either.
    pub fn find_abbreviated(&self, names: &[impl AsRef<str>]) -> Option<(&str, &[String])> {
        let uses = self.options.iter().rev().map(|given| (given, identity(&given.flag)));
        // One letter is an option of its own.
        let mut uses = uses.filter(|(_, given)| given.len() > 1);
        let (given, _) = uses.find(|(_, given)| names.iter().any(|name| identity(name.as_ref()).starts_with(given)))?;
        Some((&given.flag, &given.values))
    }

    pub fn has(&self, flag: &str) -> bool {
        self.find(flag).is_some()
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        self.find(flag)?.values.first().map(String::as_str)
    }

    pub fn leading(&self) -> &[String] {
        &self.leading
    }

    /// Each use of an option, with its values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.options.iter().map(|given| (given.flag.as_str(), given.values.as_slice()))
    }

    /// Each option once, with the values of all its uses. One without a value is `set`.
    pub fn summary(&self) -> Vec<(String, String)> {
        let shown = |given: &&Given| if given.values.is_empty() { "set".to_owned() } else { given.values.join(" ") };
        let summarise =
            |uses: Vec<&Given>| (uses[0].flag.clone(), uses.iter().map(shown).collect::<Vec<_>>().join(", "));
        grouped(&self.options, |given| &given.flag).into_iter().map(summarise).collect()
    }

    pub fn into_words(self) -> Vec<String> {
        let options = self.options.into_iter().flat_map(|Given { flag, values }| match values.as_slice() {
            [value] if is_flag(value) => vec![format!("{flag}={value}")],
            _ => [vec![flag], values].concat(),
        });
        self.leading.into_iter().chain(options).collect()
    }
}

/// The words of a command, looking inside `bash -c`.
fn inside_shell(argv: &[String]) -> Vec<String> {
    let is_shell = argv.first().is_some_and(|program| program.ends_with("sh"));
    let script = argv
        .iter()
        .position(|word| is_shell && word == "-c")
        .and_then(|at| Some((shlex::split(argv.get(at + 1)?)?, at + 2)));
    script.map_or_else(|| argv.to_vec(), |(words, rest)| [&words, &argv[rest..]].concat())
}

/// How many words come before a program's own: a script's lines up to its `exec`, and Python's switches and module.
fn launcher_length(words: &[String]) -> usize {
    let start = words.iter().rposition(|word| word == "exec").map_or(0, |exec| exec + 1);
    let is_python = |program: &String| program.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
    let Some(python) = words[start..].iter().take_while(|word| !is_flag(word)).position(is_python) else {
        return start;
    };
    let switches = start + python + 1;
    switches + words[switches..].iter().take_while(|word| is_flag(word)).count()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn merged(layers: &[Value]) -> anyhow::Result<String> {
        Ok(Options::of_layers(layers)?.into_words().join(" "))
    }

    #[test]
    fn a_later_table_appends_replaces_and_removes() {
        let base = json!({"host": "127.0.0.1", "kv_cache_dtype": "auto", "metrics": true, "unset": null});
        let edits = json!({"kv-cache-dtype": "fp8", "metrics": false, "absent": false, "-O3": true, "ratio": 0.5});
        assert_eq!(merged(&[base, edits]).unwrap(), "--host 127.0.0.1 --kv-cache-dtype fp8 -O3 --ratio 0.5");
    }

    #[test]
    fn lists_are_several_values_and_tables_are_json() {
        let table = json!({"sizes": [1, 2], "config": {"method": "mtp", "n": 3}, "header": [["a:1"], ["b:2"]]});
        assert_eq!(
            merged(&[table]).unwrap(),
            r#"--sizes 1 2 --config {"method":"mtp","n":3} --header a:1 --header b:2"#
        );
    }

    #[test]
    fn words_can_be_edited_like_a_table() {
        let words = json!(["profile", "--seed", "-1", "--a=b=c", "--streaming", "--h", "1", "--h", "2"]);
        assert_eq!(
            merged(&[words, json!({"a": "d", "no-streaming": true})]).unwrap(),
            "profile --seed -1 --a d --no-streaming --h 1 --h 2"
        );
        assert_eq!(merged(&[json!(["--no-ui", "--x=-y"]), json!({"ui": false})]).unwrap(), "--no-ui --x=-y");
    }

    #[test]
    fn a_misspelt_removal_is_refused() {
        let error = merged(&[json!({"enforce-eager": true}), json!({"enforce-eagre": false})]).unwrap_err();
        assert_eq!(error.to_string(), "there is no --enforce-eagre to remove; did you mean --enforce-eager?");
        assert!(merged(&[json!({"max-num-seqs 4": true})]).is_err());
    }
}
