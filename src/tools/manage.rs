//! The tool `manage_session`, which lists sessions, describes a session's variables, and interrupts, resets, copies or
//! closes a session. `undo.rs` has its actions on steps.

use anyhow::{Context, Result, ensure};
use rmcp::model::CallToolResult;

use super::hints::Effect;
use super::invocation::Invocation;
use super::python::session_help;
use super::schema::{ArgumentType, Schema};
use super::{Tool, reply, undo};
use crate::session::{Address, Call, NoSuchSession, Outcome, Session, SessionLocation, StopReason};
use crate::text::capped::CappedText;
use crate::wire::Task;

const ACTIONS: &[&str] = &["list", "variables", "interrupt", "reset", "fork", "close", "history", "undo", "redo"];
/// The most sleeping sessions that are listed with a name, and also the most with a handle.
const MAX_LISTED_SESSIONS: usize = 200;

pub const MANAGE_SESSION: Tool = Tool {
    name: "manage_session",
    title: "Manage sessions",
    effect: Effect::Overwrites,
    describe: |_, caller| {
        Schema::new(
            "Manages Python sessions. list shows them. variables describes those of one. interrupt stops the running \
             call and keeps the state. reset discards variables, imports and the working folder. fork copies a session \
             under a new name. close ends one. history lists a session's steps, the calls that could change something. \
             undo takes back the last step: its changes to the user's files, variables and the working folder. redo \
             takes back the last undo.",
        )
        .required("action", ArgumentType::OneOf(ACTIONS), "What to do.")
        .optional("session", ArgumentType::Text, session_help(caller))
        .optional("name", ArgumentType::Text, "For fork: the copy's name. Omit it to get a handle.")
        .optional(
            "step",
            ArgumentType::Integer,
            "For undo: go back to just before this step. For history: show its diff.",
        )
        .optional("path", ArgumentType::Text, "For undo: restore only this shared file or folder, and no variable.")
        .optional(
            "skip_changed",
            ArgumentType::Flag,
            "For undo and redo: leave files that something else has changed since, and do the rest.",
        )
        .optional(
            "permanent",
            ArgumentType::Flag,
            "For undo and redo: go on even if the disk has no room to reverse it.",
        )
    },
    call: |call| Box::pin(manage_session(call)),
};

async fn manage_session(invocation: &mut Invocation) -> Result<CallToolResult> {
    let action = invocation.arguments.choice("action", ACTIONS)?;
    let action = action.with_context(|| format!("`action` is required: one of {}", ACTIONS.join(", ")))?;
    let address = invocation.arguments.address("session")?;
    let copy_address = invocation.arguments.address("name")?;
    let names_other = copy_address != Address::Absent && copy_address != address;
    ensure!(
        !names_other || matches!(action, "fork" | "list"),
        "nothing was done, as `name` is only for the copy that fork makes; pass the session as `session`"
    );
    if undo::ACTIONS.contains(&action) {
        return undo::run(invocation, action, address).await.map(reply::text);
    }
    match action {
        "interrupt" | "reset" | "close" => invocation.refuse_unknown_arguments()?,
        _ => invocation.note_unknown_arguments(),
    }
    let (registry, caller) = (invocation.toolbox.registry.clone(), invocation.caller.clone());

    if action == "list" {
        return Ok(reply::text(list(invocation, &address).await));
    }
    if action == "variables" {
        return variables(invocation, &address).await.map(reply::text);
    }
    let missing_error = match &address {
        Address::Name(name) if name != "0" && action != "reset" => Some(NoSuchSession::Name(name.clone())),
        _ => None,
    };
    let session = match (registry.find(&caller, &address)?, missing_error) {
        (Some(session), missing_error) if action == "interrupt" => {
            return interrupt(invocation, &session, missing_error).await;
        }
        (Some(session), _) => session,
        (None, Some(missing_error)) => return Err(missing_error.into()),
        (None, None) => invocation.open(&address)?,
    };
    let name = session.name().to_owned();
    Ok(reply::text(match action {
        "interrupt" => return interrupt(invocation, &session, None).await,
        "reset" => {
            session.reset().await?;
            format!("Session {name} was reset.")
        }
        "fork" => {
            let copy = registry.fork(&caller, session, &copy_address).await?;
            invocation.notes.extend(copy.unread_notes());
            format!("Session {name} was copied. To use the copy, pass session \"{}\".", copy.name())
        }
        _ => {
            registry.close(&session).await?;
            format!("Session {name} was closed.")
        }
    }))
}

