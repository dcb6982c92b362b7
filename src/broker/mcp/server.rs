//! The client of one inner server, which is another MCP server whose tools a session's code may call.
//! [`McpServers`](super::McpServers) holds one for each. The server is started when needed, and again after it fails.
//!
//! Errors from here go to guests, so they never quote the server's command, environment, URL or headers.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::Mutex;
use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, CallToolResult, JsonObject, ProtocolVersion, Tool};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio::process::{Child, Command};

use super::server_entry::{Launch, ServerEntry, ToolFilter};
use crate::blocking::blocking;
use crate::process::KillGuard;

/// Tells a copy of this program that it was started as an inner server, and how it was found.
pub const PARENT_VARIABLE: &str = "PYODIDE_MCP_PARENT";

pub struct InnerServer {
    pub name: String,
    launch: Launch,
    filter: ToolFilter,
    /// The value of [`PARENT_VARIABLE`] for the server's process.
    found_by: &'static str,
    /// The time allowed for starting, and for each call of a tool.
    timeout: Duration,
    /// Locked while the server starts.
    connection: tokio::sync::Mutex<Option<Arc<InnerConnection>>>,
    /// The server's tools when it last started, or why it did not start. `None` until the first attempt ends.
    pub tools: Mutex<Option<Result<Vec<Tool>, String>>>,
}

struct InnerConnection {
    service: RunningService<RoleClient, ()>,
    _process: Option<(Child, KillGuard)>,
}

impl InnerServer {
    pub fn new(
        name: String,
        ServerEntry { launch, filter }: ServerEntry,
        found_by: &'static str,
        timeout: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            launch,
            filter,
            found_by,
            timeout,
            connection: Default::default(),
            tools: Mutex::default(),
        })
    }

    pub async fn start(self: &Arc<Self>) -> anyhow::Result<()> {
        self.connection().await.map(drop)
    }

    pub async fn call(self: &Arc<Self>, tool: String, arguments: JsonObject) -> anyhow::Result<CallToolResult> {
        ensure!(self.filter.allows(&tool), "the config of the MCP server {:?} disables the tool {tool:.80}", self.name);
        let connection = self.connection().await?;
        let problem = match tokio::time::timeout(
            self.timeout,
            connection.service.call_tool(CallToolRequestParams::new(tool).with_arguments(arguments)),
        )
        .await
        {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(ServiceError::McpError(error))) => bail!("{}", error.message),
            Ok(Err(_)) => "ended or broke the connection".into(),
            Err(_) => format!("did not answer within {} ms (--mcp-timeout)", self.timeout.as_millis()),
        };
        self.connection.lock().await.take_if(|current| Arc::ptr_eq(current, &connection));
        bail!("the MCP server {:?} {problem}; it is restarted at its next use", self.name)
    }

    /// Returns the open connection, starting the server if there is none.
    async fn connection(self: &Arc<Self>) -> anyhow::Result<Arc<InnerConnection>> {
        let server = self.clone();
        // Others may be waiting for the same start, so the start goes on if this caller gives up.
        tokio::spawn(async move {
            let waited = server.connection.try_lock().is_err();
            let mut current_connection = server.connection.lock().await;
            match (current_connection.as_ref(), server.tools.lock().as_ref()) {
                (Some(connection), _) if !connection.service.is_transport_closed() => return Ok(connection.clone()),
                (None, Some(Err(failure))) if waited => bail!("{failure}"),
                _ => *current_connection = None,
            }
            let timed_out = || anyhow!("it did not answer within {} ms (--mcp-timeout)", server.timeout.as_millis());
            let started =
                tokio::time::timeout(server.timeout, server.connect()).await.map_err(|_| timed_out()).flatten();
            let started = started.map_err(|error| format!("the MCP server {:?} did not start: {error}", server.name));
            *server.tools.lock() = Some(started.as_ref().map(|(_, tools)| tools.clone()).map_err(String::clone));
            Ok(current_connection.insert(started.map_err(anyhow::Error::msg)?.0.into()).clone())
        })
        .await?
    }

    /// Connects and lists the allowed tools. The `initialize` handshake is tried first, as a probe for the newest
    /// protocol revision kills or stalls some old servers.
    async fn connect(&self) -> anyhow::Result<(InnerConnection, Vec<Tool>)> {
        let connection = match self.connect_by(ClientLifecycleMode::Initialize).await {
            Ok(connection) => connection,
            Err(error) => {
                let newest = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                self.connect_by(newest).await.map_err(|_| error)?
            }
        };
        let mut tools = connection.service.list_all_tools().await.ok().context("it did not list its tools")?;
        tools.retain(|tool| self.filter.allows(&tool.name));
        Ok((connection, tools))
    }

    async fn connect_by(&self, lifecycle: ClientLifecycleMode) -> anyhow::Result<InnerConnection> {
        match &self.launch {
            Launch::Unusable(reason) => bail!("{reason}"),
            Launch::Program { command, args, env, cwd } => {
                let kill_guard = KillGuard::new()?;
                let mut command = Command::new(command);
                command.args(args).env_remove("MCP_AUTH_TOKEN").envs(env).env(PARENT_VARIABLE, self.found_by);
                command
                    .current_dir(cwd.as_deref().unwrap_or("."))
                    .process_group(kill_guard.group.as_raw_nonzero().get());
                let child =
                    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(crate::stderr::for_child()).spawn();
                let mut child = child.map_err(|error| anyhow!("its command cannot be run ({})", error.kind()))?;
                let pipes = child.stdout.take().zip(child.stdin.take()).context("it has no pipes")?;
                let service = ().serve_with_lifecycle(pipes, lifecycle).await;
                let service =
                    service.ok().context("it ended, or does not speak MCP; what it printed is in the server's log")?;
                Ok(InnerConnection { service, _process: Some((child, kill_guard)) })
            }
            Launch::Remote { url, headers } => {
                crate::crypto::install();
                let headers = headers.iter().map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
                let headers = headers.collect::<Option<_>>().context("one of its headers is malformed")?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers)
                    .max_concurrent_requests(64);
                // Making the HTTP client reads the system's certificates.
                let transport = blocking(|| anyhow::Ok(StreamableHttpClientTransport::from_config(config))).await?;
                let service = ().serve_with_lifecycle(transport, lifecycle).await;
                let service = service
                    .ok()
                    .context("it cannot be reached, refused the credentials, or does not speak streamable HTTP")?;
                Ok(InnerConnection { service, _process: None })
            }
        }
    }
}
