//! One server in another client's config: how to start it, and which of its tools the user allows.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde_json::Value;

use super::discovery::read_text;
use super::expansion::Variables;

/// Gemini CLI's names, Codex's, and that of Windsurf.
const INCLUDING: &[&str] = &["includeTools", "enabled_tools"];
const EXCLUDING: &[&str] = &["excludeTools", "disabled_tools", "disabledTools"];

type Pairs = BTreeMap<String, String>;

#[derive(Clone)]
pub enum Launch {
    Program {
        command: String,
        args: Vec<String>,
        env: Pairs,
        cwd: Option<String>,
    },
    Remote {
        url: String,
        headers: Pairs,
    },
    /// Why it cannot be used, to be told to whoever tries.
    Unusable(String),
}

#[derive(Default)]
pub struct ToolFilter {
    /// None for all.
    included: Option<Vec<String>>,
    excluded: Vec<String>,
}

pub struct Entry {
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
        Ok(Self { included: names(INCLUDING)?, excluded: names(EXCLUDING)?.unwrap_or_default() })
    }

    pub fn allows(&self, tool: &str) -> bool {
        // Gemini CLI also takes `name(arguments)`.
        let has = |names: &Vec<String>| names.iter().any(|name| name.split('(').next() == Some(tool));
        self.included.as_ref().is_none_or(has) && !has(&self.excluded)
    }
}

impl Entry {
    /// `folder` is what a relative `envFile` is in.
    pub fn read(entry: &Value, variables: &Variables, folder: &Path) -> Self {
        match ToolFilter::read(entry).and_then(|filter| Ok((launch(entry, variables, folder)?, filter))) {
            Ok((launch, filter)) => Self { launch, filter },
            Err(error) => Self { launch: Launch::Unusable(error.to_string()), filter: ToolFilter::default() },
        }
    }
}

/// Zed nests the program's settings.
fn program(entry: &Value) -> &Value {
    if entry["command"].is_object() { &entry["command"] } else { entry }
}

/// Whether it gives a server variables or headers, which may be keys.
pub fn holds_secrets(entry: &Value) -> bool {
    let tables = [&entry["env"], &program(entry)["env"], &entry["headers"], &entry["http_headers"]];
    tables.iter().any(|table| table.as_object().is_some_and(|table| !table.is_empty()))
        || entry["oauth"]["clientSecret"].is_string()
}

pub fn env_file(entry: &Value, variables: &Variables, folder: &Path) -> anyhow::Result<Option<PathBuf>> {
    Ok(text(&entry["envFile"], |text| variables.expand(text))?.map(|path| folder.join(path)))
}

/// Errors quote none of the file, which holds secrets.
fn read_env_file(path: &Path) -> anyhow::Result<Pairs> {
    let text = read_text(path).map_err(|error| anyhow!("its envFile cannot be read: {error}"))?;
    let pairs: Result<_, _> = dotenvy::from_read_iter(text.as_bytes()).collect();
    pairs.ok().context("its envFile has a line that is not NAME=VALUE; put a value with spaces in quotes")
}

fn launch(entry: &Value, variables: &Variables, folder: &Path) -> anyhow::Result<Launch> {
    let mut env = env_file(entry, variables, folder)?.as_deref().map(read_env_file).transpose()?.unwrap_or_default();
    let variables = variables.with(env.clone());
    let text = |value: &Value| text(value, |text| variables.expand(text));
    let program = program(entry);
    if let Some(command) = text(&program["command"])?.or(text(&program["path"])?) {
        let args = program["args"].as_array().into_iter().flatten().filter_map(|arg| text(arg).transpose());
        env.extend(pairs(&program["env"], |text| variables.expand_setting(text))?);
        return Ok(Launch::Program { command, args: args.collect::<Result<_, _>>()?, env, cwd: text(&entry["cwd"])? });
    }
    let url = ["httpUrl", "url", "serverUrl"].iter().find_map(|key| text(&entry[key]).transpose());
    let url = url.context("its config has neither a command nor a url")??;
    if entry["type"] == "sse" {
        bail!("it uses the old SSE transport; give its streamable HTTP url");
    }
    let mut headers = pairs(&entry["headers"], |text| variables.expand(text))?;
    headers.extend(pairs(&entry["http_headers"], |text| variables.expand(text))?);
    // Each value here is the name of a variable. Codex leaves a header out if that is unset.
    for (header, name) in pairs(&entry["env_http_headers"], |name| Ok(name.into()))? {
        headers.extend(variables.get(&name).map(|value| (header, value.into())));
    }
    let token = entry["bearer_token_env_var"].as_str().and_then(|name| variables.get(name));
    headers.extend(token.map(|token| ("Authorization".into(), format!("Bearer {token}"))));
    Ok(Launch::Remote { url, headers })
}

fn text(value: &Value, expand: impl Fn(&str) -> anyhow::Result<String>) -> anyhow::Result<Option<String>> {
    match value {
        Value::String(text) => expand(text).map(Some),
        Value::Number(_) | Value::Bool(_) => Ok(Some(value.to_string())),
        _ => Ok(None),
    }
}

fn pairs(table: &Value, expand: impl Fn(&str) -> anyhow::Result<String>) -> anyhow::Result<Pairs> {
    let mut pairs = Pairs::new();
    for (name, value) in table.as_object().into_iter().flatten() {
        pairs.extend(text(value, &expand)?.map(|text| (name.clone(), text)));
    }
    Ok(pairs)
}

/// Whether `entry` starts this program. Parts of it that cannot be expanded are taken as they stand.
pub fn is_this_program(entry: &Value, variables: &Variables) -> bool {
    let program = program(entry);
    let word = |value: &Value| value.as_str().map(|text| variables.expand(text).unwrap_or(text.into()));
    let Some(command) = word(&program["command"]).or(word(&program["path"])) else { return false };
    let args: Vec<_> = program["args"].as_array().into_iter().flatten().filter_map(word).collect();
    let own = std::env::current_exe().ok();
    // A launcher such as uvx has the name as a bare argument. A path that ends in it may be just a folder.
    Path::new(&command).file_name().is_some_and(|name| name == env!("CARGO_PKG_NAME"))
        || args.iter().any(|arg| arg.split(['@', '=']).next() == Some(env!("CARGO_PKG_NAME")))
        || std::iter::once(&command)
            .chain(&args)
            .any(|word| own.is_some() && Path::new(word).canonicalize().ok() == own)
}
