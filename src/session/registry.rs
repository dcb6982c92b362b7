//! All sessions, and the rules for who reaches which and when one makes room.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::actor::Life;
use super::address::{DEFAULT_NAME, Key};
use super::quota::Quota;
use super::{Address, Caller, ConnectionId, Owner, Session};
use crate::broker::terminal::Launcher;
use crate::config::{Limits, SessionConfig};
use crate::pool::Pool;

/// How many expired names are remembered, to tell their next caller that the state is gone.
const MOST_EXPIRED: usize = 16_384;

pub struct Registry {
    /// Tool calls that await their reply. It is closed when the server starts to drain.
    pub calls: TaskTracker,
    pool: Arc<Pool>,
    launcher: Option<Arc<Launcher>>,
    limits: Limits,
    config: SessionConfig,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    sessions: HashMap<Key, Entry>,
    quotas: HashMap<Owner, Arc<Quota>>,
    expired: VecDeque<Key>,
}

struct Entry {
    session: Arc<Session>,
    /// It has a handle that nobody has used since it was given out.
    unclaimed: bool,
}

/// A session for one tool call, which nobody else can reach. It ends when this is dropped.
pub struct Loan {
    registry: Arc<Registry>,
    pub session: Arc<Session>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.registry.remove(|key| *key == self.session.key);
    }
}

impl Registry {
    pub fn new(pool: Arc<Pool>, launcher: Option<Arc<Launcher>>, limits: Limits, config: SessionConfig) -> Arc<Self> {
        let registry =
            Arc::new(Self { calls: TaskTracker::new(), pool, launcher, limits, config, inner: Mutex::default() });
        if let Some(limit) = config.idle_timeout {
            tokio::spawn(registry.clone().expire_idle_sessions(limit));
        }
        registry
    }

    /// Whether the last attempt to start an interpreter failed.
    pub fn cannot_start_python(&self) -> bool {
        self.pool.nursery.is_failing()
    }

    pub fn count(&self) -> usize {
        self.inner.lock().sessions.len()
    }

    pub fn count_call(&self, owner: Owner) -> anyhow::Result<()> {
        self.quota(&mut self.inner.lock(), owner).count_call()
    }

    /// The session at `address`, made if need be, and whether it has a handle that the caller must be told.
    pub fn open(&self, caller: Caller, address: &Address) -> anyhow::Result<(Arc<Session>, bool)> {
        match address.key(caller) {
            None => Ok((self.create(Key::new_handle(caller.owner))?, true)),
            Some(key) => Ok((self.find(caller, address)?.map_or_else(|| self.create(key), Ok)?, false)),
        }
    }

    pub fn lend(self: &Arc<Self>, caller: Caller) -> anyhow::Result<Loan> {
        let key = Key { connection: caller.connection, ..Key::new_handle(caller.owner) };
        Ok(Loan { registry: self.clone(), session: self.create_with(key, Life::OneCall)? })
    }

    /// The session at `address`. None if that is a name that is not in use.
    pub fn find(&self, caller: Caller, address: &Address) -> anyhow::Result<Option<Arc<Session>>> {
        let key = address.key(caller).context("give `session`: the name or handle of an existing session")?;
        match self.inner.lock().sessions.get_mut(&key) {
            Some(entry) => {
                entry.unclaimed = false;
                entry.session.touch();
                Ok(Some(entry.session.clone()))
            }
            None if key.is_handle() => bail!(
                "no session has that handle: it expired, was closed, or belongs to another server. \
                 Its state is gone; pass session \"new\" to start another"
            ),
            None => Ok(None),
        }
    }

    /// Copies `source` to the unused `address`.
    pub async fn fork(&self, caller: Caller, source: &Session, address: &Address) -> anyhow::Result<Arc<Session>> {
        let key = match address {
            Address::Handle(_) => bail!("`name` looks like a handle; choose a name, or leave it out to get a handle"),
            Address::Name(_) => address.key(caller),
            Address::Absent | Address::New => None,
        };
        let key = key.unwrap_or_else(|| Key::new_handle(caller.owner));
        let taken = self.inner.lock().sessions.contains_key(&key);
        ensure!(!taken, "there is already a session named {:?}; close it or choose another name", key.name);
        let copy = self.create(key)?;
        copy.take_unread();
        source.fork_into(&copy).await.inspect_err(|_| self.remove(|key| *key == copy.key))?;
        Ok(copy)
    }

