//! The routes under `/console/runs`. A run is one execution of a cell in the console. The page chooses each run's id,
//! starts the run, and polls it until it has ended. Each run belongs to an owner (whoever holds one token).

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
use crate::session::{Call, Outcome, Owner, Session, StopReason, Timeline};
use crate::transport::auth::guard::refuse;
use crate::transport::extractors::RequestedSession;
use crate::wire::Task;

const MAX_ID_BYTES: usize = 64;
const MAX_CODE_BYTES: usize = 1 << 20;
/// How long a poll waits for the run to end, and so how often the page gets live output.
const POLL_TIMEOUT: Duration = Duration::from_millis(250);
/// How long an ended run is kept for a page that is away.
const RESULT_LIFETIME: Duration = Duration::from_secs(3600);
/// The memory that one owner's ended runs may hold. Past it, the owner's oldest run is forgotten.
const MAX_OWNER_BYTES: usize = 64 << 20;
/// The memory that all ended runs may hold. Past it, the oldest run is forgotten.
const MAX_TOTAL_BYTES: usize = 512 << 20;
/// What each ended run counts for besides its code and output, which bounds the number of ended runs.
const RUN_OVERHEAD_BYTES: usize = 256 << 10;

/// All runs, oldest first. `--max-queued` bounds the number of runs that have not ended.
#[derive(Default)]
pub struct Runs(Mutex<Vec<Run>>);

struct Run {
    owner: Owner,
    id: String,
    call: Arc<Call>,
    session: std::sync::Weak<Session>,
    /// The memory that the run counts for, or 0 until the run has ended.
    bytes: usize,
    /// Ends the task that would forget the run after `RESULT_LIFETIME`, if the run is forgotten earlier.
    _cancels_expiry: DropGuard,
}

/// The body of the request that starts a run.
#[derive(Deserialize)]
pub struct RunRequest {
    code: String,
    /// The time limit, in seconds.
    timeout: f64,
}

impl Runs {
    fn find(&self, owner: Owner, id: &str) -> Result<(Arc<Call>, Option<Arc<Session>>), Response> {
        let runs = self.0.lock();
        let run = runs.iter().find(|run| run.owner == owner && run.id == id);
        run.map(|run| (run.call.clone(), run.session.upgrade()))
            .ok_or_else(|| refuse(StatusCode::NOT_FOUND, "the server has no record of that run"))
    }

    /// Records the memory that the ended `call` holds, and forgets the oldest ended runs until the limits are met.
    fn record_size_and_evict(&self, owner: Owner, call: &Arc<Call>, code_bytes: usize) {
        let mut runs = self.0.lock();
        let Some(ended) = runs.iter_mut().find(|run| Arc::ptr_eq(&run.call, call)) else { return };
        ended.bytes = RUN_OVERHEAD_BYTES + code_bytes + call.transcript.lock().bytes_held();
        for (only_owner, max_bytes) in [(Some(owner), MAX_OWNER_BYTES), (None, MAX_TOTAL_BYTES)] {
            let counts = |run: &Run| run.bytes > 0 && only_owner.is_none_or(|owner| run.owner == owner);
            while runs.iter().filter(|run| counts(run)).map(|run| run.bytes).sum::<usize>() > max_bytes
                && let Some(oldest) = runs.iter().position(|run| counts(run) && !Arc::ptr_eq(&run.call, call))
            {
                runs.remove(oldest);
            }
        }
    }
}

/// Starts the run `id`. A run that already exists is not started again, as a browser may repeat a request.
pub async fn start(
    State(console): State<Arc<Console>>,
    Path(id): Path<String>,
    RequestedSession { caller, address }: RequestedSession,
    body: Bytes,
) -> Result<StatusCode, Response> {
    let (registry, limits, owner) = (&console.toolbox.registry, console.toolbox.limits, caller.owner);
    let bad_request = |reason: String| refuse(StatusCode::BAD_REQUEST, reason);
    let RunRequest { code, timeout } = serde_json::from_slice(&body).map_err(|error| bad_request(error.to_string()))?;
    if code.len() > MAX_CODE_BYTES || id.len() > MAX_ID_BYTES {
        return Err(bad_request("a cell may hold 1 MiB; upload large data as a file".into()));
    }
    let timeout = Duration::try_from_secs_f64(timeout)
        .ok()
        .filter(|timeout| !timeout.is_zero() && *timeout <= limits.max_timeout);
    let timeout = timeout.ok_or_else(|| {
        bad_request(format!("the time limit must be above 0 and at most {:?} (--max-timeout)", limits.max_timeout))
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
        _cancels_expiry: forgotten.clone().drop_guard(),
    });
    tokio::spawn(forgotten.run_until_cancelled_owned(async move {
        call.ended().await;
        drop((session, in_progress));
        console.runs.record_size_and_evict(owner, &call, code_bytes);
        tokio::time::sleep(RESULT_LIFETIME).await;
        console.runs.0.lock().retain(|run| !Arc::ptr_eq(&run.call, &call));
    }));
    Ok(StatusCode::NO_CONTENT)
}

/// Returns all that the run has produced so far, so that a lost reply does no harm.
pub async fn poll(
    State(console): State<Arc<Console>>,
    Extension(owner): Extension<Owner>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Response> {
    let (call, _) = console.runs.find(owner, &id)?;
    let _ = tokio::time::timeout(POLL_TIMEOUT, call.ended()).await;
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
    add("failure", outcome.message().unwrap_or_default());
    // The page shows the files themselves.
    let notes = transcript.notes.iter().filter(|note| !note.only_names_new_content());
    notes.for_each(|note| add("note", note.to_string()));
    transcript.written.iter().for_each(|path| add("file", path.clone()));
    let raised = match outcome {
        Outcome::Raised { name, message } => Some([format!("{name:.200}"), format!("{message:.2000}")]),
        _ => None,
    };
    Ok(Json(json!({"outputs": outputs, "raised": raised})))
}

/// Interrupts the run `id`.
pub async fn stop(
    State(console): State<Arc<Console>>,
    Extension(owner): Extension<Owner>,
    Path(id): Path<String>,
) -> Result<StatusCode, Response> {
    if let (call, Some(session)) = console.runs.find(owner, &id)? {
        session.cancel(&call, StopReason::Interrupted);
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Returns one of the run's pictures as an output of its own, checked and shrunk as a picture for a model is.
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
