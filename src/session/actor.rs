//! A session: a queue of jobs, and the task that does them in order.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::address::Key;
use super::archive::Archive;
use super::interpreter::Interpreter;
use super::quota::Quota;
use super::{Call, Fault, Stop, Transcript};
use crate::broker::terminal::{Launcher, Terminal};
use crate::config::Limits;
use crate::pool::Pool;
use crate::wire::Task;

/// How long `reset` and `close` wait for the calls ahead of them before ending those.
const EVICTION_GRACE: Duration = Duration::from_secs(1);
/// Ended background calls whose output is kept until it is read.
const MOST_UNREAD_CALLS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    Lasting,
    /// Takes no checkpoint, as nothing could go back to it.
    OneCall,
}

/// What a set of tools keeps with a session, and for as long as the session.
pub trait Attachment: Any + Send + Sync {
    fn on_reset(&self);
}

pub struct Session {
    pub(super) key: Key,
    pub(super) life: Life,
    pub terminal: Arc<Terminal>,
    attachment: OnceLock<Box<dyn Attachment>>,
    quota: Arc<Quota>,
    state: Mutex<State>,
    /// What has happened since the last reply, outside any call.
    unread: Mutex<Transcript>,
    wake: Notify,
    closed: CancellationToken,
}

struct State {
    /// The front job is the one being done.
    jobs: VecDeque<Queued>,
    background: VecDeque<Arc<Call>>,
    calls: u64,
    last_used: Instant,
}

struct Queued {
    call: Option<Arc<Call>>,
    /// Taken when the job starts.
    job: Option<(Job, Option<OwnedSemaphorePermit>)>,
    abandon: CancellationToken,
}

enum Job {
    Run(Arc<Call>),
    Fork(oneshot::Sender<anyhow::Result<Interpreter>>),
    /// Takes over the state that a fork of another session yields.
    Become(oneshot::Receiver<anyhow::Result<Interpreter>>, oneshot::Sender<anyhow::Result<()>>),
    Reset(oneshot::Sender<()>),
}

