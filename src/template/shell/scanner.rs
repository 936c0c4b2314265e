//! Follows bash's quoting through a script.

#[derive(Clone, Copy, PartialEq)]
pub enum Within {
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

/// Where a value stands, if it cannot be kept as text there.
pub type Refusal = &'static str;

const IN_ARITHMETIC: Refusal = "in arithmetic";

#[derive(Default)]
pub struct Scanner<'a> {
    pub rest: &'a str,
    /// All that has been read, with its values quoted.
    script: String,
    /// Where the last word of `script` starts.
    word_start: usize,
    stack: Vec<Within>,
    /// Of the here-documents that are announced or open.
    delimiters: Vec<Delimiter>,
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

/// The line that ends a here-document.
struct Delimiter {
    word: String,
    /// After `<<-`.
    may_be_indented: bool,
}

impl Delimiter {
    /// From what follows `<<`.
    fn read(after: &str) -> Result<Delimiter, Refusal> {
        let rest = after.trim_start_matches('-').trim_start_matches([' ', '\t']);
        let word = match rest.chars().next() {
            Some(quote @ ('\'' | '"')) => rest[1..].split(quote).next(),
            _ => rest.split(is_boundary).next(),
        };
        let word = word.unwrap_or_default().replace(['\'', '"', '\\'], "");
        if word.contains('\0') {
            return Err("as the end marker of a here-document");
        }
        Ok(Delimiter { word, may_be_indented: after.starts_with('-') })
    }

    fn matches(&self, line: &str) -> bool {
        let line = line.trim_end_matches('\n');
        self.word == if self.may_be_indented { line.trim_start_matches('\t') } else { line }
    }
}

fn is_boundary(c: char) -> bool {
    c.is_ascii_whitespace() || ";&|()<>".contains(c)
}

impl<'a> Scanner<'a> {
    pub fn new(marked: &'a str) -> Self {
        Self { rest: marked, script: String::with_capacity(marked.len()), stack: vec![COMMANDS], ..Self::default() }
    }

    pub fn finish(self) -> Result<String, Refusal> {
        let is_open = self.stack[1..].iter().any(|within| !matches!(within, Within::Comment | Within::HereDocument));
        if is_open && self.any_text {
            Err("in a script whose quotes or brackets are not closed")
        } else {
            Ok(self.script)
        }
    }

    pub fn within(&self) -> Within {
        *self.stack.last().expect("the script itself is never closed")
    }

    pub fn word_so_far(&self) -> &str {
        &self.script[self.word_start..]
    }

    pub fn write(&mut self, text: &str) {
        if let Some(boundary) = text.rfind(is_boundary) {
            self.word_start = self.script.len() + boundary + 1;
        }
        self.script.push_str(text);
    }

    /// Fails where no quoting keeps a value text.
    pub fn check_quotable(&self) -> Result<(), Refusal> {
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
        if self.script[..self.word_start].trim_end_matches(' ').ends_with(">&") { Err("after >&") } else { Ok(()) }
    }

    /// Notes that a value other than a number was just written. What follows it may yet make it arithmetic.
    pub fn note_text(&mut self) {
        self.any_text = true;
        self.command.has_text = true;
        self.command.text_in_brackets = true;
    }

    pub fn check_command(&self) -> Result<(), Refusal> {
        if self.command.evaluates && self.command.has_text { Err(IN_ARITHMETIC) } else { Ok(()) }
    }

    fn top(&mut self) -> &mut Within {
        self.stack.last_mut().expect("the script itself is never closed")
    }

    fn copy(&mut self, bytes: usize) {
        let (taken, rest) = self.rest.split_at(bytes);
        self.write(taken);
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
    pub fn step(&mut self) -> Result<(), Refusal> {
        let c = self.rest.chars().next().expect("the caller checked");
        let top = self.within();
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
            self.write("\\");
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

    fn step_in_commands(&mut self, c: char) -> Result<(), Refusal> {
        let starts_word = self.starts_word(c);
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
            self.delimiters.push(Delimiter::read(after)?);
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

    fn starts_word(&self, c: char) -> bool {
        let mut before = self.script.chars().rev();
        match (before.next(), before.next()) {
            (Some(last), Some('\\')) => last == '\n' && before.next().is_none_or(is_boundary),
            // `$(a)#b` is one word.
            (Some(')'), _) if c == '#' => false,
            (last, _) => last.is_none_or(is_boundary),
        }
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
            if !self.delimiters[0].matches(line) {
                break;
            }
            self.copy(line.len());
            self.delimiters.remove(0);
        }
        self.delimiters.is_empty()
    }
}
