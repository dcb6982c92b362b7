//! One `tools/call` in progress.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::arguments::Arguments;
use super::origin::Origin;
use super::pace::Pace;
use super::{Tool, Toolbox};
use crate::broker::Mounts;
use crate::config::Limits;
use crate::session::{
    Address, Call, Caller, Fault, NoSuchSession, Outcome, ProgressReader, RequeuedOutput, Session, SessionGuard,
    StateNotePolicy, Stop, Transcript,
};
use crate::wire::Task;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub struct Invocation {
    pub toolbox: Arc<Toolbox>,
    pub caller: Caller,
    pub arguments: Arguments,
    /// Added to the reply, whether the tool succeeds or not.
    pub notes: Vec<String>,
    /// See [`Call::note_on_state`]. It is a block of its own, so that a program which reads the first gets the same text
    /// on every connection.
    pub note_on_state: OnceLock<String>,
    /// See [`Origin::public_url`].
    pub public_url: Option<Arc<str>>,
    tool: &'static Tool,
    streams: bool,
    pace: Arc<Pace>,
    turn: Option<OwnedSemaphorePermit>,
    cancelled: Arc<CancellationToken>,
    context: RequestContext<RoleServer>,
}

impl Invocation {
    pub(super) fn new(
        tool: &'static Tool,
        toolbox: Arc<Toolbox>,
        origin: Origin,
        arguments: Arguments,
        context: RequestContext<RoleServer>,
    ) -> Self {
        let cancelled = origin.cancelled.unwrap_or_else(|| context.ct.clone().into());
        Self {
            toolbox,
            caller: origin.caller,
            arguments,
            notes: Vec::new(),
            note_on_state: OnceLock::new(),
            public_url: origin.public_url,
            tool,
            streams: origin.streams,
            pace: origin.pace,
            turn: None,
            cancelled,
            context,
        }
    }

    pub fn limits(&self) -> Limits {
        self.toolbox.limits
    }

    pub fn mounts(&self) -> Mounts {
        self.toolbox.mounts_of(&self.caller)
    }

    /// The time limit that the argument `name` asks for, within the server's ceiling.
    pub fn time_limit(&mut self, name: &str, default: Duration) -> anyhow::Result<Duration> {
        let asked = self.arguments.millis(name)?.filter(|limit| !limit.is_zero());
        let ceiling = self.limits().max_timeout;
        if asked > Some(ceiling) {
            let ceiling = ceiling.as_millis();
            self.notes.push(format!("{name} was lowered to this server's ceiling, {ceiling} (--max-timeout)."));
        }
        Ok(asked.unwrap_or(default).min(ceiling))
    }

    /// Tells the caller of arguments that the tool does not have. Some clients add their own, so they are no error.
    pub fn note_unknown_arguments(&mut self) {
        let unread = self.arguments.unread();
        if !unread.is_empty() {
            self.notes.push(format!("Ignored, as this tool has no such argument: {}.", unread.join(", ")));
        }
    }

    /// For a tool that destroys something. An argument that it ignored could have been meant to choose what.
    pub fn refuse_unknown_arguments(&mut self) -> anyhow::Result<()> {
        let unknown = self.arguments.unread_instructions();
        anyhow::ensure!(
            unknown.is_empty(),
            "nothing was changed, as this tool has no such argument: {}. Its arguments are {}",
            unknown.join(", "),
            (self.tool.describe)(&self.toolbox, &self.caller).argument_names().join(", ")
        );
        self.note_unknown_arguments();
        Ok(())
    }

    /// The session at `address`, made if need be.
    pub fn open(&mut self, address: &Address) -> anyhow::Result<SessionGuard> {
        let (session, has_new_handle) = self.toolbox.registry.open(&self.caller, address)?;
        if has_new_handle {
            self.notes
                .push(format!("New session. To keep its state, pass session \"{}\" in later calls.", session.name()));
        }
        Ok(session)
    }

    /// Whether the reply would reach nobody. On a connection, hanging up on one request does not cancel it.
    pub fn is_reply_unwanted(&self) -> bool {
        self.cancelled.is_cancelled() || self.context.ct.is_cancelled()
    }

