//! Recognising credentials by their look, in text that gets passed around: a report, or an imported pipeline.
//!
//! A stage's declared `secrets` never get this far. These are the ones given as an argument, a param or a variable.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::values::plain;

const WORDS: &str = r"api[-_]?keys?|access[-_]key|secret(?:[-_]key)?|password";

/// Whether an option, a variable or a param of this name holds one.
pub fn is_named(name: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("(?i){WORDS}|token$")).unwrap());
    NAME.is_match(name)
}

/// The value of an option, a variable or a param, as it may be shown.
pub fn shown(name: &str, value: &Value) -> String {
    if is_named(name) { "***".into() } else { masked(&plain(value)) }
}

/// [`shown`] for a value that names a point. A swept number or flag is a setting, whatever its name.
pub fn shown_swept(name: &str, value: &Value) -> String {
    if value.is_number() || value.is_boolean() { plain(value) } else { shown(name, value) }
}

/// Hides what follows such a name in a command line, a header or JSON, and the user and password of a URL.
pub fn masked(text: &str) -> String {
    static AFTER_NAME: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!("(?:{WORDS}|[-_]token|authorization: *(?:bearer|basic))");
        let separator = r#"(?:["']?[=: ]|["'],)\s*["']?"#;
        // A word that starts with two dashes is the next option.
        let value = r#"-?[^\s"',-][^\s"',]*"#;
        Regex::new(&format!("(?i)({name}{separator}){value}")).unwrap()
    });
    static IN_URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(https?://)[^\s/@"']+@"#).unwrap());
    IN_URL.replace_all(&AFTER_NAME.replace_all(text, "$1***"), "$1***@").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_hidden_in_each_spelling_and_nothing_else_is() {
        for text in [
            "--api-key s3 --x",
            "'--api-key' 's3'",
            r#"["--hf-token","s3"]"#,
            r#"{"api_key": "s3"}"#,
            "HUB_TOKEN=s3",
            "Authorization: Bearer s3",
            "https://s3@example.com/a.git",
        ] {
            assert_eq!(masked(text), text.replace("s3", "***"));
        }
        let harmless = "--tokenizer a --max-tokens 9 --per-token --url http://host/a@b ssh://git@host";
        assert_eq!(masked(harmless), harmless);
    }
}
