//! Parses one server's entry in an MCP client's config: how to start or reach the server, and which of its tools the
//! user allows. discovery.rs finds the entries, and server.rs uses the result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde_json::Value;

use super::expansion::Variables;
use super::text_file::read_text;

/// The keys that list the tools to include and to exclude, as Gemini CLI, Codex and Windsurf spell them.
const INCLUDE_KEYS: &[&str] = &["includeTools", "enabled_tools"];
const EXCLUDE_KEYS: &[&str] = &["excludeTools", "disabled_tools", "disabledTools"];

type StringMap = BTreeMap<String, String>;

/// How to start or reach a server.
#[derive(Clone)]
pub enum Launch {
    Program {
        command: String,
        args: Vec<String>,
        env: StringMap,
        cwd: Option<String>,
    },
    Remote {
        url: String,
        headers: StringMap,
    },
    /// The entry cannot be used. Whoever tries is told this reason.
    Unusable(String),
}

/// Which of a server's tools may be listed and called.
#[derive(Default)]
pub struct ToolFilter {
    /// `None` includes every tool.
    included: Option<Vec<String>>,
    excluded: Vec<String>,
}

pub struct ServerEntry {
    pub launch: Launch,
    pub filter: ToolFilter,
}

impl ToolFilter {
    fn read(entry: &Value) -> anyhow::Result<Self> {
        let names = |keys: &[&str]| {
            let lists = keys.iter().filter(|key| !entry[key].is_null()).map(|key| {
                let names: Option<Vec<String>> = serde_json::from_value(entry[key].clone()).ok();
                names.with_context(|| format!("{key} in its config must be a list of names"))
            });
            lists.collect::<anyhow::Result<Vec<_>>>().map(|lists| (!lists.is_empty()).then(|| lists.concat()))
        };
        Ok(Self { included: names(INCLUDE_KEYS)?, excluded: names(EXCLUDE_KEYS)?.unwrap_or_default() })
    }

    pub fn allows(&self, tool: &str) -> bool {
        // Gemini CLI also takes `name(arguments)`.
        let has = |names: &Vec<String>| names.iter().any(|name| name.split('(').next() == Some(tool));
        self.included.as_ref().is_none_or(has) && !has(&self.excluded)
    }
}

impl ServerEntry {
    /// Parses `entry`. A faulty one yields [`Launch::Unusable`]. A relative `envFile` is resolved against `folder`.
    pub fn read(entry: &Value, variables: &Variables, folder: &Path) -> Self {
        match ToolFilter::read(entry).and_then(|filter| Ok((launch(entry, variables, folder)?, filter))) {
            Ok((launch, filter)) => Self { launch, filter },
            Err(error) => Self { launch: Launch::Unusable(error.to_string()), filter: ToolFilter::default() },
        }
    }
}

/// Returns the object that holds the program's settings. Zed nests them under `command`.
fn program(entry: &Value) -> &Value {
    if entry["command"].is_object() { &entry["command"] } else { entry }
}

/// Whether `entry` gives its server variables or headers, which may be keys.
pub fn holds_secrets(entry: &Value) -> bool {
    let tables = [&entry["env"], &program(entry)["env"], &entry["headers"], &entry["http_headers"]];
    tables.iter().any(|table| table.as_object().is_some_and(|table| !table.is_empty()))
        || entry["oauth"]["clientSecret"].is_string()
}

/// Returns the path of the entry's `envFile`, if it has one.
pub fn env_file(entry: &Value, variables: &Variables, folder: &Path) -> anyhow::Result<Option<PathBuf>> {
    Ok(scalar_text(&entry["envFile"], |text| variables.expand(text))?.map(|path| folder.join(path)))
}