    fn submit(&self, session: &Session, mut call: Call) -> anyhow::Result<Arc<Call>> {
        // These are the calls whose outcome depends on the session's variables or on its working folder.
        if matches!(call.task, Task::Cell { .. } | Task::WriteFile { .. } | Task::ReadFile { .. }) {
            call.state_note_policy =
                self.caller.connection.map_or(StateNotePolicy::AfterLongPause, StateNotePolicy::OnFirstUseBy);
        }
        session.submit(call)
    }

    /// Runs `call` to its end. If the client cancels, so is the call.
    pub async fn run(&self, session: &Session, call: Call) -> anyhow::Result<Transcript> {
        let call = self.submit(session, call)?;
        if !self.wait_for(&call).await {
            session.cancel(&call, Stop::Cancelled);
            call.ended().await;
        }
        let transcript = call.transcript.lock().take();
        if let Some(Outcome::Failed { fault: Fault::NotRun, message }) = transcript.outcome {
            anyhow::bail!(message);
        }
        if let Some(note) = call.note_on_state.get() {
            self.note_on_state.get_or_init(|| note.to_string());
        }
        if self.is_reply_unwanted() {
            // Its own output goes with it, but not what came before, nor what it has to say of the session's state.
            let notes = transcript.notes.iter().filter(|note| !note.lists_files());
            let notes = notes.chain(call.note_on_state.get());
            let inherited = std::mem::take(&mut *call.inherited.lock());
            session.requeue(inherited.with_notes(notes.map(|note| note.clone().about("A cancelled call")).collect()));
        }
        Ok(transcript)
    }

    /// The same for a tool whose reply has no place for what is printed. That waits for the next reply which has.
    pub async fn run_quietly(&self, session: &Session, call: Call) -> anyhow::Result<Transcript> {
        let transcript = self.run(session, call).await?;
        if !self.is_reply_unwanted() {
            session.requeue(RequeuedOutput::from(&transcript).with_notes(Vec::new()));
        }
        Ok(transcript)
    }

    /// Waits until the client has room for a reply that may be large.
    pub async fn await_room(&mut self) -> anyhow::Result<()> {
        if self.turn.is_none() {
            self.turn = Some(self.context.ct.run_until_cancelled(self.pace.turn()).await.context("cancelled")?);
        }
        Ok(())
    }

    /// Starts `call`, whose output is collected later. Returns once its session is awake.
    pub async fn start(&self, session: &Session, mut call: Call) -> anyhow::Result<Arc<Call>> {
        call.is_background = true;
        let woken = session.wake(false);
        let call = self.submit(session, call)?;
        session.keep_in_background(call.clone());
        if let Err(error) = self.await_waking(woken).await {
            session.cancel(&call, Stop::Cancelled);
            session.forget_background_call(&call);
            return Err(error);
        }
        Ok(call)
    }

    /// The session at `address`, awake. None if that is a name that is not in use.
    pub async fn find(&self, address: &Address) -> anyhow::Result<Option<SessionGuard>> {
        let Some(session) = self.toolbox.registry.find(&self.caller, address)? else { return Ok(None) };
        match self.await_waking(session.wake(true)).await {
            Err(error) if matches!(error.downcast_ref(), Some(NoSuchSession::Name(_))) => Ok(None),
            woken => woken.map(|()| Some(session)),
        }
    }

    /// `waking` is what [`Session::wake`] returns.
    pub async fn await_waking(&self, waking: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        self.attend(waking, || "waking its session".into()).await.context("cancelled")?
    }

    /// Waits for `call` to end, and reports progress meanwhile. False if the client cancels first.
    pub async fn wait_for(&self, call: &Arc<Call>) -> bool {
        let mut progress_reader = ProgressReader::default();
        self.attend(call.ended(), || progress_reader.news(call)).await.is_some()
    }

    /// Waits for `work`, and reports `status` meanwhile. None if the client cancels first.
    pub async fn attend<T>(&self, work: impl Future<Output = T>, mut status: impl FnMut() -> String) -> Option<T> {
        let token = self.context.meta.get_progress_token().filter(|_| self.streams);
        let report = async {
            let Some(token) = token else { return std::future::pending().await };
            for ticks in 1u32.. {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                let progress = ProgressNotificationParam::new(token.clone(), ticks.into()).with_message(status());
                let _ = self.context.peer.notify_progress(progress).await;
            }
        };
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.cancelled.cancelled() => None,
            () = report => None,
        }
    }
}
