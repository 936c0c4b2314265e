//! `pipe schema`.

use serde_json::{Map, Value as Json, json};

use crate::pipeline::fields::{self, Field, Takes};

pub fn text() -> String {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A pipeline of pipe",
        "description": "Save this as .pipe.schema.json, and start the pipeline with the line: #:schema ./.pipe.schema.json",
    });
    schema.as_object_mut().expect("an object").append(&mut object(fields::PIPELINE));
    format!("{schema:#}\n")
}

fn object(fields: &[Field]) -> Map<String, Json> {
    let described = fields.iter().map(|field| {
        let mut schema = of(field.takes);
        schema["description"] = field.doc.into();
        (field.name.to_owned(), schema)
    });
    Map::from_iter([
        ("properties".into(), described.collect::<Map<_, _>>().into()),
        ("additionalProperties".into(), false.into()),
    ])
}

/// A string is allowed almost everywhere, since it may be a template.
fn of(takes: Takes) -> Json {
    let keys = |fields, types: Json| {
        let mut schema = object(fields);
        schema.insert("type".into(), types);
        Json::Object(schema)
    };
    match takes {
        Takes::Text => json!({ "type": "string" }),
        Takes::Texts => json!({ "type": ["array", "string"], "items": { "type": "string" } }),
        Takes::Flag => json!({ "type": ["boolean", "string"] }),
        Takes::Count => json!({ "type": ["integer", "string"], "minimum": 0 }),
        Takes::Duration => json!({ "type": ["string", "number"] }),
        Takes::Command => json!({ "type": ["string", "array"] }),
        Takes::Commands => json!({ "type": ["array", "string"], "items": of(Takes::Command) }),
        Takes::OneOf(choices) => json!({ "enum": choices }),
        Takes::Table => json!({ "type": ["object", "string"] }),
        Takes::Tables => json!({ "type": ["object", "array"], "items": { "type": "object" } }),
        Takes::Keys(fields) => keys(fields, json!(["object", "string"])),
        Takes::Named(fields) => json!({ "type": "object", "additionalProperties": keys(fields, json!("object")) }),
    }
}