/// Returns the variables in an `envFile`. Errors quote none of the file, which holds secrets.
fn read_env_file(path: &Path) -> anyhow::Result<StringMap> {
    let text = read_text(path).map_err(|error| anyhow!("its envFile cannot be read: {error}"))?;
    let string_map: Result<_, _> = dotenvy::from_read_iter(text.as_bytes()).collect();
    string_map.ok().context("its envFile has a line that is not NAME=VALUE; put a value with spaces in quotes")
}

fn launch(entry: &Value, variables: &Variables, folder: &Path) -> anyhow::Result<Launch> {
    let mut env = env_file(entry, variables, folder)?.as_deref().map(read_env_file).transpose()?.unwrap_or_default();
    let variables = variables.with(env.clone());
    let text = |value: &Value| scalar_text(value, |text| variables.expand(text));
    let program = program(entry);
    if let Some(command) = text(&program["command"])?.or(text(&program["path"])?) {
        let args = program["args"].as_array().into_iter().flatten().filter_map(|arg| text(arg).transpose());
        env.extend(string_map(&program["env"], |text| variables.expand_env_value(text))?);
        return Ok(Launch::Program { command, args: args.collect::<Result<_, _>>()?, env, cwd: text(&entry["cwd"])? });
    }
    let url = ["httpUrl", "url", "serverUrl"].iter().find_map(|key| text(&entry[key]).transpose());
    let url = url.context("its config has neither a command nor a url")??;
    if entry["type"] == "sse" {
        bail!("it uses the old SSE transport; give its streamable HTTP url");
    }
    let mut headers = string_map(&entry["headers"], |text| variables.expand(text))?;
    headers.extend(string_map(&entry["http_headers"], |text| variables.expand(text))?);
    // Each value here is the name of a variable. Codex leaves a header out if its variable is unset.
    for (header, name) in string_map(&entry["env_http_headers"], |name| Ok(name.into()))? {
        headers.extend(variables.get(&name).map(|value| (header, value.into())));
    }
    let token = entry["bearer_token_env_var"].as_str().and_then(|name| variables.get(name));
    headers.extend(token.map(|token| ("Authorization".into(), format!("Bearer {token}"))));
    Ok(Launch::Remote { url, headers })
}

/// Returns a string with its variables expanded, a number or boolean as text, and `None` for any other value.
fn scalar_text(value: &Value, expand: impl Fn(&str) -> anyhow::Result<String>) -> anyhow::Result<Option<String>> {
    match value {
        Value::String(text) => expand(text).map(Some),
        Value::Number(_) | Value::Bool(_) => Ok(Some(value.to_string())),
        _ => Ok(None),
    }
}

/// Converts each value of a JSON object with [`scalar_text`].
fn string_map(table: &Value, expand: impl Fn(&str) -> anyhow::Result<String>) -> anyhow::Result<StringMap> {
    let mut string_map = StringMap::new();
    for (name, value) in table.as_object().into_iter().flatten() {
        string_map.extend(scalar_text(value, &expand)?.map(|text| (name.clone(), text)));
    }
    Ok(string_map)
}

/// Whether `entry` starts this program. Words whose variables cannot be expanded are taken as they stand.
pub fn is_this_program(entry: &Value, variables: &Variables) -> bool {
    let program = program(entry);
    let word = |value: &Value| value.as_str().map(|text| variables.expand(text).unwrap_or(text.into()));
    let Some(command) = word(&program["command"]).or(word(&program["path"])) else { return false };
    let args: Vec<_> = program["args"].as_array().into_iter().flatten().filter_map(word).collect();
    let own = std::env::current_exe().ok();
    // A launcher such as uvx has the name as a bare argument. A path that ends in the name may be just a folder.
    Path::new(&command).file_name().is_some_and(|name| name == env!("CARGO_PKG_NAME"))
        || args.iter().any(|arg| arg.split(['@', '=']).next() == Some(env!("CARGO_PKG_NAME")))
        || std::iter::once(&command)
            .chain(&args)
            .any(|word| own.is_some() && Path::new(word).canonicalize().ok() == own)
}
