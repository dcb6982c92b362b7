//! Reads a tool call's arguments as clients really send them: numbers and booleans as strings, and an absent value as
//! `null`, `""` or `"null"`. Every tool reads its arguments through [`Arguments`].

use std::time::Duration;

use anyhow::{Result, anyhow};
use rmcp::model::JsonObject;
use serde_json::Value;

use crate::session::Address;

/// Arguments that clients add to every call for their own records, and that say nothing of what the tool should do.
const ANNOTATIONS: &[&str] = &[
    "chatInput",
    "comment",
    "description",
    "explanation",
    "intent",
    "purpose",
    "rationale",
    "reason",
    "reasoning",
    "thought",
    "toolCallId",
    "tool_call_id",
];

/// The arguments that have not been read yet. Reading an argument removes it.
pub struct Arguments(JsonObject);

fn is_present(value: &Value) -> bool {
    !value.is_null() && !matches!(value.as_str(), Some("" | "null"))
}

fn wrong_type_error(name: &str, wanted: &str, got: &Value) -> anyhow::Error {
    anyhow!("`{name}` must be {wanted}, not {:.60}", got.to_string())
}

/// Splits "a, b >= 1,<2 c[x,y]" into its three requirements.
pub fn split_requirements(text: &str) -> Vec<String> {
    let mut items: Vec<String> = Vec::new();
    for piece in text.split_inclusive([' ', ',', '\n']) {
        let is_incomplete = |last: &str| {
            last.trim_end().ends_with(['<', '>', '=', '@'])
                || last.contains(';')
                || last.matches('[').count() > last.matches(']').count()
        };
        match items.last_mut() {
            Some(last)
                if is_incomplete(last) || !piece.starts_with(|c: char| c.is_alphanumeric() || "/.".contains(c)) =>
            {
                last.push_str(piece)
            }
            _ => items.push(piece.into()),
        }
    }
    items.iter().map(|item| item.trim_matches([' ', ',', '\n']).to_owned()).filter(|item| !item.is_empty()).collect()
}

impl Arguments {
    pub fn new(arguments: JsonObject) -> Self {
        Self(arguments)
    }

    fn optional(&mut self, name: &str) -> Option<Value> {
        self.0.shift_remove(name).filter(is_present)
    }

    pub fn required_text(&mut self, name: &str) -> Result<String> {
        match self.0.shift_remove(name) {
            Some(Value::String(text)) => Ok(text),
            None | Some(Value::Null) => Err(anyhow!("`{name}` is required")),
            Some(other) => Err(wrong_type_error(name, "a string", &other)),
        }
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        match self.optional(name) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(other) => Err(wrong_type_error(name, "a string", &other)),
        }
    }

    pub fn choice(&mut self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(value) = self.optional(name) else { return Ok(None) };
        let chosen =
            choices.iter().find(|choice| value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(choice)));
        chosen
            .map(|choice| Some(*choice))
            .ok_or_else(|| wrong_type_error(name, &format!("one of {}", choices.join(", ")), &value))
    }

    pub fn address(&mut self, name: &str) -> Result<Address> {
        Address::parse(match self.optional(name) {
            None => None,
            Some(Value::String(text)) => Some(text),
            // Some clients turn 1 into 1.0.
            Some(Value::Number(number)) => Some(number.to_string().trim_end_matches(".0").into()),
            Some(other) => return Err(wrong_type_error(name, "a name, a number or a handle", &other)),
        })
    }

    pub fn number(&mut self, name: &str) -> Result<Option<u64>> {
        let Some(value) = self.optional(name) else { return Ok(None) };
        match value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()) {
            Some(number) if number.is_finite() && number >= 0.0 => Ok(Some(number.ceil() as u64)),
            _ => Err(wrong_type_error(name, "a number that is not negative", &value)),
        }
    }

    pub fn millis(&mut self, name: &str) -> Result<Option<Duration>> {
        Ok(self.number(name)?.map(Duration::from_millis))
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        let Some(value) = self.optional(name) else { return Ok(false) };
        match value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase).trim() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(wrong_type_error(name, "true or false", &value)),
        }
    }

    /// Reads a list, given as an array of strings, as the JSON text of one, or as items separated by spaces or commas.
    pub fn list(&mut self, name: &str) -> Result<Vec<String>> {
        let Some(value) = self.optional(name) else { return Ok(Vec::new()) };
        let items = match value.as_str().map(str::trim) {
            Some(text) if text.starts_with('[') => serde_json::from_str(text).ok(),
            Some(text) => Some(split_requirements(text)),
            None => serde_json::from_value(value.clone()).ok(),
        };
        let items: Vec<String> = items.ok_or_else(|| wrong_type_error(name, "an array of strings", &value))?;
        Ok(items.into_iter().filter(|item| !item.trim().is_empty()).collect())
    }

    /// The names of arguments that were given and never read.
    pub fn unread(&self) -> Vec<String> {
        self.unread_if(|_| true)
    }

    /// The unread arguments that may have been meant to change what the tool does.
    pub fn unread_except_annotations(&self) -> Vec<String> {
        self.unread_if(|name| !name.starts_with('_') && !ANNOTATIONS.contains(&name))
    }

    fn unread_if(&self, is_included: impl Fn(&str) -> bool) -> Vec<String> {
        let given = self.0.iter().filter(|(name, value)| is_present(value) && is_included(name));
        given.take(10).map(|(name, _)| format!("{name:.40}")).collect()
    }
}
