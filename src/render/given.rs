//! A rendered field, read as the type that the field takes.

use serde_json::{Map, Value as Json};

use super::{Command, Container, Ready};
use crate::domain::plain;
use crate::pipeline::settings::duration;
use crate::pipeline::source::At;
use crate::pipeline::types::Type;
use crate::pipeline::{Problem, fields};

pub struct Given<'a> {
    pub name: &'a str,
    pub value: Json,
    pub at: At,
}

impl<'a> Given<'a> {
    fn wrong(&self, wanted: Type) -> Problem {
        let message = format!("`{}` takes {wanted}, but this is {}", self.name, Type::of(&self.value));
        Problem::at(self.at, message).help(format!("write it like {}", wanted.example()))
    }

    pub fn flag(&self) -> Result<bool, Problem> {
        self.value.as_bool().ok_or_else(|| self.wrong(Type::Boolean))
    }

    pub fn text(&self) -> Result<String, Problem> {
        self.value.as_str().map(str::to_owned).ok_or_else(|| self.wrong(Type::String))
    }

    pub fn choice(&self, choices: [&'static str; 2]) -> Result<&'static str, Problem> {
        let text = self.text()?;
        let chosen = choices.into_iter().find(|choice| *choice == text);
        chosen.ok_or_else(|| Problem::unknown(Some(self.at), self.name, &text, choices))
    }

    pub fn count(&self, most: u32) -> Result<u32, Problem> {
        let count = self.value.as_i64().ok_or_else(|| self.wrong(Type::Integer))?;
        let problem =
            || Problem::at(self.at, format!("`{}` cannot be {count}", self.name)).help(format!("use 0 to {most}"));
        u32::try_from(count).ok().filter(|count| *count <= most).ok_or_else(problem)
    }

    /// A value that is no list is a list of one.
    pub fn items(self) -> impl Iterator<Item = Given<'a>> {
        let Given { name, value, at } = self;
        let values = if let Json::Array(values) = value { values } else { vec![value] };
        values.into_iter().map(move |value| Given { name, value, at })
    }

    fn set_items(self) -> impl Iterator<Item = Given<'a>> {
        self.items().filter(|item| !item.value.is_null())
    }

    /// Names, or `PREFIX_*`.
    pub fn variable_names(self) -> Result<Vec<String>, Problem> {
        let (at, names) = (self.at, self.texts()?);
        let is_foreign = |c: char| c.is_whitespace() || "$=,*".contains(c);
        match names.iter().find(|name| name.strip_suffix('*').unwrap_or(name).contains(is_foreign)) {
            Some(bad) => Err(Problem::at(at.narrow(bad), format!("{bad:?} cannot name a variable"))
                .help("write a list of bare names, like [\"HF_TOKEN\", \"NCCL_*\"]; `env` sets a value")),
            None => Ok(names),
        }
    }

    fn texts(self) -> Result<Vec<String>, Problem> {
        self.set_items().map(|item| item.text()).collect()
    }

    pub fn table(self) -> Result<Map<String, Json>, Problem> {
        if let Json::Object(table) = self.value { Ok(table) } else { Err(self.wrong(Type::Table)) }
    }

    /// The keys of a table that are set, each of which must be one of `known`.
    fn keys(self, known: &'static [fields::Field]) -> Result<Vec<Given<'static>>, Problem> {
        let at = self.at;
        let names = || known.iter().map(|field| field.name);
        let set = self.table()?.into_iter().filter(|(_, value)| !value.is_null());
        set.map(|(key, value)| match names().find(|name| *name == key) {
            Some(name) => Ok(Given { name, value, at: at.narrow(name) }),
            None => Err(Problem::unknown(Some(at), "field", &key, names())),
        })
        .collect()
    }

    pub fn command(self) -> Result<Option<Command>, Problem> {
        match self.value {
            Json::Null => Ok(None),
            Json::String(script) => Ok(Some(Command::Script(script))),
            Json::Array(words) => {
                let flat =
                    words.into_iter().flat_map(|word| if let Json::Array(words) = word { words } else { vec![word] });
                let argv: Vec<_> = flat.filter(|word| !word.is_null()).map(|word| plain(&word)).collect();
                Ok((!argv.is_empty()).then_some(Command::Argv(argv)))
            }
            _ => Err(self.wrong(Type::String)),
        }
    }

    pub fn url(self) -> Result<Option<String>, Problem> {
        let url = self.text()?;
        if !url.is_empty() && !url.contains("://") {
            return Err(Problem::at(self.at, format!("{url:?} is not a URL")).help(format!("write http://{url}")));
        }
        Ok(Some(url.trim_end_matches('/').to_owned()).filter(|url| !url.is_empty()))
    }

    pub fn container(self) -> Result<Option<Container>, Problem> {
        let mut container = Container::default();
        for key in self.keys(fields::CONTAINER)? {
            match key.name {
                "image" => container.image = key.text()?,
                "mounts" => container.mounts = key.texts()?,
                "user" => container.as_root = key.choice(["caller", "root"])? == "root",
                _ => container.args = key.set_items().map(|item| plain(&item.value)).collect(),
            }
        }
        Ok(Some(container).filter(|container| !container.image.is_empty()))
    }

    pub fn ready(self) -> Result<Ready, Problem> {
        let (mut ready, at) = (Ready::default(), self.at);
        for key in self.keys(fields::READY)? {
            match key.name {
                "http" => ready.http = Some(key.text()?),
                "tcp" => ready.tcp = key.flag()?,
                "log" => ready.log = Some(key.text()?),
                "timeout" => ready.timeout = duration(&key.value, key.at)?,
                _ => ready.run = key.command()?,
            }
        }
        if let Some(Err(error)) = ready.log.as_deref().map(regex::bytes::Regex::new) {
            let cause = error.to_string();
            return Err(Problem::at(at, "`ready.log` is not a regular expression")
                .help(cause.lines().last().unwrap_or_default()));
        }
        Ok(ready)
    }
}
