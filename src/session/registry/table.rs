//! The table of the sessions that are in memory, and their admission. The registry and the sessions' runners use it.
//!
//! Each awake session has a slot, one of the places that `--max-sessions` and `--max-owner-sessions` count. To free a
//! slot, the table puts a saved session to sleep, or ends a session that its client seems to have abandoned.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::config::SessionConfig;
use crate::session::address::{Scope, SessionKey};
use crate::session::lifecycle::job::SleepReason;
use crate::session::lifecycle::session::{Persistence, Session};
use crate::session::lifecycle::state::SessionEvent;
use crate::session::output::note::{EndReason, Note};

/// How long a session waits for a slot while all the sessions that could give one up are busy.
const SLOT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a session waits for a slot while another session is being saved to free one.
const SLOT_TIMEOUT_WHILE_SAVING: Duration = Duration::from_secs(30);
const MAX_ENDED_NAMES: usize = 16_384;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct SessionTable {
    config: SessionConfig,
    pub sessions: Mutex<HashMap<SessionKey, Arc<Session>>>,
    /// The names whose sessions the server ended by itself, oldest first. The next caller of such a name is told why.
    ended: Mutex<VecDeque<(SessionKey, EndReason)>>,
    /// Whether all guests together are past `--max-total-memory`.
    pub is_out_of_memory: AtomicBool,
}

/// A limit on sessions is reached, but a session that counts against it could go to sleep.
pub struct AtCapacity {
    /// The error for the caller if no slot becomes free in time.
    refusal: anyhow::Error,
    /// The best session to put to sleep, if any is idle.
    sleep_candidate: Option<Arc<Session>>,
    any_is_falling_asleep: bool,
}

impl SessionTable {
    pub fn new(config: SessionConfig) -> Self {
        Self { config, sessions: Mutex::default(), ended: Mutex::default(), is_out_of_memory: false.into() }
    }

    /// Gives `session` a slot. If none is free, puts another session to sleep, or waits for one to become idle.
    pub async fn acquire_slot(&self, session: &Session) -> anyhow::Result<()> {
        let began = Instant::now();
        while let Some(at_capacity) = self.try_acquire_slot(session)? {
            let timeout = if at_capacity.sleep_candidate.is_some() || at_capacity.any_is_falling_asleep {
                SLOT_TIMEOUT_WHILE_SAVING
            } else {
                SLOT_TIMEOUT
            };
            ensure!(began.elapsed() < timeout, at_capacity.refusal);
            match at_capacity.sleep_candidate {
                Some(sleep_candidate) => {
                    drop(tokio::time::timeout_at(began + timeout, sleep_candidate.sleep(SleepReason::Unused)).await)
                }
                None => sleep(POLL_INTERVAL).await,
            }
        }
        Ok(())
    }

    /// Gives `session` a slot without waiting. Returns `None` if the session then has one, and fails if none can be
    /// freed.
    pub fn try_acquire_slot(&self, session: &Session) -> anyhow::Result<Option<AtCapacity>> {
        if session.state().has_slot() {
            return Ok(None);
        }
        let at_capacity = self.find_room(session)?;
        if at_capacity.is_none() {
            session.transition(SessionEvent::SlotGranted);
        }
        Ok(at_capacity)
    }

    /// Like [`Self::try_acquire_slot`], but does not give `newcomer` the slot.
    pub fn find_room(&self, newcomer: &Session) -> anyhow::Result<Option<AtCapacity>> {
        let is_own = |other: &Session| other.key.owner == newcomer.key.owner;
        if self.is_out_of_memory.load(Relaxed) {
            let refusal = anyhow!(
                "no room for another session: all together have taken the server's memory (--max-total-memory); \
                 reuse one, or close one with manage_session"
            );
            // `total_memory.rs` chooses the sessions that go to sleep to free memory.
            let any_is_falling_asleep = self.all().iter().any(|other| other.is_falling_asleep());
            return if any_is_falling_asleep {
                Ok(Some(AtCapacity { refusal, sleep_candidate: None, any_is_falling_asleep }))
            } else {
                Err(refusal)
            };
        }
        if let Some(limit) = self.config.max_owner_sessions
            && let Some(at_capacity) = self.check_limit(newcomer, limit, "--max-owner-sessions", is_own)?
        {
            return Ok(Some(at_capacity));
        }
        self.check_limit(newcomer, self.config.max_sessions, "--max-sessions", |_| true)
    }

