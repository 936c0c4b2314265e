//! How a value stands in a rendered script until it is quoted. The marks start with NUL, which no script can hold.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

use crate::template::value::{Raw, as_text, is_list, items};

pub const HOLDS_NUL: &str = "a command cannot hold a NUL character";

const TEXT: &str = "\0\u{1}";
const NUMBER: &str = "\0\u{2}";
const END: &str = "\0\u{3}";

/// Each word after `TEXT` or `NUMBER`, and then `END`.
pub fn mark(value: &Value) -> Result<String, Error> {
    if let Some(Raw(text)) = value.downcast_object_ref() {
        return without_nul(text.clone());
    }
    let mut marked = String::new();
    push_words(value, &mut marked)?;
    Ok(marked + END)
}

fn push_words(value: &Value, marked: &mut String) -> Result<(), Error> {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined => {}
        _ if is_list(value) => items(value).try_for_each(|item| push_words(&item, marked))?,
        kind => {
            marked.push_str(if kind == ValueKind::Number { NUMBER } else { TEXT });
            marked.push_str(&without_nul(as_text(value))?);
        }
    }
    Ok(())
}

fn without_nul(text: String) -> Result<String, Error> {
    if text.contains('\0') { Err(Error::new(ErrorKind::InvalidOperation, HOLDS_NUL)) } else { Ok(text) }
}

pub struct Marked<'a> {
    pub words: Vec<&'a str>,
    pub only_numbers: bool,
}

/// The value that a script starts with, if any, and the rest of the script.
pub fn split_value(script: &str) -> Option<(Marked<'_>, &str)> {
    if !script.starts_with('\0') {
        return None;
    }
    let (marked, rest) = script.split_once(END).expect("only `mark` writes a NUL");
    let words = marked.split('\0').skip(1).map(|word| &word[1..]).collect();
    Some((Marked { words, only_numbers: !marked.contains(TEXT) }, rest))
}