    /// Frees the name at once, and ends the session after the calls ahead.
    pub async fn close(&self, session: &Session) {
        self.inner.lock().sessions.remove(&session.key);
        session.reset().await;
        session.close();
    }

    pub fn close_connection(&self, connection: ConnectionId) {
        self.remove(|key| key.connection == Some(connection));
    }

    pub fn close_all(&self) {
        self.remove(|_| true);
    }

    /// The sessions that `caller` may know of. Without tokens, a handle is all that keeps one client from
    /// another's session, so only the one in `given` is shown.
    pub fn list(&self, caller: Caller, given: &Address) -> Vec<Arc<Session>> {
        let visible = |key: &Key| match key.is_handle() {
            true => caller.owner != Owner::Local || given.key(caller).as_ref() == Some(key),
            false => key.connection == caller.connection,
        };
        let inner = self.inner.lock();
        let entries = inner.sessions.iter().filter(|(key, _)| key.owner == caller.owner && visible(key));
        let mut sessions: Vec<_> =
            entries.map(|(_, entry)| entry.session.clone()).filter(|session| session.life == Life::Lasting).collect();
        sessions.sort_by(|a, b| a.name().cmp(b.name()));
        sessions
    }

    fn create(&self, key: Key) -> anyhow::Result<Arc<Session>> {
        self.create_with(key, Life::Lasting)
    }

    fn create_with(&self, key: Key, life: Life) -> anyhow::Result<Arc<Session>> {
        let inner = &mut *self.inner.lock();
        if let Some(limit) = self.config.max_owner_sessions {
            inner.make_room(key.owner, limit, "--max-owner-sessions", |other| other.owner == key.owner)?;
        }
        inner.make_room(key.owner, self.config.max_sessions, "--max-sessions", |_| true)?;
        let quota = self.quota(inner, key.owner);
        let session = Session::start(key.clone(), life, self.pool.clone(), self.limits, quota, self.launcher.clone());
        if let Some(place) = inner.expired.iter().position(|expired| *expired == key) {
            inner.expired.remove(place);
            let seconds = self.config.idle_timeout.unwrap_or_default().as_secs();
            session.note(format!(
                "This session expired after {seconds} s unused, so its state is lost: it starts afresh."
            ));
        }
        let unclaimed = key.is_handle() && life == Life::Lasting;
        inner.sessions.insert(key, Entry { session: session.clone(), unclaimed });
        Ok(session)
    }

    fn quota(&self, inner: &mut Inner, owner: Owner) -> Arc<Quota> {
        inner.quotas.entry(owner).or_insert_with(|| Arc::new(Quota::new(self.config))).clone()
    }

    fn remove(&self, doomed: impl Fn(&Key) -> bool) {
        self.inner.lock().sessions.extract_if(|key, _| doomed(key)).for_each(|(_, entry)| entry.session.close());
    }

    async fn expire_idle_sessions(self: Arc<Self>, limit: Duration) {
        loop {
            tokio::time::sleep((limit / 4).min(Duration::from_secs(10))).await;
            let Inner { sessions, expired, .. } = &mut *self.inner.lock();
            let never_expires = |key: &Key| key.connection == Some(ConnectionId::Stdio) && key.name == DEFAULT_NAME;
            for (key, entry) in
                sessions.extract_if(|key, entry| !never_expires(key) && entry.session.idle_for() > Some(limit))
            {
                entry.session.close();
                if !key.is_handle() {
                    expired.push_back(key);
                }
            }
            expired.drain(..expired.len().saturating_sub(MOST_EXPIRED));
        }
    }
}

impl Inner {
    /// Brings the sessions that `counts` below `limit`, at the cost of an unclaimed one: `owner`'s if it has any.
    fn make_room(
        &mut self,
        owner: Owner,
        limit: usize,
        flag: &str,
        counts: impl Fn(&Key) -> bool,
    ) -> anyhow::Result<()> {
        let counted = || self.sessions.iter().filter(|(key, _)| counts(key));
        if counted().count() < limit {
            return Ok(());
        }
        let spare = counted().filter(|(_, entry)| entry.unclaimed && entry.session.idle_for().is_some());
        let victim = spare.max_by_key(|(key, entry)| (key.owner == owner, entry.session.idle_for()));
        let key = victim.map(|(key, _)| key.clone()).with_context(|| {
            format!("no room for another session: the limit is {limit} ({flag}); reuse one, or close one with manage_session")
        })?;
        if let Some(entry) = self.sessions.remove(&key) {
            entry.session.close();
        }
        Ok(())
    }
}
