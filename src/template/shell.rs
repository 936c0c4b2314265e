//! Keeps a value text in a bash script, whatever it holds and wherever it stands.
//!
//! Rendering marks each value with NUL, which no script can hold. [`quote`] then follows bash's quoting through the
//! script, and writes each value as the place where it stands requires.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::jinja::{Raw, as_text};

const TEXT: &str = "\0\u{1}";
const NUMBER: &str = "\0\u{2}";
const END: &str = "\0\u{3}";

/// `\0\1word\0\1word\0\3` for text and lists, with `\0\2` before a number.
pub fn mark(value: &Value) -> String {
    fn words(value: &Value, marked: &mut String) {
        match value.kind() {
            ValueKind::None | ValueKind::Undefined => {}
            ValueKind::Seq | ValueKind::Iterable => {
                value.try_iter().into_iter().flatten().for_each(|item| words(&item, marked))
            }
            kind => {
                let text = as_text(value);
                marked.push_str(if kind == ValueKind::Number { NUMBER } else { TEXT });
                // A captured block, or a macro's result, holds marks of its own.
                for captured in text.split(END) {
                    let mut pieces = captured.split('\0');
                    marked.extend(pieces.next());
                    marked.push_str(
                        &pieces.map(|word| word.trim_start_matches(['\u{1}', '\u{2}'])).collect::<Vec<_>>().join(" "),
                    );
                }
            }
        }
    }
    if let Some(Raw(text)) = value.downcast_object_ref() {
        return text.clone();
    }
    let mut marked = String::new();
    words(value, &mut marked);
    marked + END
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    /// The script, or `$( )`. It counts its open parentheses and `case`s, whose `)` do not end it.
    Commands {
        parentheses: u32,
        cases: u32,
    },
    SingleQuotes,
    /// `$'...'`.
    EscapeQuotes,
    DoubleQuotes,
    Comment,
    Backticks,
    Expansion,
    Arithmetic {
        open: char,
        depth: u32,
    },
    HereDocument,
}

const COMMANDS: Within = Within::Commands { parentheses: 0, cases: 0 };
const IN_ARITHMETIC: &str = "in arithmetic";

#[derive(Default)]
struct Scanner<'a> {
    rest: &'a str,
    script: String,
    stack: Vec<Within>,
    /// The end lines of the here-documents that are announced or open.
    delimiters: Vec<String>,
    /// Bash evaluates even quoted words as arithmetic after `let`, beside `-eq` in `[[ ]]`, and in `name[...]=`.
    command: Command,
    /// The commands around each open `$( )`.
    outer: Vec<Command>,
    any_text: bool,
}

#[derive(Default)]
struct Command {
    in_test: bool,
    evaluates: bool,
    has_text: bool,
    text_in_brackets: bool,
}

/// On failure, says where the value stands.
pub fn quote(marked: &str) -> Result<String, &'static str> {
    if !marked.contains('\0') {
        return Ok(marked.to_owned());
    }
    let script = String::with_capacity(marked.len());
    let mut scanner = Scanner { rest: marked, script, stack: vec![COMMANDS], ..Scanner::default() };
    while !scanner.rest.is_empty() {
        if scanner.rest.starts_with('\0') { scanner.value() } else { scanner.step() }?;
        if scanner.command.evaluates && scanner.command.has_text {
            return Err(IN_ARITHMETIC);
        }
    }
    let open = scanner.stack[1..].iter().any(|within| !matches!(within, Within::Comment | Within::HereDocument));
    if open && scanner.any_text {
        Err("in a script whose quotes or brackets are not closed")
    } else {
        Ok(scanner.script)
    }
}

