//! A session as others see it: a queue of jobs, and what it has to tell. `runner.rs` does the jobs.

use std::any::Any;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::address::{Key, Scope};
use super::job::{Bedtime, Job, Need, Reply};
use super::quota::Quota;
use super::{Call, Fault, Stop, Transcript, explain};
use crate::broker::terminal::Terminal;
use crate::broker::{Broker, Mounts};
use crate::config::Limits;

/// How long `reset` and `close` wait for the calls ahead of them before ending those.
const EVICTION_GRACE: Duration = Duration::from_secs(1);
/// Ended background calls whose output is kept until it is read.
const MOST_UNREAD_CALLS: usize = 32;
pub const SHELL_STATUS: &str = "running a shell command";
/// How often the queue is searched for jobs that have waited too long.
const WITHDRAWAL_INTERVAL: Duration = Duration::from_millis(100);
const CLOSED: &str = "the session was closed";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    /// It is in the store, and in memory only while it is awake.
    Saved,
    /// It ends when it leaves memory.
    InMemory,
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
    /// That of the caller for whom it came into memory.
    pub(super) asker: Scope,
    /// Those of its owner.
    pub(super) mounts: Mounts,
    pub terminal: Arc<Terminal>,
    attachment: OnceLock<Box<dyn Attachment>>,
    quota: Arc<Quota>,
    limits: Limits,
    pub(super) state: Mutex<State>,
    /// What has happened since the last reply, outside any call.
    pub(super) unread: Mutex<Transcript>,
    /// Tells the runner that there may be something new for it to do.
    pub(super) stirred: Notify,
    pub(super) closed: CancellationToken,
    /// Whether the last attempt to save it failed.
    pub(super) is_unsaved: Arc<AtomicBool>,
}

pub(super) struct State {
    /// The front job is the one being done.
    jobs: VecDeque<Queued>,
    background: VecDeque<Arc<Call>>,
    /// How many calls have begun.
    pub calls: u64,
    pub last_used: Instant,
    visits: usize,
    /// Whether it counts against `--max-sessions`.
    pub is_seated: bool,
    /// A saved session has its seat, and its save is being restored.
    pub is_resuming: bool,
    /// Nobody has come back to it since the call that made it, and perhaps nobody will.
    pub is_unclaimed: bool,
    /// Whether its Python has a connection, a browser or leftovers, which sleep would end or hold up.
    pub has_perishables: bool,
    /// The server is ending, and it takes no more jobs.
    is_ending: bool,
}

struct Queued {
    call: Option<Arc<Call>>,
    /// Taken when the job starts.
    job: Option<(Job, Option<OwnedSemaphorePermit>)>,
    is_sleep: bool,
    /// When it was queued, and how long it may wait behind a background call.
    max_wait: Option<(Instant, Duration)>,
    abandon: CancellationToken,
}

/// A caller's hold on a session. While there is one, the session is not put to sleep to make room, nor forgotten.
pub struct Visit(Arc<Session>);

impl Visit {
    pub(super) fn new(session: Arc<Session>) -> Self {
        session.state.lock().visits += 1;
        Self(session)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.visits -= 1;
        if !state.is_seated {
            self.0.stirred.notify_one();
        }
    }
}

impl std::ops::Deref for Visit {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.0
    }
}