async fn variables(invocation: &mut Invocation, address: &Address) -> Result<String> {
    let session = match (invocation.find(address).await?, address) {
        (Some(session), _) => session,
        (None, Address::Name(name)) if name != "0" => return Err(NoSuchSession::Name(name.clone()).into()),
        (None, _) => return Ok("No variables.".into()),
    };
    let mut transcript = invocation
        .run_and_requeue_output(&session, Call::new(Task::Variables, Vec::new(), invocation.limits()))
        .await?;
    invocation.notes.extend(transcript.take_notes());
    if let Some(Outcome::Raised { message, .. } | Outcome::Failed { message, .. }) = transcript.outcome {
        anyhow::bail!(message);
    }
    let budget = invocation.limits().max_output;
    let mut text = CappedText::new(budget);
    text.push(&transcript.payload.context("the session gave no answer")?.0);
    Ok(text.render(budget))
}

/// Interrupts the session's call, or else its shell's command. `missing_error` is the error if the session does not
/// exist.
async fn interrupt(
    invocation: &Invocation,
    session: &Session,
    missing_error: Option<NoSuchSession>,
) -> Result<CallToolResult> {
    let name = session.name();
    if let Some(call) = session.current_call() {
        session.cancel(&call, StopReason::Interrupted);
        invocation.wait_for(&call).await;
        return Ok(reply::text(format!("Interrupted the call in session {name}.")));
    }
    if session.terminal.is_busy() {
        session.terminal.open()?.send(crate::broker::terminal::INTERRUPT)?;
        return Ok(reply::text(format!("Sent Ctrl-C to the shell's command in session {name}.")));
    }
    match (invocation.toolbox.registry.location(session).await?, missing_error) {
        (None, Some(missing_error)) => Err(missing_error.into()),
        (Some(SessionLocation::OnAnotherServer), _) => {
            anyhow::bail!("session {name} is awake on another server, and only that one can interrupt its calls")
        }
        _ => Ok(reply::text(format!("Session {name} has no call to interrupt."))),
    }
}

async fn list(invocation: &mut Invocation, given: &Address) -> String {
    let (registry, caller) = (&invocation.toolbox.registry, &invocation.caller);
    let saved = registry.list_saved(caller, given, MAX_LISTED_SESSIONS).await.unwrap_or_else(|error| {
        invocation.notes.push(format!("Sleeping sessions are not shown: {error:#}."));
        Vec::new()
    });
    if saved.len() >= MAX_LISTED_SESSIONS {
        invocation
            .notes
            .push(format!("Of sleeping names and handles, only the latest {MAX_LISTED_SESSIONS} are shown."));
    }
    let awake = registry.list(caller, given);
    let mut lines: Vec<_> = awake.iter().map(|session| describe(session)).collect();
    for listed in &saved {
        let location = match registry.location_of(listed) {
            SessionLocation::OnAnotherServer => "on another server",
            SessionLocation::Here | SessionLocation::Asleep => "asleep",
        };
        match &listed.record {
            Ok(record) if awake.iter().any(|session| session.name() == record.name) => {}
            Ok(record) => lines.push(format!(
                "{}: {location}, idle for {} s, {} call(s)",
                record.name,
                record.unused_for().as_secs(),
                record.calls
            )),
            Err(unreadable) => lines.push(format!("A session cannot be resumed: {unreadable}.")),
        }
    }
    if lines.is_empty() { "No sessions.".into() } else { lines.join("\n") }
}

fn describe(session: &Session) -> String {
    format!("{}: {}, {} call(s)", session.name(), session.activity(), session.calls())
}
