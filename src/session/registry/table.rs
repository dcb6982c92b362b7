//! The sessions that are in memory, and the room for them. Those that are awake each take a seat.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::config::SessionConfig;
use crate::session::address::{Key, Scope};
use crate::session::lifecycle::job::SleepReason;
use crate::session::lifecycle::session::{Persistence, Session};
use crate::session::lifecycle::state::Event;
use crate::session::output::note::{EndReason, Note};

/// How long a session waits for a seat while all who could give up theirs are at work.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same while some are being saved.
const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_ENDED: usize = 16_384;
const POLL: Duration = Duration::from_millis(10);

pub struct SessionTable {
    config: SessionConfig,
    pub sessions: Mutex<HashMap<Key, Arc<Session>>>,
    /// Names whose sessions were ended unasked, so that their next caller is told. The oldest comes first.
    ended: Mutex<VecDeque<(Key, EndReason)>>,
    /// Whether all guests together are past `--max-total-memory`.
    pub is_out_of_memory: AtomicBool,
}

/// A limit that is reached, though sessions that count against it could go to sleep.
pub struct AtCapacity {
    refusal: anyhow::Error,
    /// The one that has been idle for longest, if any is idle.
    sleeper: Option<Arc<Session>>,
    has_one_leaving: bool,
}

impl SessionTable {
    pub fn new(config: SessionConfig) -> Self {
        Self { config, sessions: Mutex::default(), ended: Mutex::default(), is_out_of_memory: false.into() }
    }

    /// Gives `session` a seat, if need be by putting another to sleep.
    pub async fn acquire_slot(&self, session: &Session) -> anyhow::Result<()> {
        let began = Instant::now();
        while let Some(at_capacity) = self.try_acquire_slot(session)? {
            let patience =
                if at_capacity.sleeper.is_some() || at_capacity.has_one_leaving { MAX_WAIT } else { PATIENCE };
            ensure!(began.elapsed() < patience, at_capacity.refusal);
            match at_capacity.sleeper {
                Some(sleeper) => {
                    drop(tokio::time::timeout_at(began + patience, sleeper.sleep(SleepReason::Unused)).await)
                }
                None => sleep(POLL).await,
            }
        }
        Ok(())
    }

    /// None if `session` has a seat now. It is an error if none can be freed.
    pub fn try_acquire_slot(&self, session: &Session) -> anyhow::Result<Option<AtCapacity>> {
        if session.state().has_slot() {
            return Ok(None);
        }
        let at_capacity = self.find_room(session)?;
        if at_capacity.is_none() {
            session.transition(Event::SlotGranted);
        }
        Ok(at_capacity)
    }

    /// The same for a session that is yet to ask for its seat.
    pub fn find_room(&self, newcomer: &Session) -> anyhow::Result<Option<AtCapacity>> {
        let is_own = |other: &Session| other.key.owner == newcomer.key.owner;
        if self.is_out_of_memory.load(Relaxed) {
            let refusal = anyhow!(
                "no room for another session: all together have taken the server's memory (--max-total-memory); \
                 reuse one, or close one with manage_session"
            );
            // Whoever watches the memory puts sessions to sleep.
            let has_one_leaving = self.all().iter().any(|other| other.is_falling_asleep());
            return if has_one_leaving {
                Ok(Some(AtCapacity { refusal, sleeper: None, has_one_leaving }))
            } else {
                Err(refusal)
            };
        }
        if let Some(limit) = self.config.max_owner_sessions
            && let Some(at_capacity) = self.check(newcomer, limit, "--max-owner-sessions", is_own)?
        {
            return Ok(Some(at_capacity));
        }
        self.check(newcomer, self.config.max_sessions, "--max-sessions", |_| true)
    }

    /// If the seated sessions that `counts` are at `limit` and none can sleep, an unclaimed one of the newcomer's owner
    /// is ended. Another owner's is never ended, and sleeps only if that loses it nothing.
    fn check(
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
            "no room for another session: the limit is {limit} ({flag}){cause}; reuse one, or close one with manage_session"
        );
        let (sleepers, others): (Vec<_>, Vec<_>) =
            awake.into_iter().partition(|other| can_sleep(other) && (is_own(other) || other.can_sleep_without_loss()));
        if !sleepers.is_empty() {
            let has_one_leaving = sleepers.iter().any(|other| other.is_falling_asleep());
            return Ok(Some(AtCapacity { refusal, sleeper: best_to_sleep(sleepers), has_one_leaving }));
        }
        // A client that asks for another session has plainly not abandoned those that it has.
        let is_askers = |other: &Session| other.key.scope != Scope::Owner && other.key.scope == newcomer.caller_scope;
        let is_spare = |other: &Session| other.idle_for().is_some() && other.usage.lock().may_be_abandoned;
        let spare = others.into_iter().filter(|other| is_own(other) && !is_askers(other) && is_spare(other));
        let victim = spare.max_by_key(|other| other.idle_for()).ok_or(refusal)?;
        self.end(&victim, EndReason::MadeRoom);
        Ok(None)
    }

    /// A session that could give its memory up now, and lose nothing.
    pub fn sleeper(&self) -> Option<Arc<Session>> {
        let mut sleepers = self.all();
        sleepers.retain(|session| can_sleep(session) && session.can_sleep_without_loss() && session.state().has_slot());
        best_to_sleep(sleepers)
    }

    /// Ends a session unasked.
    pub fn end(&self, session: &Session, why: EndReason) {
        self.remove(session);
        session.close();
        // An unknown handle is an error in any case, and a saved session's record tells its own story.
        if !session.key.is_handle() && session.persistence == Persistence::InMemory {
            let mut ended = self.ended.lock();
            ended.push_back((session.key.clone(), why));
            if ended.len() > MAX_ENDED {
                ended.pop_front();
            }
        }
    }

    /// What a new session must say, if an earlier one of its name was ended unasked.
    pub fn note_on_ending(&self, key: &Key) -> Option<Note> {
        let mut ended = self.ended.lock();
        let place = ended.iter().position(|(ended, _)| ended == key)?;
        Some(Note::EarlierSessionEnded(ended.remove(place)?.1))
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.sessions.lock().values().cloned().collect()
    }

    /// Frees its name, unless another session has that by now.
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

/// Of those that are idle, the one that has been so for longest. One that would lose something comes last.
fn best_to_sleep(sessions: Vec<Arc<Session>>) -> Option<Arc<Session>> {
    let idle = sessions.into_iter().filter(|session| session.is_unused());
    idle.max_by_key(|session| (session.can_sleep_without_loss(), session.idle_for()))
}
