//! `eryx serve`.

use anyhow::Result;
use rmcp::model::CallToolResult;

use super::{default_session, surroundings};
use crate::session::{Call, Caller};
use crate::tools::hints::Effect;
use crate::tools::invocation::Invocation;
use crate::tools::schema::{Kind, Schema};
use crate::tools::{Tool, Toolbox, reply};
use crate::wire::Task;

pub const TOOLS: &[Tool] = &[Tool {
    name: "run_python",
    title: "Run Python",
    effect: Effect::RunsPython,
    describe,
    call: |call| Box::pin(run_python(call)),
}];

fn describe(toolbox: &Toolbox, _: &Caller) -> Schema {
    let description = format!(
        "Runs Python and returns what it prints. Variables, functions and imports last between calls. {}",
        surroundings(toolbox)
    );
    let timeout = toolbox.limits.default_timeout().as_millis();
    Schema::new(toolbox.broker.inner.append_to(description)).required("code", Kind::Text, "The Python code.").optional(
        "timeout_ms",
        Kind::Integer,
        format!("The time limit of this call. Default {timeout}."),
    )
}

async fn run_python(invocation: &mut Invocation) -> Result<CallToolResult> {
    let code = invocation.arguments.required_text("code")?;
    let mut call = Call::new(Task::Cell { packages: Vec::new() }, code, invocation.limits());
    call.timeout = invocation.time_limit("timeout_ms", call.timeout)?;
    invocation.note_unknown_arguments();

    let session = invocation.open(&default_session())?;
    let mut transcript = invocation.run(&session, call).await?;
    invocation.say_how_to_get_files(&session, &mut transcript).await;
    let mut result = reply::from_transcripts(&[transcript], invocation.limits().max_output).await;
    result.is_error = Some(false);
    Ok(result)
}
