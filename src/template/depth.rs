//! The limit on how deep a template's syntax goes.
//!
//! minijinja recurses once for each link of a chain, such as `a + b + c`, a run of `elif`s, or the brackets around the
//! target of a `set`, and sets no limit there.

use minijinja::machinery::{self, Token};

use super::code::syntax_for;
use crate::pipeline::Problem;
use crate::pipeline::source::At;

const MAX_TOKENS: usize = 1000;
const MAX_BRACKETS: usize = 100;
const MAX_ELIFS: usize = 500;

/// An open tag or bracket. Its items are siblings, so only the deepest counts.
struct Group {
    start: usize,
    deepest: usize,
}

pub fn check(source: &str, at: At) -> Result<(), Problem> {
    // Most templates are too short to reach any limit.
    if source.len() <= 2 * MAX_BRACKETS {
        return Ok(());
    }
    let over = |limit, help| Err(Problem::at(at, format!("this template is over the limit of {limit}")).help(help));
    let (mut groups, mut depth, mut elifs) = (Vec::new(), 0, 0);
    // A mistake in the syntax is the parser's to report.
    for (token, _) in machinery::tokenize(source, false, syntax_for(source)).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => (groups, depth) = (vec![Group { start: 0, deepest: 0 }], 0),
            Token::VariableEnd | Token::BlockEnd | Token::TemplateData(_) => {}
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                depth += 1;
                groups.push(Group { start: depth, deepest: depth });
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                depth = groups.pop().map_or(depth, |group| depth.max(group.deepest));
            }
            Token::Comma => {
                if let Some(group) = groups.last_mut() {
                    group.deepest = group.deepest.max(depth);
                    depth = group.start;
                }
            }
            Token::Ident("elif") => elifs += 1,
            _ => depth += 1,
        }
        if depth > MAX_TOKENS {
            return over(
                "1,000 terms and operators in one expression",
                "put the terms in a list, and use `sum`, `join` or `in`",
            );
        }
        if groups.len() > MAX_BRACKETS {
            return over("100 nested brackets", "name the inner parts with `set`");
        }
        if elifs > MAX_ELIFS {
            return over("500 `elif`s", "look the value up in a table");
        }
    }
    Ok(())
}
