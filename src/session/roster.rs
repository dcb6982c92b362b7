//! The sessions that are in memory, and the room for them. Those that are awake each take a seat.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Session;
use super::actor::Life;
use super::address::Key;
use super::job::Bedtime;
use crate::config::SessionConfig;

/// How long a session waits for a seat while all who could give up theirs are at work.
const PATIENCE: Duration = Duration::from_secs(5);
/// The same while some are being saved.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

pub struct Roster {
    config: SessionConfig,
    pub sessions: Mutex<HashMap<Key, Arc<Session>>>,
}

/// A limit that is reached, though sessions that count against it could go to sleep.
pub struct Crowd {
    refusal: anyhow::Error,
    /// The one that has been idle for longest, if any is idle.
    sleeper: Option<Arc<Session>>,
    has_one_leaving: bool,
}

impl Roster {
    pub fn new(config: SessionConfig) -> Self {
        Self { config, sessions: Mutex::default() }
    }

    /// Gives `session` a seat, if need be by putting another to sleep.
    pub async fn seat(&self, session: &Session) -> anyhow::Result<()> {
        let began = Instant::now();
        while let Some(crowd) = self.try_to_seat(session)? {
            let patience = if crowd.sleeper.is_some() || crowd.has_one_leaving { LONGEST_WAIT } else { PATIENCE };
            ensure!(began.elapsed() < patience, crowd.refusal);
            match crowd.sleeper {
                Some(sleeper) => drop(tokio::time::timeout_at(began + patience, sleeper.sleep(Bedtime::Unused)).await),
                None => sleep(POLL).await,
            }
        }
        Ok(())
    }

    /// None if `session` has a seat now. It is an error if none can be freed.
    pub fn try_to_seat(&self, session: &Session) -> anyhow::Result<Option<Crowd>> {
        if session.state.lock().is_seated {
            return Ok(None);
        }
        let crowd = self.find_room(&session.key)?;
        session.state.lock().is_seated = crowd.is_none();
        Ok(crowd)
    }

    /// The same for a session that is yet to ask for its seat.
    pub fn find_room(&self, key: &Key) -> anyhow::Result<Option<Crowd>> {
        if let Some(limit) = self.config.max_owner_sessions
            && let Some(crowd) = self.check(key, limit, "--max-owner-sessions", |other| other.owner == key.owner)?
        {
            return Ok(Some(crowd));
        }
        self.check(key, self.config.max_sessions, "--max-sessions", |_| true)
    }

    /// If the seated sessions that `counts` are at `limit` and none can sleep, an unclaimed one is ended: one of the
    /// newcomer's owner, if it has any.
    fn check(
        &self,
        newcomer: &Key,
        limit: usize,
        flag: &str,
        counts: impl Fn(&Key) -> bool,
    ) -> anyhow::Result<Option<Crowd>> {
        let mut seated = self.all();
        seated.retain(|other| counts(&other.key) && other.state.lock().is_seated);
        if seated.len() < limit {
            return Ok(None);
        }
        let (sleepers, others): (Vec<_>, Vec<_>) =
            seated.into_iter().partition(|other| other.life == Life::Saved && !other.is_unsaved.load(Relaxed));
        let cause = match others.iter().any(|other| other.life == Life::Saved) {
            true => ", and some cannot sleep as they cannot be saved",
            false => "",
        };
        let refusal = anyhow!(
            "no room for another session: the limit is {limit} ({flag}){cause}; reuse one, or close one with manage_session"
        );
        if !sleepers.is_empty() {
            let has_one_leaving = sleepers.iter().any(|other| other.is_falling_asleep());
            let sleeper = sleepers.into_iter().filter(|other| other.is_deserted()).max_by_key(|other| other.idle_for());
            return Ok(Some(Crowd { refusal, sleeper, has_one_leaving }));
        }
        let spare = others.into_iter().filter(|other| other.idle_for().is_some() && other.state.lock().is_unclaimed);
        let victim = spare.max_by_key(|other| (other.key.owner == newcomer.owner, other.idle_for())).ok_or(refusal)?;
        self.remove(&victim);
        victim.close();
        Ok(None)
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
