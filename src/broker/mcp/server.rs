//! One inner server: started when needed, and again after it fails.
//!
//! Its errors go to guests, so they never quote its command, environment, URL or headers.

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
use tokio::time::timeout;

use super::entry::{Entry, Launch, ToolFilter};
use crate::blocking::blocking;
use crate::process::KillGuard;

/// Tells a copy of this program that it was started as an inner server, and how it was found.
pub const PARENT_VARIABLE: &str = "PYODIDE_MCP_PARENT";

pub struct Server {
    pub name: String,
    launch: Launch,
    filter: ToolFilter,
    found_by: &'static str,
    patience: Duration,
    /// Locked while it starts.
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    /// Its tools when it last started, or why it did not. None before the first attempt ends.
    pub tools: Mutex<Option<Result<Vec<Tool>, String>>>,
}

struct Connection {
    service: RunningService<RoleClient, ()>,
    _process: Option<(Child, KillGuard)>,
}

impl Server {
    pub fn new(name: String, Entry { launch, filter }: Entry, found_by: &'static str, patience: Duration) -> Arc<Self> {
        Arc::new(Self {
            name,
            launch,
            filter,
            found_by,
            patience,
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
        let fault = match timeout(
            self.patience,
            connection.service.call_tool(CallToolRequestParams::new(tool).with_arguments(arguments)),
        )
        .await
        {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(ServiceError::McpError(error))) => bail!("{}", error.message),
            Ok(Err(_)) => "ended or broke the connection".into(),
            Err(_) => format!("did not answer within {} ms (--mcp-timeout)", self.patience.as_millis()),
        };
        self.connection.lock().await.take_if(|current| Arc::ptr_eq(current, &connection));
        bail!("the MCP server {:?} {fault}; it is restarted at its next use", self.name)
    }

    async fn connection(self: &Arc<Self>) -> anyhow::Result<Arc<Connection>> {
        let server = self.clone();
        // Others may be waiting for the same start, so it goes on if this caller gives up.
        tokio::spawn(async move {
            let waited = server.connection.try_lock().is_err();
            let mut slot = server.connection.lock().await;
            match (slot.as_ref(), server.tools.lock().as_ref()) {
                (Some(connection), _) if !connection.service.is_transport_closed() => return Ok(connection.clone()),
                (None, Some(Err(failure))) if waited => bail!("{failure}"),
                _ => *slot = None,
            }
            let late = || anyhow!("it did not answer within {} ms (--mcp-timeout)", server.patience.as_millis());
            let started = timeout(server.patience, server.connect()).await.map_err(|_| late()).flatten();
            let started = started.map_err(|error| format!("the MCP server {:?} did not start: {error}", server.name));
            *server.tools.lock() = Some(started.as_ref().map(|(_, tools)| tools.clone()).map_err(String::clone));
            Ok(slot.insert(started.map_err(anyhow::Error::msg)?.0.into()).clone())
        })
        .await?
    }

    /// The handshake comes first, as a probe for the newest revision kills or stalls some old servers.
    async fn connect(&self) -> anyhow::Result<(Connection, Vec<Tool>)> {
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

    async fn connect_by(&self, lifecycle: ClientLifecycleMode) -> anyhow::Result<Connection> {
        match &self.launch {
            Launch::Unusable(reason) => bail!("{reason}"),
            Launch::Program { command, args, env, cwd } => {
                let leash = KillGuard::new()?;
                let mut command = Command::new(command);
                command.args(args).env_remove("MCP_AUTH_TOKEN").envs(env).env(PARENT_VARIABLE, self.found_by);
                command.current_dir(cwd.as_deref().unwrap_or(".")).process_group(leash.group.as_raw_nonzero().get());
                let child =
                    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(crate::stderr::for_child()).spawn();
                let mut child = child.map_err(|error| anyhow!("its command cannot be run ({})", error.kind()))?;
                let pipes = child.stdout.take().zip(child.stdin.take()).context("it has no pipes")?;
                let service = ().serve_with_lifecycle(pipes, lifecycle).await;
                let service =
                    service.ok().context("it ended, or does not speak MCP; what it printed is in the server's log")?;
                Ok(Connection { service, _process: Some((child, leash)) })
            }
            Launch::Remote { url, headers } => {
                crate::crypto::install();
                let headers = headers.iter().map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
                let headers = headers.collect::<Option<_>>().context("one of its headers is malformed")?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers)
                    .max_concurrent_requests(64);
                // Making its client reads the system's certificates.
                let transport = blocking(|| anyhow::Ok(StreamableHttpClientTransport::from_config(config))).await?;
                let service = ().serve_with_lifecycle(transport, lifecycle).await;
                let service = service
                    .ok()
                    .context("it cannot be reached, refused the credentials, or does not speak streamable HTTP")?;
                Ok(Connection { service, _process: None })
            }
        }
    }
}
