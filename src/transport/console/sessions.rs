//! The sessions that the console may open, and what its buttons do to one.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Console, conflict};
use crate::session::{ConnectionId, Owner, Scope, Session, SessionLocation, Stop};
use crate::transport::choice::ChosenSession;

const MAX_ASLEEP: usize = 100;

/// The fields of `place` are those by which a request chooses it.
#[derive(Serialize)]
struct Entry {
    place: Place,
    activity: String,
}

#[derive(Serialize, PartialEq)]
struct Place {
    session: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connection: Option<String>,
}

fn describe(session: &Session) -> Entry {
    let mut place = Place { session: session.name().into(), workspace: None, stream: None, connection: None };
    match session.scope() {
        Scope::Workspace(workspace) => place.workspace = Some(workspace.name().into()),
        Scope::Connection(ConnectionId::Sse(number)) => place.stream = Some(number.to_string()),
        Scope::Connection(ConnectionId::Streamable(number)) => place.connection = Some(number.to_string()),
        Scope::Connection(ConnectionId::Stdio) | Scope::Owner => {}
    }
    Entry { place, activity: session.activity() }
}

pub async fn list(State(console): State<Arc<Console>>, chosen: ChosenSession) -> Result<Json<Value>, Response> {
    let (registry, caller) = (&console.toolbox.registry, chosen.caller);
    console.count_call(caller.owner)?;
    // Without tokens all clients are one owner, and only a connection or a handle keeps one from another's session.
    // Where strangers can connect, so does a workspace's name.
    let is_own_workspace = |name: &str| caller.workspace.as_ref().is_some_and(|own| own.name() == name);
    let is_shown = |entry: &Entry| match &entry.place.workspace {
        _ if caller.owner != Owner::Local => true,
        Some(name) => console.setting.is_private || is_own_workspace(name),
        None => false,
    };

    let mut entries: Vec<_> = registry.awake_of(caller.owner).iter().map(|session| describe(session)).collect();
    let saved = registry.saved_of(caller.owner, MAX_ASLEEP).await;
    let trouble = saved.as_ref().err().map(|error| format!("Sleeping sessions are not shown: {error:#}."));
    for listed in saved.unwrap_or_default() {
        let activity = match registry.location_of(&listed) {
            SessionLocation::OnAnotherServer => "on another server",
            SessionLocation::Here | SessionLocation::Asleep => "asleep",
        };
        let Ok(record) = listed.record else { continue };
        let place = Place { session: record.name, workspace: record.workspace, stream: None, connection: None };
        if entries.iter().all(|entry| entry.place != place) {
            entries.push(Entry { place, activity: activity.into() });
        }
    }
    entries.retain(is_shown);
    Ok(Json(json!({"sessions": entries, "trouble": trouble})))
}

pub async fn reset(State(console): State<Arc<Console>>, chosen: ChosenSession) -> Result<StatusCode, Response> {
    console.count_call(chosen.caller.owner)?;
    if let Some(session) = console.toolbox.registry.find(&chosen.caller, &chosen.address).map_err(conflict)? {
        session.reset().await.map_err(conflict)?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Stops the running call, whoever made it. Says whether there was one.
pub async fn interrupt(State(console): State<Arc<Console>>, chosen: ChosenSession) -> Result<Json<bool>, Response> {
    console.count_call(chosen.caller.owner)?;
    let session = console.toolbox.registry.find(&chosen.caller, &chosen.address).map_err(conflict)?;
    let Some((call, session)) = session.and_then(|session| Some((session.current_call()?, session))) else {
        return Ok(Json(false));
    };
    session.cancel(&call, Stop::Interrupted);
    Ok(Json(true))
}
