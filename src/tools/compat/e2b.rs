//! The tool `run_code` of E2B's MCP server. It runs a cell in a fresh interpreter, and returns E2B's JSON.

use anyhow::Result;
use base64::prelude::*;
use rmcp::model::CallToolResult;
use serde_json::{Value, json};

use super::{describe_sandbox, drop_file_note};
use crate::picture;
use crate::session::{Caller, FailureKind, Outcome, Transcript};
use crate::text::capped::CappedText;
use crate::tools::hints::Effect;
use crate::tools::invocation::Invocation;
use crate::tools::schema::{ArgumentType, Schema};
use crate::tools::{Tool, Toolbox, reply};
use crate::wire::Task;

pub const TOOLS: &[Tool] = &[Tool {
    name: "run_code",
    title: "Run a Python cell afresh",
    effect: Effect::RunsPython,
    describe,
    call: |call| Box::pin(run_code(call)),
}];

fn describe(toolbox: &Toolbox, _: &Caller) -> Schema {
    Schema::new(format!(
        "Runs Python as a Jupyter cell, in a fresh interpreter each time. Returns JSON with its output, results \
         and error. {}",
        describe_sandbox(toolbox)
    ))
    .required("code", ArgumentType::Text, "The Python code.")
}

async fn run_code(invocation: &mut Invocation) -> Result<CallToolResult> {
    let code = invocation.arguments.required_text("code")?;
    let call = invocation.call_for_code(Task::RichCell, code)?;
    invocation.note_unknown_arguments();
    let temporary = invocation.toolbox.registry.create_temporary(&invocation.caller)?;
    let mut transcript = invocation.run(&temporary.session, call).await?;
    temporary.end().await;
    drop_file_note(&mut transcript);

    let budget = invocation.limits().max_output;
    let results = results(&mut transcript, budget).await;
    let [stdout, stderr, traceback] =
        CappedText::render_together([&transcript.stdout, &transcript.stderr, &transcript.traceback], budget);
    let [stdout, stderr] = [stdout, stderr].map(|text| if text.is_empty() { Vec::new() } else { vec![text] });
    let mut execution =
        json!({"stdout": stdout, "stderr": stderr, "results": results, "logs": {"stdout": stdout, "stderr": stderr}});
    let error = match transcript.outcome {
        Some(Outcome::Raised { name, message }) => Some((name, message)),
        Some(Outcome::Failed { fault, message }) => Some((exception_for(fault).into(), message)),
        Some(Outcome::Exited(status @ 1..)) => Some(("SystemExit".into(), status.to_string())),
        _ => None,
    };
    if let Some((name, value)) = error {
        execution["error"] =
            json!({"name": format!("{name:.200}"), "value": format!("{value:.2000}"), "traceback": traceback});
    }
    // The notes go inside the JSON. After it, where other replies have them, they would keep the JSON from parsing.
    let notes: Vec<_> = transcript.notes.iter().map(ToString::to_string).chain(invocation.notes.drain(..)).collect();
    if !notes.is_empty() {
        execution["notes"] = notes.into();
    }
    Ok(reply::text(format!("{execution:#}")))
}

/// Names the exception for a failure, as E2B reports every failure as an exception.
fn exception_for(fault: FailureKind) -> &'static str {
    match fault {
        FailureKind::Timeout => "TimeoutError",
        FailureKind::Interrupted => "KeyboardInterrupt",
        FailureKind::OutOfMemory => "MemoryError",
        FailureKind::NotRun | FailureKind::Other => "RuntimeError",
    }
}

/// Returns the values and pictures in the order in which they were shown. The values' texts share one `budget` of
/// characters, and their HTML shares another.
async fn results(transcript: &mut Transcript, budget: usize) -> Vec<Value> {
    let mut results = Vec::new();
    let (shown, mut html_chars_left) = (std::mem::take(&mut transcript.shown), budget);
    for value in &shown {
        let mut result = json!({"text": value.text.render(budget / shown.len())});
        match html_chars_left.checked_sub(value.html.chars()) {
            _ if value.html.chars() == 0 => {}
            Some(left) => (result["html"], html_chars_left) = (value.html.render(budget).into(), left),
            None => transcript.note(format!("Some HTML was left out: it is over {budget} characters (--max-output).")),
        }
        results.push((value.pictures_before, result));
    }
    for (position, picture) in picture::fit_all(std::mem::take(&mut transcript.pictures)).await.into_iter().enumerate()
    {
        match picture {
            Ok(picture) => {
                let format = picture.format.to_mime_type().trim_start_matches("image/");
                results.push((position, json!({format: BASE64_STANDARD.encode(&picture.bytes)})));
            }
            Err(error) => transcript.note(format!("A picture was left out: {error:#}.")),
        }
    }
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}
