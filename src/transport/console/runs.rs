//! The cells that the console runs. The page names each run, and asks how it stands until it has ended.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use base64::prelude::*;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Console, conflict};
use crate::picture;
use crate::session::{Call, Outcome, Owner, Session, Stop, Timeline};
use crate::transport::auth::guard::refuse;
use crate::transport::choice::ChosenSession;
use crate::wire::Task;

const MAX_ID: usize = 64;
const MAX_CODE: usize = 1 << 20;
/// How long the page's question waits for the run to end. This is also the pace of live output.
const POLL: Duration = Duration::from_millis(250);
/// How long a result is kept for a page that is away.
const KEPT: Duration = Duration::from_secs(3600);
/// Of ended runs. Past either, the oldest is forgotten.
const MAX_OWNER_BYTES: usize = 64 << 20;
const MAX_BYTES: usize = 512 << 20;
/// The least that an ended run counts for, which also bounds their number.
const LEAST_BYTES: usize = 256 << 10;

/// The oldest comes first. Those that have not ended are bounded by `--max-queued`.
#[derive(Default)]
pub struct Runs(Mutex<Vec<Run>>);

struct Run {
    owner: Owner,
    id: String,
    call: Arc<Call>,
    session: std::sync::Weak<Session>,
    /// 0 until it has ended.
    bytes: usize,
    _stops_timer: DropGuard,
}

#[derive(Deserialize)]
pub struct Cell {
    code: String,
    /// In seconds.
    timeout: f64,
}

impl Runs {
    fn find(&self, owner: Owner, id: &str) -> Result<(Arc<Call>, Option<Arc<Session>>), Response> {
        let runs = self.0.lock();
        let run = runs.iter().find(|run| run.owner == owner && run.id == id);
        run.map(|run| (run.call.clone(), run.session.upgrade()))
            .ok_or_else(|| refuse(StatusCode::NOT_FOUND, "the server has no record of that run"))
    }

    /// Counts what `call` holds now that it has ended, and makes room for that.
    fn weigh(&self, owner: Owner, call: &Arc<Call>, code_bytes: usize) {
        let mut runs = self.0.lock();
        let Some(ended) = runs.iter_mut().find(|run| Arc::ptr_eq(&run.call, call)) else { return };
        ended.bytes = LEAST_BYTES + code_bytes + call.transcript.lock().bytes_held();
        for (whose, most) in [(Some(owner), MAX_OWNER_BYTES), (None, MAX_BYTES)] {
            let counts = |run: &Run| run.bytes > 0 && whose.is_none_or(|owner| run.owner == owner);
            while runs.iter().filter(|run| counts(run)).map(|run| run.bytes).sum::<usize>() > most
                && let Some(oldest) = runs.iter().position(|run| counts(run) && !Arc::ptr_eq(&run.call, call))
            {
                runs.remove(oldest);
            }
        }
    }
}