impl Session {
    pub(super) fn start(
        key: Key,
        life: Life,
        pool: Arc<Pool>,
        limits: Limits,
        quota: Arc<Quota>,
        launcher: Option<Arc<Launcher>>,
    ) -> Arc<Self> {
        let state = State { jobs: VecDeque::new(), background: VecDeque::new(), calls: 0, last_used: Instant::now() };
        let closed = CancellationToken::new();
        let session = Arc::new(Self {
            key,
            life,
            terminal: Terminal::new(launcher, closed.clone()),
            attachment: OnceLock::new(),
            quota,
            state: Mutex::new(state),
            unread: Mutex::new(Transcript::new(limits.max_output)),
            wake: Notify::new(),
            closed,
        });
        let actor = session.clone();
        tokio::spawn(async move {
            // A task of its own, so that even a panic leaves no caller waiting.
            let work = actor.clone();
            let _ = tokio::spawn(async move { work.closed.run_until_cancelled(work.work(pool, limits)).await }).await;
            actor.close();
        });
        session
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// The session's attachment, made at its first use. A session has room for one, so all callers ask for one type.
    pub fn attachment<T: Attachment>(&self, make: impl FnOnce() -> T) -> &T {
        let attachment: &dyn Any = self.attachment.get_or_init(|| Box::new(make())).as_ref();
        attachment.downcast_ref().expect("there is one type of attachment")
    }

    pub fn submit(&self, mut call: Call) -> anyhow::Result<Arc<Call>> {
        call.terminal = self.terminal.is_on().then(|| self.terminal.clone());
        let call = Arc::new(call);
        self.enqueue(Job::Run(call.clone()))?;
        self.state.lock().calls += 1;
        Ok(call)
    }

    /// Keeps the call's output for [`Self::background_calls`].
    pub fn keep_in_background(&self, call: Arc<Call>) {
        let background = &mut self.state.lock().background;
        background.push_back(call);
        if background.len() > MOST_UNREAD_CALLS && background.pop_front_if(|oldest| oldest.has_ended()).is_some() {
            self.note(format!("Only the last {MOST_UNREAD_CALLS} background calls' unread output is kept."));
        }
    }

    /// The background calls that have not ended or not been read, oldest first.
    pub fn background_calls(&self) -> Vec<Arc<Call>> {
        self.state.lock().background.iter().cloned().collect()
    }

    pub fn forget_background_call(&self, call: &Arc<Call>) {
        self.state.lock().background.retain(|other| !Arc::ptr_eq(other, call));
    }

    /// What has happened since the last reply, outside any call.
    pub fn take_unread(&self) -> Transcript {
        self.unread.lock().take()
    }

    pub(super) fn note(&self, text: String) {
        self.unread.lock().note(text);
    }

    /// What the shell has written since the last time, if it has anything to tell.
    pub fn take_shell_output(&self, budget: usize) -> Option<Transcript> {
        let output = self.terminal.take()?;
        Some(Transcript { stdout: output.text, notes: output.notes, ..Transcript::new(budget) })
            .filter(|transcript| !transcript.is_empty())
    }

    /// The call that is running or about to.
    pub fn current_call(&self) -> Option<Arc<Call>> {
        self.state.lock().jobs.iter().filter_map(|queued| queued.call.clone()).find(|call| !call.has_ended())
    }

    /// Stops `call`, or takes it out of the queue.
    pub fn cancel(&self, call: &Arc<Call>, why: Stop) {
        call.stop(why);
        let mut state = self.state.lock();
        let waiting =
            |queued: &Queued| queued.job.is_some() && queued.call.as_ref().is_some_and(|c| Arc::ptr_eq(c, call));
        if let Some(place) = state.jobs.iter().position(waiting) {
            state.jobs.remove(place);
            call.fail(Fault::Interrupted, "Stopped before it started.");
        }
    }

    /// Discards the state and the shell, after the calls ahead have ended or been ended.
    pub async fn reset(&self) {
        let ahead: Vec<_> = self.state.lock().jobs.iter().map(|queued| queued.abandon.clone()).collect();
        let (done, mut is_done) = oneshot::channel();
        self.push(Job::Reset(done), None);
        if tokio::time::timeout(EVICTION_GRACE, &mut is_done).await.is_err() {
            ahead.iter().for_each(CancellationToken::cancel);
            let _ = is_done.await;
        }
    }

    /// Gives the new session `copy` this one's state, as it is after the calls ahead.
    pub(super) async fn fork_into(&self, copy: &Self) -> anyhow::Result<()> {
        let (state_sender, state) = oneshot::channel();
        let (done, is_done) = oneshot::channel();
        self.enqueue(Job::Fork(state_sender))?;
        copy.push(Job::Become(state, done), None);
        is_done.await.context("the session was closed")?
    }

    /// Ends the session and its calls at once.
    pub(super) fn close(&self) {
        self.closed.cancel();
        for call in std::mem::take(&mut self.state.lock().jobs).into_iter().filter_map(|queued| queued.call) {
            call.fail(Fault::Other, "The session was closed before this call ended.");
        }
    }

    pub(super) fn touch(&self) {
        self.state.lock().last_used = Instant::now();
    }

    /// None while the session has work.
    pub fn idle_for(&self) -> Option<Duration> {
        let state = self.state.lock();
        (state.jobs.is_empty() && !self.terminal.is_busy()).then(|| state.last_used.elapsed())
    }

    pub fn calls(&self) -> u64 {
        self.state.lock().calls
    }

    /// Counts a waiting call against its owner's limit, for as long as the result is kept.
    pub fn place_in_queue(&self) -> anyhow::Result<OwnedSemaphorePermit> {
        self.quota.place_in_queue()
    }

    fn enqueue(&self, job: Job) -> anyhow::Result<()> {
        anyhow::ensure!(!self.closed.is_cancelled(), "the session was closed");
        let waits = !self.state.lock().jobs.is_empty();
        self.push(job, waits.then(|| self.quota.place_in_queue()).transpose()?);
        Ok(())
    }

    fn push(&self, job: Job, place: Option<OwnedSemaphorePermit>) {
        if self.closed.is_cancelled() {
            return;
        }
        let call = if let Job::Run(call) = &job { Some(call.clone()) } else { None };
        self.state.lock().jobs.push_back(Queued { call, job: Some((job, place)), abandon: CancellationToken::new() });
        self.wake.notify_one();
    }

    async fn work(&self, pool: Arc<Pool>, limits: Limits) {
        let mut interpreter = Interpreter::new(pool.clone(), limits);
        loop {
            let next = self.state.lock().jobs.front_mut().and_then(|q| Some((q.job.take()?.0, q.abandon.clone())));
            let Some((job, abandon)) = next else {
                tokio::select! {
                    () = self.wake.notified() => {}
                    trouble = interpreter.watch(&self.unread) => interpreter.mend(trouble, &self.unread).await,
                }
                continue;
            };
            match job {
                Job::Run(call) => {
                    let archive = matches!(call.task, Task::Cell { .. }).then(Archive::default);
                    *call.transcript.lock() =
                        Transcript { interleaved: call.interleaved, archive, ..self.take_unread() };
                    abandon.run_until_cancelled(interpreter.run(&call)).await;
                    call.fail(Fault::Other, "The session was reset or closed before this call ended.");
                    self.terminal.end_cell().await;
                }
                Job::Fork(reply) => {
                    if let Some(forked) = abandon.run_until_cancelled(interpreter.fork(&self.unread)).await {
                        let _ = reply.send(forked);
                    }
                }
                Job::Become(state, done) => {
                    let state = abandon.run_until_cancelled(state).await.and_then(Result::ok);
                    let state = state.context("the session was reset or closed").flatten();
                    let _ = done.send(state.map(|state| interpreter = state));
                }
                Job::Reset(done) => {
                    interpreter = Interpreter::new(pool.clone(), limits);
                    self.terminal.reset().await;
                    if let Some(attachment) = self.attachment.get() {
                        attachment.on_reset();
                    }
                    self.take_unread();
                    self.state.lock().background.retain(|call| !call.has_ended());
                    let _ = done.send(());
                }
            }
            self.state.lock().jobs.pop_front();
            self.touch();
            // An abandoned job leaves the worker in mid-call, and a reset is on its way.
            if !abandon.is_cancelled() && self.life == Life::Lasting {
                interpreter.settle().await;
                if self.state.lock().jobs.is_empty() {
                    interpreter.rehearse();
                }
            }
        }
    }
}
