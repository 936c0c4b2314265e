//! Which values must never be written down.

use std::borrow::Cow;
use std::sync::{LazyLock, OnceLock};

use super::environment::{base, passed, secrets};
use crate::render::Spec;

static GENERATED: OnceLock<String> = OnceLock::new();

/// The value of `trial_secret`. All members of a trial are started by one process, and so share it.
pub fn generated() -> &'static str {
    GENERATED.get_or_init(|| {
        let mut bytes = [0; 16];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).expect("Linux has random bytes");
        format!("{:032x}", u128::from_le_bytes(bytes))
    })
}

/// A variable that nobody declared a secret, but that is named like one. Shorter values are switches and counts.
fn looks_secret(name: &str, value: &str) -> bool {
    value.len() >= 8 && ["TOKEN", "_KEY", "PASSWORD", "SECRET"].iter().any(|ending| name.ends_with(ending))
}

/// The values to mask in what a stage with this spec writes.
pub fn values(spec: &Spec) -> impl Iterator<Item = String> {
    static IN_BASE: LazyLock<Vec<String>> = LazyLock::new(|| {
        base()
            .iter()
            .flat_map(|(name, value)| passwords(value).chain(looks_secret(name, value).then_some(&**value)))
            .map(str::to_owned)
            .collect()
    });
    let undeclared = passed(spec).filter(|(name, value)| looks_secret(name, value));
    secrets(spec)
        .chain(undeclared)
        .map(|(_, value)| value)
        .chain(IN_BASE.iter().filter(|value| value.len() >= 6).chain(GENERATED.get()).cloned())
}

/// The credentials in the URLs of a proxy or index setting.
fn passwords(value: &str) -> impl Iterator<Item = &str> {
    let users = value
        .split("://")
        .skip(1)
        .filter_map(|rest| Some(rest.split(['/', ' ', '\n', '"']).next()?.rsplit_once('@')?.0));
    // A short name with no password, such as `git@`, is no token.
    users.filter_map(|user| user.split_once(':').map(|(_, password)| password).or((user.len() >= 16).then_some(user)))
}

/// The value as a receipt may hold it.
pub fn redacted<'a>(name: &str, value: &'a str, secrets: &[String]) -> Cow<'a, str> {
    if looks_secret(name, value) {
        return "***".into();
    }
    let hidden: Vec<_> = passwords(value).map(str::to_owned).chain(secrets.iter().cloned()).collect();
    if hidden.is_empty() { value.into() } else { super::mask::text(value, &hidden).into() }
}
