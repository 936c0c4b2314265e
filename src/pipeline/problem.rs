//! A user's mistakes, each tied to its place in a file.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::source::At;

#[derive(Clone)]
pub struct Problem {
    pub at: Option<At>,
    pub message: String,
    pub help: Option<String>,
}

impl Problem {
    pub fn at(at: At, message: impl Into<String>) -> Self {
        Self::new(Some(at), message)
    }

    /// Without a place, it is about the command line.
    pub fn new(at: Option<At>, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn unknown<'a>(at: Option<At>, what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(at, format!("unknown {what} `{name}`")).help(suggest(name, known))
    }

    fn place(&self) -> Option<(&str, usize)> {
        self.at.map(|at| (at.source.name.as_str(), at.start))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let snippet = self.at.map(|at| {
            let first_line = at.start + at.text().find('\n').unwrap_or(at.text().len());
            Snippet::source(&at.source.text)
                .path(&at.source.name)
                .annotation(AnnotationKind::Primary.span(at.start..first_line))
        });
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let group = Level::ERROR.primary_title(&self.message).elements(snippet).elements(help);
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

/// More than this many are one mistake repeated, and cost time to find.
const MOST_PROBLEMS: usize = 100;

#[derive(Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// The same mistake at every point of a sweep is kept once.
    pub fn push(&mut self, problem: Problem) {
        let known = |other: &Problem| other.place() == problem.place() && other.message == problem.message;
        if self.0.len() < MOST_PROBLEMS && !self.0.iter().any(known) {
            self.0.push(problem);
        }
    }

    pub fn take<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.push(problem)).ok()
    }

    pub fn extend(&mut self, other: Problems) {
        other.0.into_iter().for_each(|problem| self.push(problem));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a mistake that shows only once a run is under way, where it follows a stage's name.
    pub fn cause(&self) -> String {
        self.to_string().trim_start_matches("error: ").to_owned()
    }

    pub fn or<T>(self, value: T) -> Result<T, Problems> {
        if self.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl FromIterator<Problem> for Problems {
    fn from_iter<I: IntoIterator<Item = Problem>>(found: I) -> Self {
        Self(found.into_iter().take(MOST_PROBLEMS).collect())
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut sorted: Vec<_> = self.0.iter().collect();
        sorted.sort_by_key(|problem| problem.place());
        f.write_str(&sorted.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

impl fmt::Debug for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Problems {}

/// The known name that `name` is probably a slip for.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored =
        known.into_iter().map(|candidate| (strsim::damerau_levenshtein(&name, &candidate.to_lowercase()), candidate));
    scored.min().filter(|(distance, _)| *distance <= name.len().div_ceil(4).min(3)).map(|(_, candidate)| candidate)
}

pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 30;
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable();
    known.dedup();
    match nearest(name, known.iter().copied()) {
        Some(candidate) => format!("did you mean `{candidate}`?"),
        None if known.is_empty() => "none is declared".into(),
        None if known.len() > LISTED => format!("the choices are {}, ...", known[..LISTED].join(", ")),
        None => format!("the choices are {}", known.join(", ")),
    }
}
