//! Finds and reads other MCP clients' configs.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde_json::{Map, Value};

use crate::config::{Discovery, InnerConfig};

const IN_HOME: &[&str] = &[
    ".claude.json",
    ".config/Claude/claude_desktop_config.json",
    "Library/Application Support/Claude/claude_desktop_config.json",
    ".cursor/mcp.json",
    ".codeium/windsurf/mcp_config.json",
    ".config/zed/settings.json",
    ".gemini/settings.json",
    ".codex/config.toml",
];
const IN_PROJECT: &[&str] = &[
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".zed/settings.json",
    ".gemini/settings.json",
    ".codex/config.toml",
];
const SERVER_KEYS: &[&str] = &["mcpServers", "context_servers", "mcp_servers", "servers"];

type Pairs = BTreeMap<String, String>;
type Variables = HashMap<String, String>;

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

pub struct ConfigFile {
    pub path: PathBuf,
    /// Whether it gives a server variables or headers, which may be keys.
    pub holds_secrets: bool,
}

/// The servers by name, and every config that was read or would be if it existed.
pub fn load(config: &InnerConfig) -> anyhow::Result<(BTreeMap<String, Launch>, Vec<ConfigFile>)> {
    let is_named = !config.config_files.is_empty();
    let paths = if is_named { config.config_files.clone() } else { usual_paths(config) };
    let mut files = Vec::new();
    let mut servers = BTreeMap::new();
    for path in paths {
        let entries = match read(&path).with_context(|| format!("cannot read the MCP config {}", path.display())) {
            Ok(entries) => entries,
            Err(error) if is_named => return Err(error),
            Err(error) => {
                if path.exists() {
                    tracing::warn!("{error:#}");
                }
                Map::new()
            }
        };
        let holds_secrets = entries.values().any(|entry| {
            ["env", "headers", "http_headers"].iter().any(|key| !pairs(&entry[key], &config.variables).is_empty())
        });
        files.push(ConfigFile { path, holds_secrets });
        for (name, entry) in entries {
            let launch = launch(&entry, &config.variables);
            if entry["disabled"] == true || entry["enabled"] == false || (!is_named && launch.is_this_program()) {
                servers.remove(&name);
            } else {
                servers.insert(name, launch);
            }
        }
    }
    Ok((servers, files))
}

fn usual_paths(config: &InnerConfig) -> Vec<PathBuf> {
    let in_home = config.home.iter().flat_map(|home| IN_HOME.iter().map(|path| home.join(path)));
    match config.discovery {
        Discovery::Off => Vec::new(),
        Discovery::InHome => in_home.collect(),
        Discovery::InHomeAndProject => in_home.chain(IN_PROJECT.iter().map(PathBuf::from)).collect(),
    }
}

/// Errors give the line but not its text, which may hold a secret.
fn read(path: &Path) -> anyhow::Result<Map<String, Value>> {
    let bytes = std::fs::read(path)?;
    let text = match bytes.strip_prefix(b"\xff\xfe") {
        Some(wide) => {
            String::from_utf16(&wide.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect::<Vec<_>>())?
        }
        None => String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into(),
    };
    let document: Value = if path.extension().is_some_and(|ending| ending == "toml") {
        toml::from_str(&text).map_err(|error| {
            let line = text.get(..error.span().unwrap_or_default().start).unwrap_or_default().matches('\n').count() + 1;
            anyhow!("line {line}: {}", error.message())
        })?
    } else {
        jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| anyhow!("line {}: {}", error.line_display(), error.kind()))?
    };
    match SERVER_KEYS.iter().find_map(|key| Some((key, document.get(key)?))) {
        Some((_, Value::Object(entries))) => Ok(entries.clone()),
        Some((key, _)) => bail!("{key} must map names to servers"),
        None => Ok(Map::new()),
    }
}

fn launch(entry: &Value, variables: &Variables) -> Launch {
    let text = |value: &Value| text(value, variables);
    let pairs = |value: &Value| pairs(value, variables);
    // Zed nests the program's settings.
    let program = if entry["command"].is_object() { &entry["command"] } else { entry };
    if let Some(command) = text(&program["command"]).or_else(|| text(&program["path"])) {
        let args = program["args"].as_array().into_iter().flatten().filter_map(text).collect();
        return Launch::Program { command, args, env: pairs(&program["env"]), cwd: text(&entry["cwd"]) };
    }
    let Some(url) = ["httpUrl", "url", "serverUrl"].iter().find_map(|key| text(&entry[key])) else {
        return Launch::Unusable("its config has neither a command nor a url".into());
    };
    if entry["type"] == "sse" {
        return Launch::Unusable("it uses the old SSE transport; give its streamable HTTP url".into());
    }
    let mut headers = pairs(&entry["headers"]);
    headers.extend(pairs(&entry["http_headers"]));
    let token = entry["bearer_token_env_var"].as_str().and_then(|name| variables.get(name));
    headers.extend(token.map(|token| ("Authorization".into(), format!("Bearer {token}"))));
    Launch::Remote { url, headers }
}

fn text(value: &Value, variables: &Variables) -> Option<String> {
    match value {
        Value::String(text) => Some(expand(text, |name| variables.get(name).cloned())),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn pairs(value: &Value, variables: &Variables) -> Pairs {
    value
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(name, value)| Some((name.clone(), text(value, variables)?)))
        .collect()
}

/// `$VAR`, `${VAR}`, `${env:VAR}` and `${VAR:-default}`. An unset bare `$VAR` stays, as it may be part of a password.
fn expand(mut rest: &str, lookup: impl Fn(&str) -> Option<String>) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        if let Some((inside, tail)) = after.strip_prefix('{').and_then(|braced| braced.split_once('}')) {
            let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
            expanded += &lookup(name.trim_start_matches("env:"))
                .filter(|value| !value.is_empty())
                .unwrap_or_else(|| default.into());
            rest = tail;
        } else {
            let (name, tail) =
                after.split_at(after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len()));
            expanded +=
                &Some(name).filter(|name| !name.is_empty()).and_then(&lookup).unwrap_or_else(|| format!("${name}"));
            rest = tail;
        }
    }
    expanded + rest
}

impl Launch {
    fn is_this_program(&self) -> bool {
        let Self::Program { command, args, .. } = self else { return false };
        let own = std::env::current_exe().ok();
        // A launcher such as uvx has the name as a bare argument. A path that ends in it may be just a folder.
        Path::new(command).file_name().is_some_and(|name| name == env!("CARGO_PKG_NAME"))
            || args.iter().any(|arg| arg.split(['@', '=']).next() == Some(env!("CARGO_PKG_NAME")))
            || std::iter::once(command)
                .chain(args)
                .any(|word| own.is_some() && Path::new(word).canonicalize().ok() == own)
    }
}
