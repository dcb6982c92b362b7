//! `eryx serve`.

use anyhow::Result;
use rmcp::model::CallToolResult;

use super::{default_session, surroundings};
use crate::session::{Call, Sandbox};
use crate::tools::schema::{Kind, Schema};
use crate::tools::{Invocation, Tool, reply};
use crate::wire::Task;

pub const TOOLS: &[Tool] = &[Tool { name: "run_python", describe, call: |call| Box::pin(run_python(call)) }];

fn describe(sandbox: &Sandbox) -> Schema {
    let description = format!(
        "Runs Python and returns what it prints. Variables, functions and imports last between calls. {}",
        surroundings(sandbox)
    );
    let timeout = sandbox.options.default_timeout().as_millis();
    Schema::new(sandbox.broker.inner.append_to(description)).required("code", Kind::Text, "The Python code.").optional(
        "timeout_ms",
        Kind::Integer,
        format!("The time limit of this call. Default {timeout}."),
    )
}

async fn run_python(invocation: &mut Invocation) -> Result<CallToolResult> {
    let code = invocation.arguments.required_text("code")?;
    let mut call = Call::new(Task::Cell { packages: Vec::new() }, code, invocation.options());
    call.timeout = invocation.time_limit("timeout_ms", call.timeout)?;
    invocation.note_unknown_arguments();

    let session = invocation.open(&default_session())?;
    let transcript = invocation.run(&session, call).await?;
    let mut result = reply::from_transcripts(&[transcript], invocation.options().max_output).await;
    result.is_error = Some(false);
    Ok(result)
}
