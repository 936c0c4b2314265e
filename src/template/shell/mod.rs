//! Keeps a value text in a bash script, whatever it holds and wherever it stands.
//!
//! Rendering [`mark`]s each value. [`quote`] then follows bash's quoting through the script, and writes each value as
//! the place where it stands requires.

mod marks;
mod scanner;

use self::marks::Marked;
pub use self::marks::{HOLDS_NUL, mark};
use self::scanner::{Refusal, Scanner, Within};

pub fn quote(marked: &str) -> Result<String, Refusal> {
    if !marked.contains('\0') {
        return Ok(marked.to_owned());
    }
    let mut scanner = Scanner::new(marked);
    while !scanner.rest.is_empty() {
        match marks::split_value(scanner.rest) {
            Some((value, rest)) => {
                scanner.rest = rest;
                write_value(&mut scanner, &value)?;
            }
            None => scanner.step()?,
        }
        scanner.check_command()?;
    }
    scanner.finish()
}

fn write_value(scanner: &mut Scanner, value: &Marked) -> Result<(), Refusal> {
    let (text, within) = (value.words.join(" "), scanner.within());
    if value.words.is_empty() || (value.only_numbers && !misreads_digits(scanner)) {
        scanner.write(&text);
        return Ok(());
    }
    scanner.check_quotable()?;
    let quoted = match within {
        Within::SingleQuotes => text.replace('\'', r"'\''"),
        Within::EscapeQuotes => format!("'{}$'", single_quoted(&text)),
        Within::DoubleQuotes => format!("\"{}\"", single_quoted(&text)),
        Within::Comment => text.replace('\n', " "),
        // The second word after `NAME=` would be run as a command.
        _ if is_assignment(scanner.word_so_far()) => single_quoted(&text),
        _ => value.words.iter().map(|word| single_quoted(word)).collect::<Vec<_>>().join(" "),
    };
    scanner.write(&quoted);
    if !value.only_numbers && within != Within::Comment {
        scanner.note_text();
    }
    Ok(())
}

/// Whether bare digits here would join a variable's name, or be the descriptor of a redirection.
fn misreads_digits(scanner: &Scanner) -> bool {
    let word = scanner.word_so_far();
    let extends_variable = word.ends_with(is_name) && word.trim_end_matches(is_name).ends_with('$');
    match scanner.within() {
        Within::Commands { .. } => extends_variable || scanner.rest.starts_with(['<', '>']),
        Within::DoubleQuotes => extends_variable,
        _ => false,
    }
}

fn is_assignment(word: &str) -> bool {
    word.starts_with(is_name) && word.trim_start_matches(is_name).starts_with('=')
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use minijinja::Value;

    use super::*;

    fn script(template: &str, value: impl Into<Value>) -> Result<String, Refusal> {
        quote(&template.replace('@', &mark(&value.into()).unwrap()))
    }

    fn bash(script: &str) -> String {
        duct::cmd!("bash", "-euc", script).read().unwrap_or_else(|error| panic!("{script}: {error}"))
    }

    #[test]
    fn any_text_arrives_unchanged_in_any_place_that_is_accepted() {
        let places = [
            "printf %s @",
            "printf %s '@'",
            "printf %s \"@\"",
            "printf %s $'@'",
            "e=; printf %s \"$e@\"",
            "e=; printf %s $e@",
            "x=@; printf %s \"$x\"",
            "printf %s \"$(printf %s @)\"",
            "printf %s \"$(printf %s \"@\")\"",
            "printf %s \"$(case a in a) printf %s @;; esac)\"",
            "printf %s \"$(: case)@\"",
            "# it's @\nprintf %s @",
            ": <<E\nit's\nE\nprintf %s @",
            ": <<-'E F' <<G\n\t\"\n\tE F\n'\nG\nprintf %s @",
            ": $((1 << 2)) ${#} \\' `: \"'\"` $(:)#'\n'; printf %s @",
            "cat <<< @",
            "[[ $(printf %s @ | wc -c) -gt 0 ]] && printf %s @ 2>&1",
            "[[ 1 -eq 1 && @ != '' ]] && printf %s @",
        ];
        let pieces = [
            "'",
            "\"",
            "$(echo x)",
            "`echo x`",
            "\\",
            "\n",
            " ",
            ";",
            "*",
            "$HOME",
            "!",
            "#",
            "}",
            ")",
            "é",
            "~",
            "-n",
            "E",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        for place in places {
            let texts: Vec<String> =
                (0..40).map(|_| (0..5).map(|_| random.choice(pieces).unwrap()).chain(["."]).collect()).collect();
            let all: Vec<_> = texts.iter().map(|text| script(place, text.as_str()).unwrap()).collect();
            let separator = if place.starts_with("cat") { "\n" } else { "" };
            assert_eq!(bash(&all.join("\n")), texts.join(separator), "{place}");
        }
    }

    #[test]
    fn only_numbers_stand_where_text_cannot_be_guaranteed() {
        let places = [
            "cat <<E\n@\nE",
            "cat <<'E'\n@\nE",
            "echo `echo @`",
            "echo $((@))",
            "echo $(( \"@\" ))",
            "echo $[@]",
            "(( x = @ )); echo $x",
            "echo ${unset:-@}",
            "let x=@; echo $x",
            "declare -i x=@; echo $x",
            "[[ @ -eq 5 ]] && echo 5",
            "[[ 5 -eq \"@\" ]] && echo 5",
            "a[@]=5; echo ${a[5]}",
            "unset x@; echo 5",
            "echo 5; false && echo >& /dev/@ || :",
        ];
        for place in places {
            assert!(script(place, "x").is_err(), "{place}");
            assert_eq!(bash(&script(place, 5).unwrap()), "5", "{place}");
        }
    }

    #[test]
    fn a_bare_list_gives_one_word_an_item() {
        let list = || Value::from(vec!["a b", "", "c"]);
        assert_eq!(bash(&script("printf '<%s>' @", list()).unwrap()), "<a b><><c>");
        assert_eq!(bash(&script("printf '<%s>' \"@\"", list()).unwrap()), "<a b  c>");
        assert_eq!(bash(&script("x=@; echo \"$x\"", list()).unwrap()), "a b  c");
    }

    #[test]
    fn a_number_is_no_descriptor_and_no_variable() {
        assert_eq!(bash(&script("echo @>&1", 2).unwrap()), "2");
        assert_eq!(bash(&script("echo \"$@\" {1..@}", 2).unwrap()), "$2 1 2");
    }
}