/// A run that is already there is not begun again, as a browser may repeat a request.
pub async fn start(
    State(console): State<Arc<Console>>,
    Path(id): Path<String>,
    ChosenSession { caller, address }: ChosenSession,
    body: Bytes,
) -> Result<StatusCode, Response> {
    let (registry, limits, owner) = (&console.toolbox.registry, console.toolbox.limits, caller.owner);
    let bad = |reason: String| refuse(StatusCode::BAD_REQUEST, reason);
    let Cell { code, timeout } = serde_json::from_slice(&body).map_err(|error| bad(error.to_string()))?;
    if code.len() > MAX_CODE || id.len() > MAX_ID {
        return Err(bad("a cell may hold 1 MiB; upload large data as a file".into()));
    }
    let timeout = Duration::try_from_secs_f64(timeout).ok().filter(|it| !it.is_zero() && *it <= limits.max_timeout);
    let timeout = timeout.ok_or_else(|| {
        bad(format!("the time limit must be above 0 and at most {:?} (--max-timeout)", limits.max_timeout))
    })?;
    if console.runs.0.lock().iter().any(|run| run.owner == owner && run.id == id) {
        return Ok(StatusCode::NO_CONTENT);
    }
    if registry.calls.is_closed() {
        return Err(refuse(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down"));
    }
    console.count_call(owner)?;

    let code_bytes = code.len();
    let mut call = Call::new(Task::Cell { packages: Vec::new() }, code, limits);
    (call.timeout, call.keeps_timeline, call.is_background) = (timeout, true, true);
    let (session, _) = registry.open(&caller, &address).map_err(conflict)?;
    let call = session.submit(call).map_err(conflict)?;
    let (in_progress, forgotten) = (registry.calls.token(), CancellationToken::new());
    console.runs.0.lock().push(Run {
        owner,
        id,
        call: call.clone(),
        session: Arc::downgrade(&*session),
        bytes: 0,
        _stops_timer: forgotten.clone().drop_guard(),
    });
    tokio::spawn(forgotten.run_until_cancelled_owned(async move {
        call.ended().await;
        drop((session, in_progress));
        console.runs.weigh(owner, &call, code_bytes);
        tokio::time::sleep(KEPT).await;
        console.runs.0.lock().retain(|run| !Arc::ptr_eq(&run.call, &call));
    }));
    Ok(StatusCode::NO_CONTENT)
}

/// All that the run has produced so far, so that a reply which is lost does no harm.
pub async fn follow(
    State(console): State<Arc<Console>>,
    Extension(owner): Extension<Owner>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Response> {
    let (call, _) = console.runs.find(owner, &id)?;
    let _ = tokio::time::timeout(POLL, call.ended()).await;
    let (status, limit) = (call.status(), console.toolbox.limits.max_output);
    let transcript = call.transcript.lock();
    let mut outputs = Vec::from_iter(transcript.timeline.iter().flat_map(Timeline::pieces).map(|piece| json!(piece)));
    let Some(outcome) = &transcript.outcome else { return Ok(Json(json!({"status": status, "outputs": outputs}))) };

    let mut add = |kind: &str, text: String| {
        if !text.is_empty() {
            outputs.push(json!({"kind": kind, "text": text}));
        }
    };
    add("value", transcript.value.render(limit));
    add("traceback", transcript.traceback.render(limit));
    add("failure", outcome.words().unwrap_or_default());
    // The page shows the files themselves.
    let notes = transcript.notes.iter().filter(|note| !note.lists_files());
    notes.for_each(|note| add("note", note.to_string()));
    transcript.written.iter().for_each(|path| add("file", path.clone()));
    let raised = match outcome {
        Outcome::Raised { name, message } => Some([format!("{name:.200}"), format!("{message:.2000}")]),
        _ => None,
    };
    Ok(Json(json!({"outputs": outputs, "raised": raised})))
}

pub async fn stop(
    State(console): State<Arc<Console>>,
    Extension(owner): Extension<Owner>,
    Path(id): Path<String>,
) -> Result<StatusCode, Response> {
    if let (call, Some(session)) = console.runs.find(owner, &id)? {
        session.cancel(&call, Stop::Interrupted);
    }
    Ok(StatusCode::NO_CONTENT)
}

/// As an output of its own. It is checked and made small, as one for a model is.
pub async fn picture(
    State(console): State<Arc<Console>>,
    Extension(owner): Extension<Owner>,
    Path((id, number)): Path<(String, usize)>,
) -> Result<Json<Value>, Response> {
    console.count_call(owner)?;
    let bytes = console.runs.find(owner, &id)?.0.transcript.lock().pictures.get(number).cloned();
    let bytes = bytes.ok_or_else(|| refuse(StatusCode::NOT_FOUND, "that run has no such picture"))?;
    Ok(Json(match picture::fit_all(vec![bytes]).await.remove(0) {
        Ok(picture) => {
            let (media_type, data) = (picture.format.to_mime_type(), BASE64_STANDARD.encode(&picture.bytes));
            json!({"kind": "picture", "type": media_type, "text": data})
        }
        Err(error) => json!({"kind": "note", "text": format!("A picture was left out: {error:#}.")}),
    }))
}
