//! The pipeline that an import prints, with a comment for each key that it left out.

use std::collections::BTreeSet;
use std::fmt;

use toml::{Table, Value};

#[derive(Default)]
pub struct Section {
    values: Table,
    left_out: Vec<String>,
}

pub struct Draft {
    pub description: String,
    pub params: Section,
    pub sweeps: Vec<Section>,
}

impl Section {
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.values.insert(name.to_owned(), value.into());
    }

    pub fn set_given(&mut self, name: &str, value: Option<impl Into<Value>>) {
        self.values.extend(value.map(|value| (name.to_owned(), value.into())));
    }

    /// An empty table is the default, so it is not written.
    pub fn set_table(&mut self, name: &str, table: Table) {
        self.set_given(name, (!table.is_empty()).then_some(table));
    }

    /// `what` names the key, and may say why or what to do instead.
    pub fn leave_out(&mut self, what: impl AsRef<str>) {
        // A line break in someone's key must not end the comment.
        self.left_out.push(what.as_ref().replace(char::is_control, " "));
    }
}

impl Draft {
    pub fn all_left_out(&self) -> BTreeSet<&String> {
        self.sweeps.iter().chain([&self.params]).flat_map(|section| &section.left_out).collect()
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.values.iter().try_for_each(|(name, value)| writeln!(f, "{name} = {value}"))?;
        self.left_out.iter().try_for_each(|what| writeln!(f, "# Not carried over: {what}"))
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "extends = \"builtin:agentx\"\ndescription = {}", Value::from(&*self.description))?;
        write!(f, "\n[params]\n{}", self.params)?;
        self.sweeps.iter().try_for_each(|sweep| write!(f, "\n[[sweep]]\n{sweep}"))
    }
}
