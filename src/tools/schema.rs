//! A tool's description and arguments. The schemas are flat because many clients break on anything richer.

use rmcp::model::{JsonObject, Tool};
use serde_json::{Value, json};

pub struct Schema {
    description: String,
    properties: JsonObject,
    required: Vec<&'static str>,
}

pub enum Kind {
    Text,
    Integer,
    Number,
    Flag,
    List,
    OneOf(&'static [&'static str]),
}

impl Schema {
    pub fn new(description: impl Into<String>) -> Self {
        Self { description: description.into(), properties: JsonObject::new(), required: Vec::new() }
    }

    pub fn required(mut self, name: &'static str, kind: Kind, description: impl Into<String>) -> Self {
        self.required.push(name);
        self.optional(name, kind, description)
    }

    pub fn optional(mut self, name: &'static str, kind: Kind, description: impl Into<String>) -> Self {
        let mut property = match kind {
            Kind::Text => json!({"type": "string"}),
            Kind::Integer => json!({"type": "integer"}),
            Kind::Number => json!({"type": "number"}),
            Kind::Flag => json!({"type": "boolean"}),
            Kind::List => json!({"type": "array", "items": {"type": "string"}}),
            Kind::OneOf(choices) => json!({"type": "string", "enum": choices}),
        };
        property["description"] = description.into().into();
        self.properties.insert(name.into(), property);
        self
    }

    pub fn argument_names(&self) -> Vec<String> {
        self.properties.keys().cloned().collect()
    }

    pub fn into_tool(self, name: &'static str) -> Tool {
        let mut schema = JsonObject::from_iter([
            ("type".into(), "object".into()),
            ("properties".into(), Value::Object(self.properties)),
        ]);
        if !self.required.is_empty() {
            schema.insert("required".into(), self.required.into());
        }
        Tool::new(name, self.description, schema)
    }
}
