//! The MCP server: its tools, and the handler that all transports share.

mod arguments;
pub mod compat;
mod files;
mod invocation;
mod manage;
mod python;
mod reply;
mod resources;
mod schema;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::request::Parts;
use futures::FutureExt;
use futures::future::BoxFuture;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, InitializeResult, ListResourcesResult,
    ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse, ServerCapabilities,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio_util::sync::CancellationToken;

use crate::cli::ToolSet;
use crate::metrics::METRICS;
use crate::session::{Caller, Owner, Registry, Sandbox};
use arguments::Arguments;
pub use compat::check_environment;
use invocation::Invocation;
use schema::Schema;

struct Tool {
    name: &'static str,
    describe: fn(&Sandbox) -> Schema,
    call: for<'a> fn(&'a mut Invocation) -> BoxFuture<'a, anyhow::Result<CallToolResult>>,
}

const NATIVE: &[Tool] =
    &[python::RUN_PYTHON, python::GET_OUTPUT, manage::MANAGE_SESSION, files::READ_FILE, files::WRITE_FILE];

/// Where two sets share a name, the earlier wins.
const SETS: &[(ToolSet, &[Tool])] = &[
    (ToolSet::Native, NATIVE),
    (ToolSet::Pyodide, compat::pyodide::TOOLS),
    (ToolSet::E2b, compat::e2b::TOOLS),
    (ToolSet::Eryx, compat::eryx::TOOLS),
    (ToolSet::CodeExecution, compat::code_execution::TOOLS),
    (ToolSet::Scraper, compat::scraper::TOOLS),
];

fn tools_of(sets: &[ToolSet]) -> Vec<&'static Tool> {
    let chosen = SETS.iter().filter(|(set, _)| sets.contains(set) || sets.contains(&ToolSet::All));
    let mut names = std::collections::HashSet::new();
    chosen.flat_map(|(_, tools)| *tools).filter(|tool| names.insert(tool.name)).collect()
}

/// What a transport knows about a request.
#[derive(Clone)]
pub struct Origin {
    pub caller: Caller,
    /// Whether the client can receive notifications before the reply.
    pub streams: bool,
    /// Fires when the client cancels. Without it, rmcp's signal counts, which also fires on a disconnect.
    pub cancelled: Option<Arc<CancellationToken>>,
}

#[derive(Clone)]
pub struct Server {
    registry: Arc<Registry>,
    /// Absent on streamable HTTP, where each request carries its own.
    origin: Option<Origin>,
}

impl Server {
    pub fn new(registry: Arc<Registry>, origin: Option<Origin>) -> Self {
        Self { registry, origin }
    }

    fn origin(&self, context: &RequestContext<RoleServer>) -> Result<Origin, ErrorData> {
        let carried = || context.extensions.get::<Parts>()?.extensions.get::<Origin>();
        self.origin.as_ref().or_else(carried).cloned().ok_or_else(|| ErrorData::internal_error("unknown caller", None))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> InitializeResult {
        InitializeResult::new(ServerCapabilities::builder().enable_resources().enable_tools().build())
            .with_server_info(Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        self.registry.sandbox.broker.inner.settle().await;
        let listed = tools_of(&self.registry.sandbox.options.tools);
        let tools = listed.iter().map(|tool| (tool.describe)(&self.registry.sandbox).into_tool(tool.name));
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn list_resources(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        resources::list(self.registry.sandbox.broker.clone(), request.and_then(|request| request.cursor)).await
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        resources::read(&self.registry.sandbox.broker, request.uri).await.map(Into::into)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let listed = tools_of(&self.registry.sandbox.options.tools);
        let mut callable = listed.iter().copied().chain(tools_of(&[ToolSet::All]));
        let Some(tool) = callable.find(|tool| tool.name == request.name) else {
            let known: Vec<_> = listed.iter().map(|tool| tool.name).collect();
            let message = format!("unknown tool {:.80}; the tools are {}", request.name, known.join(", "));
            return Err(ErrorData::invalid_params(message, None));
        };
        let arguments = Arguments::new(request.arguments.unwrap_or_default());
        let mut invocation = Invocation::new(self.registry.clone(), self.origin(&context)?, arguments, context);
        let (_in_progress, began) = (self.registry.calls.token(), Instant::now());
        let work = async {
            // These two help a call in progress to its end.
            anyhow::ensure!(
                !self.registry.calls.is_closed() || matches!(tool.name, "get_output" | "manage_session"),
                "the server is shutting down and its sessions end with it, so this call was not run"
            );
            self.registry.count_call(invocation.caller.owner)?;
            (tool.call)(&mut invocation).await
        };
        // rmcp sends no reply for a handler that panics.
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        let outcome = outcome.map_err(|_| ErrorData::internal_error("a bug in pyodide-mcp ended this call", None))?;
        let mut result = outcome.unwrap_or_else(|error| reply::error(format!("Error: {error:#}")));
        let failed = result.is_error == Some(true);
        invocation.notes.extend(invocation.note_on_failure.take().filter(|_| failed));
        invocation.notes.iter().for_each(|note| reply::add_note(&mut result, note));
        record(tool.name, invocation.caller.owner, failed, began.elapsed());
        Ok(result.into())
    }
}

fn record(tool: &'static str, owner: Owner, failed: bool, took: Duration) {
    let outcome = if failed { "error" } else { "ok" };
    METRICS.calls.get_or_create(&[("tool", tool), ("outcome", outcome)]).inc();
    METRICS.durations.get_or_create(&[("tool", tool)]).observe(took.as_secs_f64());
    let owner = if let Owner::Token(index) = owner { index + 1 } else { 0 };
    tracing::debug!(tool, outcome, owner, milliseconds = took.as_millis() as u64, "call");
}
