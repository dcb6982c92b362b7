//! Finds and reads other MCP clients' configs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde_json::{Map, Value};

use super::entry::{self, Entry};
use super::expansion::Variables;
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

/// The folders in which a project keeps its clients' configs.
const CLIENT_FOLDERS: &[&str] = &[".cursor", ".vscode", ".zed", ".gemini", ".codex"];

pub struct ConfigFile {
    pub path: PathBuf,
    /// Whether it gives a server variables or headers, which may be keys.
    pub holds_secrets: bool,
}

/// The servers by name, and every file that was read or would be if it existed.
pub fn load(config: &InnerConfig) -> anyhow::Result<(BTreeMap<String, Entry>, Vec<ConfigFile>)> {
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
        let of_projects = projects.filter_map(|project| project["mcpServers"].as_object()).flat_map(Map::values);
        let holds_secrets = servers.values().chain(of_projects).any(entry::holds_secrets);
        let project = project_of(&path, config);
        let folder = project.clone().or(path.parent().map(PathBuf::from)).unwrap_or_default();
        scopes.push(Scope { servers, project, folder });
        local_scopes.extend(local_scope(&document, config));
        files.push(ConfigFile { path, holds_secrets });
    }

    let mut servers = BTreeMap::new();
    for Scope { servers: entries, project, folder } in scopes.into_iter().chain(local_scopes) {
        let variables = Variables::new(&config.variables, config.home.as_deref(), project.as_deref());
        for (name, entry) in entries {
            let is_off = entry["disabled"] == true || entry["enabled"] == false;
            if is_off || (!is_named && entry::is_this_program(&entry, &variables)) {
                servers.remove(&name);
                continue;
            }
            let env_file = entry::env_file(&entry, &variables, &folder).ok().flatten();
            files.extend(env_file.map(|path| ConfigFile { path, holds_secrets: true }));
            servers.insert(name, Entry::read(&entry, &variables, &folder));
        }
    }
    Ok((servers, files))
}

/// Servers that are configured together.
struct Scope {
    servers: Map<String, Value>,
    /// What `${workspaceFolder}` stands for, if that is known.
    project: Option<PathBuf>,
    /// What relative paths of `envFile` are in.
    folder: PathBuf,
}

/// The project that a config is for. A user's own config is for the current folder only under `--mcp-project`: a desktop
/// client may well have started this server in `/`.
fn project_of(path: &Path, config: &InnerConfig) -> Option<PathBuf> {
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

/// Claude Code's servers for one project, which it keeps in the user's own config. They win over all others.
fn local_scope(document: &Value, config: &InnerConfig) -> Option<Scope> {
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
    Some(Scope { servers, project: folder.parent().map(|_| folder.clone()), folder })
}

fn usual_paths(config: &InnerConfig) -> Vec<PathBuf> {
    let in_home = config.home.iter().flat_map(|home| IN_HOME.iter().map(|path| home.join(path)));
    match config.discovery {
        Discovery::Off => Vec::new(),
        Discovery::InHome => in_home.collect(),
        Discovery::InHomeAndProject => in_home.chain(IN_PROJECT.iter().map(PathBuf::from)).collect(),
    }
}

/// As Windows' editors save it, too.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path)?;
    Ok(match bytes.strip_prefix(b"\xff\xfe") {
        Some(wide) => {
            String::from_utf16(&wide.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect::<Vec<_>>())?
        }
        None => String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into(),
    })
}

/// The whole config, and its servers. Errors give the line but not its text, which may hold a secret.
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
