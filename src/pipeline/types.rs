//! The types of params and inputs.

use std::fmt;

use serde_json::Value as Json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    String,
    Integer,
    Number,
    Boolean,
    List,
    Table,
    Any,
}

impl Type {
    pub const NAMED: [(&str, Type); 7] = [
        ("string", Type::String),
        ("integer", Type::Integer),
        ("number", Type::Number),
        ("boolean", Type::Boolean),
        ("list", Type::List),
        ("table", Type::Table),
        ("any", Type::Any),
    ];

    pub fn of(value: &Json) -> Type {
        match value {
            Json::String(_) => Type::String,
            Json::Number(number) if number.is_f64() => Type::Number,
            Json::Number(_) => Type::Integer,
            Json::Bool(_) => Type::Boolean,
            Json::Array(_) => Type::List,
            Json::Object(_) => Type::Table,
            Json::Null => Type::Any,
        }
    }

    pub fn accepts(self, found: Type) -> bool {
        self == found || self == Type::Any || (self == Type::Number && found == Type::Integer)
    }

    pub fn example(self) -> &'static str {
        match self {
            Type::String | Type::Any => "\"text\"",
            Type::Integer => "8",
            Type::Number => "0.5",
            Type::Boolean => "true or false",
            Type::List => "[\"a\", \"b\"]",
            Type::Table => "{ name = 1 }",
        }
    }

    /// Reads a value from the command line, where a string needs no quotes.
    pub fn parse(self, text: &str) -> Json {
        let parsed =
            text.trim().parse::<toml::Value>().ok().filter(|value| self != Type::String && !value.is_datetime());
        parsed
            .and_then(|value| serde_json::to_value(value).ok())
            .filter(|value| !value.is_null())
            .unwrap_or_else(|| text.into())
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Type::String => "a string",
            Type::Integer => "an integer",
            Type::Number => "a number",
            Type::Boolean => "a boolean",
            Type::List => "a list",
            Type::Table => "a table",
            Type::Any => "none",
        })
    }
}