    /// Checks `limit` on the awake sessions for which `counts` is true. If the limit is reached and no session can
    /// sleep, ends an idle session of the newcomer's owner that may have been abandoned. Another owner's session is
    /// never ended, and sleeps only if it loses nothing by that.
    fn check_limit(
        &self,
        newcomer: &Session,
        limit: usize,
        flag: &str,
        counts: impl Fn(&Session) -> bool,
    ) -> anyhow::Result<Option<AtCapacity>> {
        let mut awake = self.all();
        awake.retain(|other| counts(other) && other.state().has_slot());
        if awake.len() < limit {
            return Ok(None);
        }
        let is_own = |other: &Session| other.key.owner == newcomer.key.owner;
        let cause = match awake.iter().any(|other| other.is_save_failing.load(Relaxed)) {
            true => ", and some cannot sleep as they cannot be saved",
            false => "",
        };
        let refusal = anyhow!(
            "no room for another session: the limit is {limit} ({flag}){cause}; reuse one, or close one with \
             manage_session"
        );
        let (candidates, others): (Vec<_>, Vec<_>) =
            awake.into_iter().partition(|other| can_sleep(other) && (is_own(other) || other.can_sleep_without_loss()));
        if !candidates.is_empty() {
            let any_is_falling_asleep = candidates.iter().any(|other| other.is_falling_asleep());
            return Ok(Some(AtCapacity { refusal, sleep_candidate: best_to_sleep(candidates), any_is_falling_asleep }));
        }
        // A client that asks for another session has plainly not abandoned those that it has.
        let is_of_same_caller =
            |other: &Session| other.key.scope != Scope::Owner && other.key.scope == newcomer.caller_scope;
        let may_be_abandoned = |other: &Session| other.idle_for().is_some() && other.usage.lock().may_be_abandoned;
        let abandoned =
            others.into_iter().filter(|other| is_own(other) && !is_of_same_caller(other) && may_be_abandoned(other));
        let victim = abandoned.max_by_key(|other| other.idle_for()).ok_or(refusal)?;
        self.end(&victim, EndReason::MadeRoom);
        Ok(None)
    }

    /// Returns an idle session that could go to sleep without losing anything.
    pub fn sleep_candidate(&self) -> Option<Arc<Session>> {
        let mut candidates = self.all();
        candidates
            .retain(|session| can_sleep(session) && session.can_sleep_without_loss() && session.state().has_slot());
        best_to_sleep(candidates)
    }

    /// Ends a session that nobody has closed, and remembers why for the next caller of its name.
    pub fn end(&self, session: &Session, why: EndReason) {
        self.remove(session);
        session.close();
        // An unknown handle is an error in any case, and a saved session's record in the store says what happened.
        if !session.key.is_handle() && session.persistence == Persistence::InMemory {
            let mut ended = self.ended.lock();
            ended.push_back((session.key.clone(), why));
            if ended.len() > MAX_ENDED_NAMES {
                ended.pop_front();
            }
        }
    }

    /// Takes the note for a new session, if the server ended an earlier session of the same name.
    pub fn take_note_on_earlier_session(&self, key: &SessionKey) -> Option<Note> {
        let mut ended = self.ended.lock();
        let index = ended.iter().position(|(ended, _)| ended == key)?;
        Some(Note::EarlierSessionEnded(ended.remove(index)?.1))
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.sessions.lock().values().cloned().collect()
    }

    /// Frees the session's name, unless another session has taken the name.
    pub fn remove(&self, session: &Session) {
        let mut sessions = self.sessions.lock();
        if sessions.get(&session.key).is_some_and(|listed| std::ptr::eq(listed.as_ref(), session)) {
            sessions.remove(&session.key);
        }
    }
}

fn can_sleep(session: &Session) -> bool {
    session.persistence == Persistence::Saved && !session.is_save_failing.load(Relaxed)
}

/// Chooses the session that has been idle for longest. A session that would lose something by sleeping comes last.
fn best_to_sleep(sessions: Vec<Arc<Session>>) -> Option<Arc<Session>> {
    let idle = sessions.into_iter().filter(|session| session.is_unused());
    idle.max_by_key(|session| (session.can_sleep_without_loss(), session.idle_for()))
}