impl Session {
    pub(super) fn new(key: Key, life: Life, asker: Scope, limits: Limits, quota: Arc<Quota>, broker: &Broker) -> Self {
        let state = State {
            jobs: VecDeque::new(),
            background: VecDeque::new(),
            calls: 0,
            last_used: Instant::now(),
            visits: 0,
            is_seated: false,
            is_resuming: false,
            is_unclaimed: false,
            has_perishables: false,
            is_ending: false,
        };
        let closed = CancellationToken::new();
        let mounts = broker.mounts.of(&key.owner.id());
        let launcher = broker.launcher.as_ref().map(|launcher| launcher.with_mounts(&mounts));
        Self {
            mounts,
            key,
            life,
            asker,
            terminal: Terminal::new(launcher, closed.clone()),
            attachment: OnceLock::new(),
            quota,
            limits,
            state: Mutex::new(state),
            unread: Mutex::new(Transcript::new(limits.max_output)),
            stirred: Notify::new(),
            closed,
            is_unsaved: Arc::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// Where its name is looked up.
    pub fn scope(&self) -> &Scope {
        &self.key.scope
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
        Ok(call)
    }

    /// Gets a sleeping session back, for what needs no call: its shell, or its unread output. This takes its place in
    /// the queue at once. If the session must exist and does not, the error is [`super::NoSuchSession`].
    pub fn wake(&self, must_exist: bool) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let need = if must_exist { Need::Existing } else { Need::Any };
        let (reply, answer) = oneshot::channel();
        let answer = (!self.is_awake()).then(|| self.enqueue(Job::Wake(need, reply)).map(|()| answer));
        async move {
            match answer {
                Some(answer) => answer?.await.context(CLOSED)?,
                None => Ok(()),
            }
        }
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

    /// Puts these before the others.
    pub(super) fn restore_background_calls(&self, calls: Vec<Arc<Call>>) {
        let background = &mut self.state.lock().background;
        calls.into_iter().rev().for_each(|call| background.push_front(call));
    }

    pub fn forget_background_call(&self, call: &Arc<Call>) {
        self.state.lock().background.retain(|other| !Arc::ptr_eq(other, call));
    }

    /// What has happened since the last reply, outside any call.
    pub fn take_unread(&self) -> Transcript {
        self.unread.lock().take()
    }

    /// The notes that its next reply will have.
    pub fn unread_notes(&self) -> Vec<String> {
        self.unread.lock().notes.clone()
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

    /// While a call runs: takes each job out of the queue that has waited for as long as it may behind a background
    /// call. It never returns.
    pub(super) async fn withdraw_overdue_jobs(&self) -> Infallible {
        loop {
            tokio::time::sleep(WITHDRAWAL_INTERVAL).await;
            let mut background: Option<Arc<Call>> = None;
            self.state.lock().jobs.retain_mut(|queued| {
                let overdue = queued.max_wait.filter(|(since, limit)| since.elapsed() >= *limit);
                let (Some(ahead), Some((_, limit))) = (&background, overdue) else {
                    let is_ahead = |call: &Arc<Call>| call.is_background && !call.has_ended();
                    background = background.take().or(queued.call.clone().filter(is_ahead));
                    return true;
                };
                let message = explain::withdrawn_call(ahead, limit);
                match queued.job.take() {
                    Some((Job::Run(call), _)) => call.fail(Fault::NotRun, &message),
                    Some((Job::Fork(reply), _)) => drop(reply.send(Err(anyhow!(message)))),
                    _ => {}
                }
                false
            });
        }
    }

    /// Discards the state and the shell, after the calls ahead have ended or been ended.
    pub async fn reset(&self) -> anyhow::Result<()> {
        self.evict_for(Job::Reset).await
    }

    /// Does a job that discards the state, and so need not wait long for the jobs ahead.
    pub(super) async fn evict_for(&self, job: fn(Reply) -> Job) -> anyhow::Result<()> {
        let ahead = self.jobs_to_abandon();
        let mut answer = self.ask(job);
        let answer = match tokio::time::timeout(EVICTION_GRACE, &mut answer).await {
            Ok(answer) => answer,
            Err(_) => {
                ahead.iter().for_each(CancellationToken::cancel);
                answer.await
            }
        };
        answer.context(CLOSED)?
    }

    fn jobs_to_abandon(&self) -> Vec<CancellationToken> {
        self.state.lock().jobs.iter().map(|queued| queued.abandon.clone()).collect()
    }

    /// Gives the new session `copy` this one's state, as it is after the calls ahead.
    pub(super) fn fork_into(&self, copy: &Self) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let (state_sender, state) = oneshot::channel();
        let answer = self.enqueue(Job::Fork(state_sender)).map(|()| copy.ask(|reply| Job::Become(state, reply)));
        async move { answer?.await.context(CLOSED)? }
    }

    /// For a saved session. The result ends when it is asleep, or has failed to be.
    pub(super) fn sleep(&self, why: Bedtime) -> impl Future<Output = ()> + use<> {
        let (done, is_done) = oneshot::channel();
        self.push(Job::Sleep(why, done), None);
        async move { drop(is_done.await) }
    }

    /// For a saved session, at the server's end: ends its calls at once, and has it saved.
    pub(super) fn sleep_for_good(&self) {
        self.jobs_to_abandon().iter().for_each(CancellationToken::cancel);
        self.push(Job::Sleep(Bedtime::Shutdown, oneshot::channel().0), None);
        self.state.lock().is_ending = true;
    }

    pub(super) fn is_ending(&self) -> bool {
        self.state.lock().is_ending
    }

    fn is_awake(&self) -> bool {
        let is_falling_asleep = self.is_falling_asleep();
        let state = self.state.lock();
        state.is_seated && !state.is_resuming && !is_falling_asleep
    }

    pub(super) fn is_falling_asleep(&self) -> bool {
        self.state.lock().jobs.iter().any(|queued| queued.is_sleep)
    }

    /// Ends the session and its calls at once.
    pub(super) fn close(&self) {
        self.closed.cancel();
        self.state.lock().is_seated = false;
        for call in std::mem::take(&mut self.state.lock().jobs).into_iter().filter_map(|queued| queued.call) {
            call.fail(Fault::Other, "The session was closed before this call ended.");
        }
    }

    /// Forgets all that goes with its Python, which the runner discards.
    pub(super) async fn forget_surroundings(&self) {
        self.terminal.reset().await;
        if let Some(attachment) = self.attachment.get() {
            attachment.on_reset();
        }
        self.take_unread();
        self.state.lock().background.retain(|call| !call.has_ended());
    }

    pub(super) fn touch(&self) {
        self.state.lock().last_used = Instant::now();
    }

    /// What it is doing, in a few words.
    pub fn activity(&self) -> String {
        match self.current_call() {
            Some(call) => call.status(),
            None if self.terminal.is_busy() => SHELL_STATUS.into(),
            None => format!("idle for {} s", self.idle_for().unwrap_or_default().as_secs()),
        }
    }

    /// None while the session has work.
    pub fn idle_for(&self) -> Option<Duration> {
        let state = self.state.lock();
        (state.jobs.is_empty() && !self.terminal.is_busy()).then(|| state.last_used.elapsed())
    }

    /// Whether nothing is asked of it and nobody is about to ask.
    pub(super) fn is_deserted(&self) -> bool {
        self.idle_for().is_some() && self.state.lock().visits == 0
    }

    /// Whether it would be the same after a sleep.
    pub(super) fn can_sleep_unharmed(&self) -> bool {
        !self.terminal.has_live_shell() && !self.state.lock().has_perishables
    }

    /// Those that wait are counted too.
    pub fn calls(&self) -> u64 {
        let state = self.state.lock();
        state.calls + state.jobs.iter().filter(|queued| queued.call.is_some() && queued.job.is_some()).count() as u64
    }

    /// Counts a waiting call against its owner's limit, for as long as the result is kept.
    pub fn place_in_queue(&self) -> anyhow::Result<OwnedSemaphorePermit> {
        self.quota.place_in_queue()
    }

    /// Starts the front job, unless there is none. Also returns the signal to abandon it.
    pub(super) fn start_job(&self) -> Option<(Job, CancellationToken)> {
        self.state.lock().jobs.front_mut().and_then(|queued| Some((queued.job.take()?.0, queued.abandon.clone())))
    }

    pub(super) fn end_job(&self) {
        let mut state = self.state.lock();
        if state.jobs.pop_front().is_some_and(|queued| !queued.is_sleep) {
            state.last_used = Instant::now();
        }
    }

    /// Whether any job has yet to start.
    pub(super) fn has_waiting_job(&self) -> bool {
        self.state.lock().jobs.iter().any(|queued| queued.job.is_some())
    }

    fn enqueue(&self, job: Job) -> anyhow::Result<()> {
        anyhow::ensure!(!self.closed.is_cancelled() && !self.is_ending(), CLOSED);
        let waits = self.state.lock().jobs.iter().any(|queued| !queued.is_sleep);
        self.push(job, waits.then(|| self.quota.place_in_queue()).transpose()?);
        Ok(())
    }

    /// The answer fails if the session is closed first.
    fn ask(&self, job: impl FnOnce(Reply) -> Job) -> oneshot::Receiver<anyhow::Result<()>> {
        let (reply, answer) = oneshot::channel();
        self.push(job(reply), None);
        answer
    }

    fn push(&self, job: Job, place: Option<OwnedSemaphorePermit>) {
        if self.closed.is_cancelled() || self.is_ending() {
            return;
        }
        let call = if let Job::Run(call) = &job { Some(call.clone()) } else { None };
        let (is_sleep, abandon) = (matches!(job, Job::Sleep(..)), CancellationToken::new());
        let max_wait = match &job {
            Job::Run(call) if !call.is_background => Some((Instant::now(), call.timeout)),
            Job::Fork(_) => Some((Instant::now(), self.limits.default_timeout())),
            _ => None,
        };
        self.state.lock().jobs.push_back(Queued { call, job: Some((job, place)), is_sleep, max_wait, abandon });
        self.stirred.notify_one();
    }
}
