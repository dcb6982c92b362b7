//! Finds and reads the config files of MCP clients such as Claude Code and Cursor, to learn which other MCP servers the
//! user has. [`McpServers::load`](super::McpServers::load) calls this once, at start-up.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde_json::{Map, Value};

use super::expansion::Variables;
use super::server_entry::{self, ServerEntry};
use super::text_file::read_text;
use crate::config::{Discovery, McpServersConfig};

/// Where clients keep their configs, relative to the user's home folder.
const CONFIGS_IN_HOME: &[&str] = &[
    ".claude.json",
    ".config/Claude/claude_desktop_config.json",
    "Library/Application Support/Claude/claude_desktop_config.json",
    ".cursor/mcp.json",
    ".codeium/windsurf/mcp_config.json",
    ".config/zed/settings.json",
    ".gemini/settings.json",
    ".codex/config.toml",
];
/// Where clients keep their configs, relative to a project's folder.
const CONFIGS_IN_PROJECT: &[&str] = &[
    ".mcp.json",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".zed/settings.json",
    ".gemini/settings.json",
    ".codex/config.toml",
];
/// The keys under which the various clients list their servers.
const SERVER_KEYS: &[&str] = &["mcpServers", "context_servers", "mcp_servers", "servers"];

/// The folders in which a project keeps its clients' configs.
const CLIENT_FOLDERS: &[&str] = &[".cursor", ".vscode", ".zed", ".gemini", ".codex"];

/// A config or an `envFile`, which the server must protect from guests.
pub struct ConfigFile {
    pub path: PathBuf,
    /// Whether the file gives a server variables or headers, which may be keys.
    pub holds_secrets: bool,
}

/// Returns the servers by name, and every file that was read or would be if it existed.
pub fn load(config: &McpServersConfig) -> anyhow::Result<(BTreeMap<String, ServerEntry>, Vec<ConfigFile>)> {
    let is_named = !config.config_files.is_empty();
    let paths = if is_named { config.config_files.clone() } else { usual_paths(config) };
    let (mut files, mut scopes, mut local_scopes) = (Vec::new(), Vec::new(), Vec::new());
    for path in paths {
        let (document, servers) =
            match read(&path).with_context(|| format!("cannot read the MCP config {}", path.display())) {
                Ok(read) => read,
                Err(error) if is_named => return Err(error),
                Err(error) => {
                    if path.exists() {
                        tracing::warn!("{error:#}");
                    }
                    Default::default()
                }
            };
        let projects = document["projects"].as_object().into_iter().flat_map(Map::values);
        let project_servers = projects.filter_map(|project| project["mcpServers"].as_object()).flat_map(Map::values);
        let holds_secrets = servers.values().chain(project_servers).any(server_entry::holds_secrets);
        let project = project_of(&path, config);
        let folder = project.clone().or(path.parent().map(PathBuf::from)).unwrap_or_default();
        scopes.push(ConfigScope { servers, project, folder });
        local_scopes.extend(local_scope(&document, config));
        files.push(ConfigFile { path, holds_secrets });
    }

    let mut servers = BTreeMap::new();
    for ConfigScope { servers: entries, project, folder } in scopes.into_iter().chain(local_scopes) {
        let variables = Variables::new(&config.variables, config.home.as_deref(), project.as_deref());
        for (name, entry) in entries {
            let is_off = entry["disabled"] == true || entry["enabled"] == false;
            if is_off || (!is_named && server_entry::is_this_program(&entry, &variables)) {
                servers.remove(&name);
                continue;
            }
            let env_file = server_entry::env_file(&entry, &variables, &folder).ok().flatten();
            files.extend(env_file.map(|path| ConfigFile { path, holds_secrets: true }));
            servers.insert(name, ServerEntry::read(&entry, &variables, &folder));
        }
    }
    Ok((servers, files))
}

/// Servers that are configured together.
struct ConfigScope {
    servers: Map<String, Value>,
    /// What `${workspaceFolder}` stands for, if that is known.
    project: Option<PathBuf>,
    /// The folder against which a relative `envFile` is resolved.
    folder: PathBuf,
}

/// Returns the project folder that a config is for. A user's own config is for the current folder only under
/// `--mcp-project`, since a desktop client may well have started this server in `/`.
fn project_of(path: &Path, config: &McpServersConfig) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let folder = path.parent()?;
    let project = match (folder.file_name().and_then(|name| name.to_str()), path.ends_with(".mcp.json")) {
        (_, true) => Some(folder),
        (Some(name), _) if CLIENT_FOLDERS.contains(&name) => folder.parent(),
        _ => None,
    };
    let current = config.current_dir.as_deref().filter(|_| config.discovery == Discovery::InHomeAndProject);
    let project = project.filter(|project| Some(*project) != config.home.as_deref()).or(current)?;
    project.parent().map(|_| project.into())
}

/// Returns Claude Code's servers for the current project, which it keeps in the user's own config. These servers
/// override all others of the same name.
fn local_scope(document: &Value, config: &McpServersConfig) -> Option<ConfigScope> {
    let current = config.current_dir.as_deref()?;
    let repository = current.ancestors().find(|folder| folder.join(".git").exists());
    let of_folder = |folder: &Path| Some((folder.to_owned(), document["projects"].get(folder.to_str()?)?));
    let (folder, project) = of_folder(current).or_else(|| of_folder(repository?))?;
    let mut servers = project["mcpServers"].as_object().cloned().unwrap_or_default();
    let disabled =
        ["disabledMcpServers", "disabledMcpjsonServers"].into_iter().filter_map(|key| project[key].as_array());
    for name in disabled.flatten().filter_map(Value::as_str) {
        servers.insert(name.into(), serde_json::json!({"disabled": true}));
    }
    Some(ConfigScope { servers, project: folder.parent().map(|_| folder.clone()), folder })
}

fn usual_paths(config: &McpServersConfig) -> Vec<PathBuf> {
    let in_home = config.home.iter().flat_map(|home| CONFIGS_IN_HOME.iter().map(|path| home.join(path)));
    match config.discovery {
        Discovery::Off => Vec::new(),
        Discovery::InHome => in_home.collect(),
        Discovery::InHomeAndProject => in_home.chain(CONFIGS_IN_PROJECT.iter().map(PathBuf::from)).collect(),
    }
}

/// Returns the whole config, and its servers. Errors give the line's number but not its text, which may hold a secret.
fn read(path: &Path) -> anyhow::Result<(Value, Map<String, Value>)> {
    let text = read_text(path)?;
    let document: Value = if path.extension().is_some_and(|ending| ending == "toml") {
        toml::from_str(&text).map_err(|error| {
            let line = text.get(..error.span().unwrap_or_default().start).unwrap_or_default().matches('\n').count() + 1;
            anyhow!("line {line}: {}", error.message())
        })?
    } else {
        jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| anyhow!("line {}: {}", error.line_display(), error.kind()))?
    };
    let servers = match SERVER_KEYS.iter().find_map(|key| Some((key, document.get(key)?))) {
        Some((_, Value::Object(entries))) => entries.clone(),
        Some((key, _)) => bail!("{key} must map names to servers"),
        None => Map::new(),
    };
    Ok((document, servers))
}
