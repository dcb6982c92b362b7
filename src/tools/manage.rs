//! `manage_session`.

use anyhow::{Context, Result};
use rmcp::model::CallToolResult;

use super::python::{SESSION_HELP, SHELL_STATUS};
use super::schema::{Kind, Schema};
use super::{Invocation, Tool, reply};
use crate::session::{Address, Session, Stop};

const ACTIONS: &[&str] = &["list", "interrupt", "reset", "fork", "close"];

pub const MANAGE_SESSION: Tool = Tool {
    name: "manage_session",
    describe: |_| {
        Schema::new(
            "Manages Python sessions. list shows them. interrupt stops the running call and keeps the state. \
             reset discards variables, imports and the working folder. fork copies a session under a new name. \
             close ends one.",
        )
        .required("action", Kind::OneOf(ACTIONS), "What to do.")
        .optional("session", Kind::Text, SESSION_HELP)
        .optional("name", Kind::Text, "For fork: the copy's name. Omit it to get a handle.")
    },
    call: |call| Box::pin(manage_session(call)),
};

async fn manage_session(invocation: &mut Invocation) -> Result<CallToolResult> {
    let action = invocation.arguments.choice("action", ACTIONS)?;
    let action = action.with_context(|| format!("`action` is required: one of {}", ACTIONS.join(", ")))?;
    let address = invocation.arguments.address("session")?;
    let copy_address = invocation.arguments.address("name")?;
    invocation.note_unknown_arguments();
    let (registry, caller) = (invocation.toolbox.registry.clone(), invocation.caller);

    if action == "list" {
        let lines: Vec<_> = registry.list(caller, &address).iter().map(|session| describe(session)).collect();
        return Ok(reply::text(if lines.is_empty() { "No sessions.".into() } else { lines.join("\n") }));
    }
    let session = match (registry.find(caller, &address)?, &address) {
        (Some(session), _) => session,
        (None, Address::Name(name)) if name != "0" && action != "reset" => {
            anyhow::bail!("there is no session named {name:?}; the action \"list\" shows those that exist")
        }
        (None, _) => invocation.open(&address)?,
    };
    let name = session.name();
    Ok(reply::text(match action {
        "interrupt" => match session.current_call() {
            Some(call) => {
                session.cancel(&call, Stop::Interrupted);
                invocation.wait_for(&call).await;
                format!("Interrupted the call in session {name}.")
            }
            None if session.terminal.is_busy() => {
                session.terminal.open()?.send(crate::broker::terminal::INTERRUPT)?;
                format!("Sent Ctrl-C to the shell's command in session {name}.")
            }
            None => format!("Session {name} has no call to interrupt."),
        },
        "reset" => {
            session.reset().await;
            format!("Session {name} was reset.")
        }
        "fork" => {
            let copy = registry.fork(caller, &session, &copy_address).await?;
            format!("Session {name} was copied. To use the copy, pass session \"{}\".", copy.name())
        }
        _ => {
            registry.close(&session).await;
            format!("Session {name} was closed.")
        }
    }))
}

fn describe(session: &Session) -> String {
    let activity = match session.current_call() {
        Some(call) => call.status(),
        None if session.terminal.is_busy() => SHELL_STATUS.into(),
        None => format!("idle for {} s", session.idle_for().unwrap_or_default().as_secs()),
    };
    format!("{}: {activity}, {} call(s)", session.name(), session.calls())
}
