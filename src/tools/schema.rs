//! Builds a tool's description and the JSON Schema of its arguments, for `tools/list`. The schemas are flat because
//! many clients break on anything richer.

use rmcp::model::{JsonObject, Tool};
use serde_json::{Value, json};

pub struct Schema {
    description: String,
    properties: JsonObject,
    required: Vec<&'static str>,
}

pub enum ArgumentType {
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

    pub fn required(mut self, name: &'static str, kind: ArgumentType, description: impl Into<String>) -> Self {
        self.required.push(name);
        self.optional(name, kind, description)
    }

    pub fn optional(mut self, name: &'static str, kind: ArgumentType, description: impl Into<String>) -> Self {
        let mut property = match kind {
            ArgumentType::Text => json!({"type": "string"}),
            ArgumentType::Integer => json!({"type": "integer"}),
            ArgumentType::Number => json!({"type": "number"}),
            ArgumentType::Flag => json!({"type": "boolean"}),
            ArgumentType::List => json!({"type": "array", "items": {"type": "string"}}),
            ArgumentType::OneOf(choices) => json!({"type": "string", "enum": choices}),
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
