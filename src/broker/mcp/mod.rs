//! Inner servers: other MCP servers, whose tools a session's code may call through the broker. This process is their
//! client, so their secrets never reach a guest.

mod discovery;
mod expansion;
mod server;
mod server_entry;
mod text_file;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::join_all;
use serde_json::json;
use tokio::time::Instant;

use super::answer::Answer;
use super::refusal::Refusal;
use crate::config::McpServersConfig;
use crate::text::json;
pub use discovery::ConfigFile;
use server::{InnerServer, PARENT_VARIABLE};

/// Clients cut a tool's description at this length.
const MAX_DESCRIPTION_BYTES: usize = 2047;
/// For this long after the start, `tools/list` waits for inner servers, so that it can name their tools.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_RESULT_BYTES: usize = 32 << 20;
const MAX_ARGUMENT_VALUES: usize = 200_000;
/// The value of [`PARENT_VARIABLE`] for a server whose config was found in a usual place, and not named by a flag.
const DISCOVERED: &str = "discovery";

/// All the inner servers, which every session shares.
pub struct McpServers {
    servers: Vec<Arc<InnerServer>>,
    config_files: Vec<ConfigFile>,
    /// When [`STARTUP_TIMEOUT`] runs out.
    startup_deadline: Instant,
}

impl McpServers {
    /// Reads the configs, but starts no server. A copy of this program that is itself an inner server reads none.
    pub fn load(config: &McpServersConfig) -> anyhow::Result<Self> {
        // A wrapper script can hide this program from the check of discovered commands.
        let parent = config.variables.get(PARENT_VARIABLE);
        ensure!(
            parent.is_none_or(|found_by| found_by != DISCOVERED),
            "pyodide-mcp does not start itself through a discovered config"
        );
        let (entries, config_files) = if parent.is_some() { Default::default() } else { discovery::load(config)? };
        let found_by = if config.config_files.is_empty() { DISCOVERED } else { "config" };
        let servers = entries.into_iter().map(|(name, entry)| InnerServer::new(name, entry, found_by, config.timeout));
        Ok(Self { servers: servers.collect(), config_files, startup_deadline: Instant::now() + STARTUP_TIMEOUT })
    }

    /// Returns each config that was read, or would have been if it existed.
    pub fn config_files(&self) -> &[ConfigFile] {
        &self.config_files
    }

    pub fn is_empty(&self) -> bool {
        self.servers.is_empty()
    }

    pub fn start_all(&self) {
        for server in self.servers.clone() {
            tokio::spawn(async move { server.start().await.inspect_err(|error| tracing::warn!("{error}")) });
        }
    }

    /// Waits briefly for servers that are starting for the first time.
    pub async fn settle(&self) {
        let starting = self.servers.iter().filter(|server| server.tools.lock().is_none());
        let _ = tokio::time::timeout_at(self.startup_deadline, join_all(starting.map(InnerServer::start))).await;
    }

    /// Adds a line for each inner tool to `description`, for as long as the lines fit.
    pub fn append_to(&self, mut description: String) -> String {
        if self.servers.is_empty() {
            return description;
        }
        let more = "\nMore tools: mcp.search(\"words\"). Arguments: help(mcp[\"server\"].tool).";
        description += "\nAvailable tools inside the sandbox (call with `await`):";
        let mut lines = Vec::new();
        for InnerServer { name, tools, .. } in self.servers.iter().map(Arc::as_ref) {
            match &*tools.lock() {
                Some(Ok(tools)) => lines.extend(tools.iter().map(|tool| describe(name, tool))),
                _ => lines.insert(0, format!("\n- mcp[{}]: not started yet; see help(mcp)", json!(name))),
            }
        }
        for line in lines {
            if description.len() + line.len() + more.len() > MAX_DESCRIPTION_BYTES {
                break;
            }
            description += &line;
        }
        description + more
    }

    fn find(&self, name: &str) -> Result<&Arc<InnerServer>, Refusal> {
        self.servers.iter().find(|server| server.name == name).ok_or_else(|| {
            let known: Vec<_> = self.servers.iter().map(|server| server.name.as_str()).collect();
            let hint = if known.is_empty() {
                "start this one with --mcp or --mcp-config".into()
            } else {
                format!("there are: {}", known.join(", "))
            };
            Refusal::new("ENOENT", format!("there is no MCP server named {:?}; {hint}", format!("{name:.80}")))
        })
    }

    /// Answers with the tools of the server `only`, or of all servers, as JSON. Starts the servers if need be.
    pub async fn tools(&self, only: Option<String>) -> Result<Answer, Refusal> {
        let servers = match only {
            Some(name) => std::slice::from_ref(self.find(&name)?),
            None => &self.servers[..],
        };
        let listings = servers.iter().map(async |server| {
            let failure = server.start().await.err().map(|error| error.to_string());
            let tools = server.tools.lock().clone().and_then(Result::ok).unwrap_or_default();
            json!({"name": server.name, "tools": tools, "error": failure})
        });
        Ok(Answer::blob(json!(join_all(listings).await).to_string()))
    }

    /// Calls a tool. `arguments` and the answer are JSON.
    pub async fn call(&self, server: &str, tool: String, arguments: &[u8]) -> Result<Answer, Refusal> {
        if json::has_more_values(arguments, MAX_ARGUMENT_VALUES) {
            let message = format!("a tool's arguments may hold {MAX_ARGUMENT_VALUES} values");
            return Err(Refusal::new("E2BIG", message));
        }
        let arguments = serde_json::from_slice(arguments).context("the arguments are not a JSON object")?;
        let result =
            serde_json::to_vec(&self.find(server)?.call(tool, arguments).await?).context("the result is malformed")?;
        if result.len() > MAX_RESULT_BYTES {
            return Err(Refusal::new("EFBIG", format!("the tool's result is over {} MiB", MAX_RESULT_BYTES >> 20)));
        }
        Ok(Answer::blob(result))
    }
}

/// Returns the line of a description that shows how Python code calls `tool`.
fn describe(server: &str, tool: &rmcp::model::Tool) -> String {
    let is_identifier = !tool.name.starts_with(|c: char| c.is_ascii_digit())
        && tool.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let access = if is_identifier { format!(".{}", tool.name) } else { format!("[{}]", json!(tool.name)) };
    let properties = tool.input_schema.get("properties").and_then(|properties| properties.as_object());
    let parameters: Vec<_> =
        properties.into_iter().flat_map(|properties| properties.keys().map(String::as_str)).collect();
    let summary = tool.description.as_deref().unwrap_or_default().trim().split(['\n', '.']).next().unwrap_or_default();
    format!("\n- mcp[{}]{access}({}): {summary:.60}", json!(server), parameters.join(", "))
}