fn is_boundary(c: char) -> bool {
    c.is_ascii_whitespace() || ";&|()<>".contains(c)
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Scanner<'_> {
    fn top(&mut self) -> &mut Within {
        self.stack.last_mut().expect("the script itself is never closed")
    }

    fn copy(&mut self, bytes: usize) {
        let (taken, rest) = self.rest.split_at(bytes);
        self.script.push_str(taken);
        self.rest = rest;
    }

    fn open(&mut self, token: &str, within: Within) -> bool {
        let found = self.rest.starts_with(token);
        if found {
            self.copy(token.len());
            self.stack.push(within);
            self.outer.extend((within == COMMANDS).then(|| std::mem::take(&mut self.command)));
        }
        found
    }

    /// Copies at least one character of the script, and follows what it opens or closes.
    fn step(&mut self) -> Result<(), &'static str> {
        let c = self.rest.chars().next().expect("the caller checked");
        let top = *self.top();
        if c == '\\' && !matches!(top, Within::SingleQuotes | Within::Comment | Within::HereDocument) {
            let escaped = self.rest[1..].chars().next();
            if escaped == Some('\0') {
                return Err("after a backslash");
            }
            self.copy(1 + escaped.map_or(0, char::len_utf8));
            return Ok(());
        }
        let closes = match top {
            Within::SingleQuotes | Within::EscapeQuotes => c == '\'',
            Within::Backticks => c == '`',
            Within::Comment if c == '\n' => {
                self.stack.pop();
                return Ok(());
            }
            Within::Comment => false,
            Within::HereDocument => self.here_document_ends(),
            _ if self.opens(top) => return Ok(()),
            Within::DoubleQuotes => c == '"',
            Within::Expansion => c == '}',
            Within::Arithmetic { open, depth } => {
                let depth = depth + u32::from(c == open) - u32::from(c == if open == '(' { ')' } else { ']' });
                *self.top() = Within::Arithmetic { open, depth };
                depth == 0
            }
            Within::Commands { .. } => return self.step_in_commands(c),
        };
        if closes {
            self.stack.pop();
        }
        if !(closes && top == Within::HereDocument) {
            self.copy(c.len_utf8());
        }
        Ok(())
    }

    fn opens(&mut self, top: Within) -> bool {
        if !self.rest.starts_with(['$', '`', '\'', '"']) {
            return false;
        }
        if self.rest.starts_with("$\0") {
            // The value must not become a variable's name.
            self.script.push('\\');
            return false;
        }
        if self.rest.starts_with("$$") {
            self.copy(2);
            return true;
        }
        self.open("$((", Within::Arithmetic { open: '(', depth: 2 })
            || self.open("$[", Within::Arithmetic { open: '[', depth: 1 })
            || self.open("$(", COMMANDS)
            || self.open("${", Within::Expansion)
            || self.open("`", Within::Backticks)
            || (top != Within::DoubleQuotes
                && (self.open("$'", Within::EscapeQuotes)
                    || self.open("'", Within::SingleQuotes)
                    || self.open("\"", Within::DoubleQuotes)))
    }

    fn step_in_commands(&mut self, c: char) -> Result<(), &'static str> {
        let mut before = self.script.chars().rev();
        let starts_word = match (before.next(), before.next()) {
            (Some(last), Some('\\')) => last == '\n' && before.next().is_none_or(is_boundary),
            // `$(a)#b` is one word.
            (Some(')'), _) if c == '#' => false,
            (last, _) => last.is_none_or(is_boundary),
        };
        if starts_word
            && (self.open("#", Within::Comment) || self.open("((", Within::Arithmetic { open: '(', depth: 2 }))
        {
            return Ok(());
        }
        if starts_word {
            self.note_word();
        }
        if self.rest.starts_with("<<<") {
            self.copy(3);
            return Ok(());
        }
        if let Some(after) = self.rest.strip_prefix("<<") {
            let delimiter = after.trim_start_matches('-').trim_start_matches([' ', '\t']);
            let delimiter = match delimiter.chars().next() {
                Some(quote @ ('\'' | '"')) => delimiter[1..].split(quote).next(),
                _ => delimiter.split(is_boundary).next(),
            };
            let delimiter = delimiter.unwrap_or_default().replace(['\'', '"', '\\'], "");
            if delimiter.contains('\0') {
                return Err("as the end marker of a here-document");
            }
            self.delimiters.push(if after.starts_with('-') { format!("\t{delimiter}") } else { delimiter });
            self.copy(2);
            return Ok(());
        }
        if self.command.text_in_brackets && (self.rest.starts_with("]=") || self.rest.starts_with("]+=")) {
            return Err(IN_ARITHMETIC);
        }
        self.copy(c.len_utf8());
        let nested = self.stack.len() > 1;
        match (c, self.top()) {
            ('(', Within::Commands { parentheses, .. }) => *parentheses += 1,
            (')', Within::Commands { parentheses: parentheses @ 1.., .. }) => *parentheses -= 1,
            (')', Within::Commands { cases: 0, .. }) if nested => {
                self.stack.pop();
                self.command = self.outer.pop().unwrap_or_default();
            }
            ('[', _) => self.command.text_in_brackets = false,
            (';' | '&' | '|' | '\n', _) => {
                self.command = Command { in_test: self.command.in_test, ..Command::default() }
            }
            _ => {}
        }
        if c == '\n' && !self.delimiters.is_empty() {
            self.stack.push(Within::HereDocument);
        }
        Ok(())
    }

    fn note_word(&mut self) {
        let word = self.rest.split(is_boundary).next().unwrap_or_default();
        let before = self.script.trim_end_matches([' ', '\t']);
        let last_word = before.rsplit(is_boundary).next().unwrap_or_default();
        let starts_command = ["then", "do", "else", "if", "elif", "while", "until", "{", "!", "time"]
            .contains(&last_word)
            || before.chars().next_back().is_none_or(|c| ";&|()\n".contains(c));
        let declares = ["declare", "local", "typeset"].contains(&last_word);
        match (word, self.stack.last_mut()) {
            ("case", Some(Within::Commands { cases, .. })) if starts_command => *cases += 1,
            ("esac", Some(Within::Commands { cases: cases @ 1.., .. })) if starts_command => *cases -= 1,
            ("[[", _) => self.command = Command { in_test: true, ..Command::default() },
            ("]]", _) => self.command = Command::default(),
            ("let" | "unset", _) if starts_command => self.command.evaluates = true,
            ("-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" | "-v", _) if self.command.in_test => {
                self.command.evaluates = true
            }
            _ if declares && word.starts_with('-') && word.contains('i') => self.command.evaluates = true,
            _ => {}
        }
    }

    /// At the start of the last open here-document's end line, copies that line and returns true.
    fn here_document_ends(&mut self) -> bool {
        while self.script.ends_with('\n') && !self.delimiters.is_empty() {
            let line = self.rest.split_inclusive('\n').next().unwrap_or_default();
            let (text, wanted) = (line.trim_end_matches('\n'), &self.delimiters[0]);
            if wanted.strip_prefix('\t').map_or(text != wanted, |wanted| text.trim_start_matches('\t') != wanted) {
                break;
            }
            self.copy(line.len());
            self.delimiters.remove(0);
        }
        self.delimiters.is_empty()
    }

    fn value(&mut self) -> Result<(), &'static str> {
        let (marked, rest) = self.rest.split_once(END).ok_or("once a filter has cut it")?;
        self.rest = rest;
        let words: Vec<_> = marked.split('\0').skip(1).map(|word| word.get(1..).unwrap_or_default()).collect();
        let text = words.join(" ");
        let top = *self.top();
        let quotes = matches!(top, Within::Commands { .. } | Within::DoubleQuotes);
        let extends_variable = self.script.ends_with(is_name) && self.script.trim_end_matches(is_name).ends_with('$');
        let is_descriptor = matches!(top, Within::Commands { .. }) && rest.starts_with(['<', '>']);
        let is_number = !marked.contains(TEXT);
        if words.is_empty() || (is_number && !(quotes && (extends_variable || is_descriptor))) {
            self.script.push_str(&text);
            return Ok(());
        }
        for within in self.stack.iter().rev().take_while(|within| !matches!(within, Within::Commands { .. })) {
            match within {
                Within::Backticks => return Err("in backticks"),
                Within::HereDocument => return Err("in a here-document"),
                Within::Expansion => return Err("inside ${ }"),
                Within::Arithmetic { .. } => return Err(IN_ARITHMETIC),
                _ => {}
            }
        }
        // Bash expands the word after `>&` twice.
        if self.script.rsplit_once(">&").is_some_and(|(_, word)| !word.trim_start_matches(' ').contains(is_boundary)) {
            return Err("after >&");
        }
        let word_so_far = self.script.rsplit(is_boundary).next().unwrap_or_default();
        let is_assigned =
            word_so_far.split_once('=').is_some_and(|(name, _)| !name.is_empty() && name.chars().all(is_name));
        let quoted = match top {
            Within::SingleQuotes => text.replace('\'', r"'\''"),
            Within::EscapeQuotes => format!("'{}$'", single_quoted(&text)),
            Within::DoubleQuotes => format!("\"{}\"", single_quoted(&text)),
            Within::Comment => text.replace('\n', " "),
            // The second word after `NAME=` would be run as a command.
            _ if is_assigned => single_quoted(&text),
            _ => words.into_iter().map(single_quoted).collect::<Vec<_>>().join(" "),
        };
        self.script.push_str(&quoted);
        if !is_number && top != Within::Comment {
            (self.any_text, self.command.has_text, self.command.text_in_brackets) = (true, true, true);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(template: &str, value: impl Into<Value>) -> Result<String, &'static str> {
        quote(&template.replace('@', &mark(&value.into())))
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
