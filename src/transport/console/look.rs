//! A session's variables, and the files in one folder. Looking makes no session, and takes nothing from one: what it
//! has to tell still goes to its client.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::Json;
use axum::extract::{Query, State};
use axum::response::Response;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::Console;
use crate::broker::Content;
use crate::session::{Call, NoSuchSession, Outcome, SessionGuard};
use crate::transport::choice::ChosenSession;
use crate::wire::{Listing, Task};

/// A look does not queue behind a longer call than this, as it would hold one of the browser's few connections.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_FILES: usize = 1000;
const MAX_VARIABLES: usize = 200_000;

#[derive(Deserialize)]
pub struct Wanted {
    folder: String,
}

/// `variables` and `files` are each a text that says why they cannot be shown, or else a list.
pub async fn look(
    State(console): State<Arc<Console>>,
    chosen: ChosenSession,
    Query(Wanted { folder }): Query<Wanted>,
) -> Result<Json<Value>, Response> {
    console.count_call(chosen.caller.owner)?;
    let session = idle_session(&console, &chosen).await;
    let ask = async |task| match &session {
        Ok(Some(session)) => payload_of(&console, session, task).await.map(Some),
        Ok(None) => Ok(None),
        Err(error) => bail!("{error:#}"),
    };

    let variables = ask(Task::Variables).await.map(|payload| {
        let (text, _) = payload.unwrap_or_default();
        let text = String::from_utf8_lossy(&text[..text.len().min(MAX_VARIABLES)]);
        json!(Vec::from_iter(text.lines().filter(|line| *line != "No variables.")))
    });
    let files = async {
        let mut listing: Listing = match console.toolbox.mounts_of(&chosen.caller).locate(&folder) {
            Some((mount, inner)) => match spawn_blocking(move || mount.read(&inner, 0, 0)).await?? {
                Content::Folder(listing) => listing,
                Content::File(..) => bail!("it is not a folder"),
            },
            None => match ask(Task::ReadFile { path: folder.clone(), offset: 0, limit: 0 }).await? {
                Some((json, None)) => serde_json::from_slice(&json)?,
                Some((_, Some(_))) => bail!("it is not a folder"),
                None => Listing::new(),
            },
        };
        listing.sort();
        let more = listing.len().saturating_sub(MAX_FILES);
        listing.truncate(MAX_FILES);
        Ok(json!({"entries": listing, "more": more}))
    };
    let [variables, files] =
        [variables, files.await].map(|part| part.unwrap_or_else(|error| format!("{error:#}").into()));
    Ok(Json(json!({"exists": !matches!(session, Ok(None)), "variables": variables, "files": files})))
}

/// None if it does not exist.
async fn idle_session(console: &Console, chosen: &ChosenSession) -> anyhow::Result<Option<SessionGuard>> {
    let find = async {
        let Some(session) = console.toolbox.registry.find(&chosen.caller, &chosen.address)? else { return Ok(None) };
        let calls_end = async {
            while let Some(call) = session.current_call() {
                call.ended().await;
            }
        };
        tokio::time::timeout(PATIENCE, calls_end).await.ok().context("the session is running a call")?;
        session.wake(true).await.map(|()| Some(session))
    };
    match find.await {
        Err(error) if error.is::<NoSuchSession>() => Ok(None),
        found => found,
    }
}

async fn payload_of(console: &Console, session: &SessionGuard, task: Task) -> anyhow::Result<(Bytes, Option<u64>)> {
    let call = Call::new(task, Vec::new(), console.toolbox.limits);
    let transcript = session.run_aside(call, "A look from the console").await?;
    if let Some(Outcome::Raised { message, .. } | Outcome::Failed { message, .. }) = transcript.outcome {
        bail!("{message:.300}");
    }
    transcript.payload.context("the session gave no answer")
}
