//! The configs by which MCP clients start or reach this server.

use serde_json::{Value, json};

use crate::config::Launch;

const SERVER_NAME: &str = "python";

pub struct Client {
    /// On the command line. It is also the name of the client's workspace.
    pub name: &'static str,
    pub title: &'static str,
    dialect: Dialect,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    VsCode,
    Codex,
    Gemini,
}

pub const CLIENTS: &[Client] = &[
    Client { name: "claude-desktop", title: "Claude Desktop", dialect: Dialect::ClaudeDesktop },
    Client { name: "claude-code", title: "Claude Code", dialect: Dialect::ClaudeCode },
    Client { name: "cursor", title: "Cursor", dialect: Dialect::Cursor },
    Client { name: "vscode", title: "VS Code", dialect: Dialect::VsCode },
    Client { name: "codex", title: "Codex", dialect: Dialect::Codex },
    Client { name: "gemini-cli", title: "Gemini CLI", dialect: Dialect::Gemini },
];

/// A server that is already running.
pub struct Remote<'a> {
    /// That of its root, with no last `/`.
    pub url: &'a str,
    /// If not, it speaks SSE.
    pub is_streamable: bool,
    pub needs_token: bool,
}

impl Client {
    /// Where the config belongs, in words that hold on every system.
    pub fn file_anywhere(&self) -> &'static str {
        match self.dialect {
            Dialect::ClaudeDesktop => "claude_desktop_config.json",
            Dialect::ClaudeCode => ".mcp.json in your project",
            Dialect::Cursor => "~/.cursor/mcp.json",
            Dialect::VsCode => ".vscode/mcp.json in your project",
            Dialect::Codex => "~/.codex/config.toml",
            Dialect::Gemini => "~/.gemini/settings.json",
        }
    }

    /// The same for the machine of `launch`.
    pub fn file(&self, launch: &Launch) -> String {
        let file = match self.dialect {
            Dialect::ClaudeDesktop if launch.wsl.is_some() => r"%APPDATA%\Claude\claude_desktop_config.json",
            Dialect::ClaudeDesktop if cfg!(target_os = "macos") => {
                "~/Library/Application Support/Claude/claude_desktop_config.json"
            }
            Dialect::ClaudeDesktop => "~/.config/Claude/claude_desktop_config.json",
            _ => self.file_anywhere(),
        };
        match (file.strip_prefix("~/"), &launch.wsl, &launch.home) {
            (Some(rest), Some(_), _) => format!(r"%USERPROFILE%\{}", rest.replace('/', r"\")),
            (Some(rest), None, Some(home)) => home.join(rest).display().to_string(),
            _ => file.into(),
        }
    }

    /// The config with which the client starts a server of its own, on stdio.
    pub fn config_to_start(&self, launch: &Launch) -> String {
        let mut words = match &launch.wsl {
            // Without --exec, a shell would read the arguments.
            Some(distribution) => vec!["wsl.exe", "--distribution", distribution.as_str(), "--exec"],
            None => Vec::new(),
        };
        words.push(&launch.program);
        if !launch.names_workspace {
            words.extend(["--workspace", self.name]);
        }
        words.extend(launch.arguments.iter().map(String::as_str));
        let (command, arguments) = (words[0], &words[1..]);
        self.render(match self.dialect {
            Dialect::ClaudeCode | Dialect::VsCode => json!({"type": "stdio", "command": command, "args": arguments}),
            _ => json!({"command": command, "args": arguments}),
        })
    }

    /// None if the client's config cannot name such a server. The token is left for the user to fill in.
    pub fn config_to_reach(&self, remote: &Remote) -> Option<String> {
        let (kind, route) = if remote.is_streamable { ("http", "mcp") } else { ("sse", "sse") };
        let url = format!("{}/{route}?workspace={}", remote.url, self.name);
        let mut entry = match (self.dialect, remote.is_streamable) {
            (Dialect::ClaudeDesktop, _) | (Dialect::Codex, false) => return None,
            (Dialect::ClaudeCode | Dialect::VsCode, _) => json!({"type": kind, "url": url}),
            (Dialect::Gemini, true) => json!({"httpUrl": url}),
            _ => json!({"url": url}),
        };
        if remote.needs_token {
            let key = if self.dialect == Dialect::Codex { "http_headers" } else { "headers" };
            entry[key] = json!({"Authorization": "Bearer YOUR_TOKEN"});
        }
        Some(self.render(entry))
    }

    fn render(&self, entry: Value) -> String {
        match self.dialect {
            Dialect::Codex => {
                toml::to_string(&json!({"mcp_servers": {SERVER_NAME: entry}})).expect("TOML can hold any text")
            }
            Dialect::VsCode => format!("{:#}\n", json!({"servers": {SERVER_NAME: entry}})),
            _ => format!("{:#}\n", json!({"mcpServers": {SERVER_NAME: entry}})),
        }
    }
}
