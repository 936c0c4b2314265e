//! Characters that come with text pasted from a web page or a word processor, and pass for TOML's or a template's own.

use std::ops::Range;

use super::Problem;
use super::source::At;

#[derive(Clone, Copy)]
pub struct Lookalike<'a> {
    pub text: &'a str,
    pub offset: usize,
    character: char,
    name: &'static str,
    fix: &'static str,
}

impl Lookalike<'_> {
    pub fn problem(&self, at: At) -> Problem {
        Problem::at(at, format!("this is {} (U+{:04X})", self.name, u32::from(self.character))).help(self.fix)
    }
}

/// The first one that is in the span of a syntax error, or touches it.
pub fn near(text: &str, error: Range<usize>) -> Option<Lookalike<'_>> {
    let start = text.floor_char_boundary(error.start.saturating_sub(1));
    let end = text.ceil_char_boundary(error.end + 1);
    text.get(start..end)?.char_indices().find_map(|(index, character)| {
        let ((name, fix), offset) = (describe(character)?, start + index);
        Some(Lookalike { text: &text[offset..offset + character.len_utf8()], offset, character, name, fix })
    })
}

fn describe(character: char) -> Option<(&'static str, &'static str)> {
    Some(match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "type a plain space"),
        _ if character.is_whitespace() && !character.is_ascii() => ("a special space", "type a plain space"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => ("an invisible character", "delete it"),
        '\u{2018}'..='\u{201b}' => ("a curly quote", "type a straight one: '"),
        '\u{201c}'..='\u{201f}' => ("a curly quote", "type a straight one: \""),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => ("a typographic dash", "type a plain one: -"),
        '\u{ff01}'..='\u{ff5e}' => ("a full-width character", "type the ASCII one"),
        _ => return None,
    })
}
