//! The template language: minijinja with strict names, bounded work, and this engine's filters and functions.

use std::sync::LazyLock;

use minijinja::value::{ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value};

use super::shell;
use super::value::{Raw, as_text, is_list, items, to_json};

/// Enough to loop over the most instances that a run may have.
const FUEL: u64 = 5_000_000;

pub const NOT_A_VALUE: &str = "a stage, point or function is not a value; write a part of it, such as `.out`";
pub const RAW: &str = "raw";
/// A filter that no template can spell. It passes on a list or table, unless an item is undefined.
pub const CHECK_ITEMS: &str = "<items>";

pub static FOR_TEXT: LazyLock<Environment> = LazyLock::new(|| environment(|value| Ok(as_text(value))));
pub static FOR_SHELL: LazyLock<Environment> = LazyLock::new(|| environment(shell::mark));

fn environment(format: fn(&Value) -> Result<String, Error>) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_debug(true);
    environment.set_formatter(move |out, state, value| {
        check_printable(value)?;
        let text = format(value)?;
        state.consume_fuel(text.len() as u64 / 4)?;
        Ok(out.write_str(&text)?)
    });
    environment.add_filter(RAW, |state: &mut State, value: Value| {
        printable(state, value).map(|value| Value::from_object(Raw(as_text(&value))))
    });
    // The built-in one escapes for HTML.
    environment.add_filter("tojson", |state: &mut State, value: Value| {
        printable(state, value).map(|value| to_json(&value).to_string())
    });
    environment.add_filter(CHECK_ITEMS, check_items);
    environment
        .add_function("fail", |message: String| Err::<Value, _>(Error::new(ErrorKind::InvalidOperation, message)));
    crate::domain::add_template_functions(&mut environment);
    environment
}

/// A missing name is an error, and an `if` without `else` is `none`. Both are undefined, and only formatting tells
/// them apart.
pub fn defined(state: &mut State, value: Value) -> Result<Value, Error> {
    if value.is_undefined() { state.format(value).map(|_| Value::from(())) } else { Ok(value) }
}

fn printable(state: &mut State, value: Value) -> Result<Value, Error> {
    check_printable(&value)?;
    defined(state, value)
}

/// Refuses a stage, a point or a function, also within a list or table.
pub fn check_printable(value: &Value) -> Result<(), Error> {
    match value.kind() {
        ValueKind::Plain if value.downcast_object_ref::<Raw>().is_none() => {
            Err(Error::new(ErrorKind::InvalidOperation, NOT_A_VALUE))
        }
        ValueKind::Map => items(value).try_for_each(|key| check_printable(&value.get_item(&key)?)),
        _ if is_list(value) => items(value).try_for_each(|item| check_printable(&item)),
        _ => Ok(()),
    }
}

fn check_items(state: &mut State, collection: ValueOrKwargs) -> Result<Value, Error> {
    let collection = collection.into_value();
    for item in items(&collection) {
        if collection.kind() == ValueKind::Map {
            defined(state, collection.get_item(&item)?)?;
        }
        defined(state, item)?;
    }
    Ok(collection)
}

pub fn is_global(name: &str) -> bool {
    FOR_TEXT.globals().any(|(global, _)| global == name)
}

// minijinja lists neither, so each is tried without arguments.
pub fn is_filter(name: &str) -> bool {
    !FOR_TEXT.empty_state().apply_filter(name, &[]).is_err_and(|error| error.kind() == ErrorKind::UnknownFilter)
}

pub fn is_test(name: &str) -> bool {
    !FOR_TEXT.empty_state().perform_test(name, &[]).is_err_and(|error| error.kind() == ErrorKind::UnknownTest)
}
