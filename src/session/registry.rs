//! All sessions, and the rules for who reaches which.
//!
//! Only those that are awake, or that someone is asking for, are known here. One that sleeps is in the store alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::actor::Life;
use super::address::{DEFAULT_NAME, Key};
use super::backlog::Backlog;
use super::job::{Bedtime, Job, name_is_taken};
use super::quota::Quota;
use super::roster::{Ending, Roster};
use super::runner::{Birth, Facilities, Runner};
use super::{Address, Caller, ConnectionId, NoSuchSession, Owner, Scope, Session, Visit, total_memory};
use crate::broker::Broker;
use crate::config::{Limits, SessionConfig};
use crate::pool::Pool;
use crate::store::{Listed, Place, Store};

pub struct Registry {
    /// Tool calls that await their reply. It is closed when the server starts to drain.
    pub calls: TaskTracker,
    facilities: Arc<Facilities>,
    broker: Arc<Broker>,
    config: SessionConfig,
    quotas: Mutex<HashMap<Owner, Arc<Quota>>>,
    /// The sessions' own tasks. It is closed when the server ends.
    runners: TaskTracker,
    ending: CancellationToken,
}

/// A session for one tool call, which nobody else can reach. It ends when this is dropped.
pub struct Loan {
    pub session: Visit,
}

impl Loan {
    /// Ends the session as CPython ends, so that the files which its call left open are complete before the reply.
    pub async fn end(self) {
        let _ = self.session.reset().await;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.session.close();
    }
}

/// Where a session is that has no call running on this server.
pub enum Whereabouts {
    Here,
    Asleep,
    OnAnotherServer,
}

impl Registry {
    pub fn new(
        pool: Arc<Pool>,
        store: Option<Arc<Store>>,
        broker: Arc<Broker>,
        limits: Limits,
        config: SessionConfig,
    ) -> Arc<Self> {
        let (roster, backlog, exits) = (Roster::new(config), Backlog::new(), Semaphore::new(config.max_sessions));
        let facilities = Arc::new(Facilities { pool, store, limits, roster, backlog, exits, uses: Default::default() });
        let (calls, runners, quotas, ending) = Default::default();
        let registry = Arc::new(Self { calls, facilities, broker, config, quotas, runners, ending });
        if let Some(limit) = config.idle_timeout {
            tokio::spawn(registry.clone().clear_idle_sessions(limit));
        }
        if let Some(limit) = config.max_total_memory {
            tokio::spawn(total_memory::keep_within(limit, registry.facilities.clone()));
        }
        registry
    }

    /// Whether the last attempt to start an interpreter failed.
    pub fn cannot_start_python(&self) -> bool {
        self.facilities.pool.nursery.is_failing()
    }

    /// Whether the sessions that `caller` begins are saved, apart from those that belong to its connection.
    pub fn saves_for(&self, caller: &Caller) -> bool {
        self.facilities.store.as_ref().is_some_and(|store| store.saves_all() || caller.workspace.is_some())
    }

    pub fn has_store(&self) -> bool {
        self.facilities.store.is_some()
    }

    /// Has every save begin at once from now on, as the server may soon be killed.
    pub fn hurry_saves(&self) {
        self.facilities.backlog.urgent.cancel();
    }

    /// How many sessions are awake.
    pub fn count(&self) -> usize {
        self.roster().all().iter().filter(|session| session.state.lock().is_seated).count()
    }

    pub fn count_call(&self, owner: Owner) -> anyhow::Result<()> {
        self.quota(owner).count_call()
    }

    /// The session at `address`, made if need be, and whether it has a handle that the caller must be told.
    pub fn open(&self, caller: &Caller, address: &Address) -> anyhow::Result<(Visit, bool)> {
        match address.key(caller) {
            None => Ok((self.create(caller, Key::new_handle(caller.owner), Birth::NewHandle)?, true)),
            Some(key) => {
                Ok((self.find(caller, address)?.map_or_else(|| self.create(caller, key, Birth::Named), Ok)?, false))
            }
        }
    }

    pub fn lend(&self, caller: &Caller) -> anyhow::Result<Loan> {
        let scope = caller.connection.map_or(Scope::Owner, Scope::Connection);
        Ok(Loan { session: self.create(caller, Key { scope, ..Key::new_handle(caller.owner) }, Birth::Loan)? })
    }

    /// The session at `address`. None if that is a name that is surely not in use. Whether a saved session exists is
    /// found out by its first job, so that calls keep the order in which they came.
    pub fn find(&self, caller: &Caller, address: &Address) -> anyhow::Result<Option<Visit>> {
        let key = address.key(caller).context("give `session`: the name or handle of an existing session")?;
        match self.in_memory(&key) {
            Some(session) => {
                session.state.lock().is_unclaimed = false;
                session.touch();
                Ok(Some(Visit::new(session)))
            }
            None if self.place(&key).is_some() => self.create(caller, key, Birth::Named).map(Some),
            None if key.is_handle() => bail!(NoSuchSession::Handle),
            None => Ok(None),
        }
    }

    /// Finds that out without waking the session. None if it does not exist.
    pub async fn whereabouts(&self, session: &Session) -> anyhow::Result<Option<Whereabouts>> {
        let is_awake = session.state.lock().is_seated;
        let Some((store, place)) = self.place(&session.key).filter(|_| !is_awake && session.life == Life::Saved) else {
            return Ok(Some(Whereabouts::Here));
        };
        let listed = store.peek(&place).await?;
        ensure!(listed.is_some() || !session.key.is_handle(), NoSuchSession::Handle);
        Ok(listed.map(|listed| self.whereabouts_of(&listed)))
    }

    pub fn whereabouts_of(&self, listed: &Listed) -> Whereabouts {
        match (&listed.record, &self.facilities.store) {
            (Ok(record), Some(store)) if store.is_held_elsewhere(record) => Whereabouts::OnAnotherServer,
            _ => Whereabouts::Asleep,
        }
    }

    /// Copies `source` to the unused `address`.
    pub async fn fork(&self, caller: &Caller, source: Visit, address: &Address) -> anyhow::Result<Visit> {
        let key = match address {
            Address::Handle(_) => bail!("`name` looks like a handle; choose a name, or leave it out to get a handle"),
            Address::Name(_) => address.key(caller),
            Address::Absent | Address::New => None,
        };
        let birth = if key.is_some() { Birth::Named } else { Birth::NewHandle };
        let key = key.unwrap_or_else(|| Key::new_handle(caller.owner));
        let copy = match self.in_memory(&key) {
            None => self.create(caller, key, birth)?,
            // It is only being asked for, and may well not exist.
            Some(session) if session.life == Life::Saved && !session.state.lock().is_seated => Visit::new(session),
            Some(_) => return Err(name_is_taken(&key)),
        };
        if copy.life != Life::Saved {
            copy.take_unread();
        }
        // The copy may have a process for a while before it has a seat.
        let _place = (copy.life == Life::Saved).then(|| copy.place_in_queue()).transpose()?;
        let copied = source.fork_into(&copy);
        // The source may have to sleep, to make room for its copy.
        drop(source);
        let outcome = copied.await;
        if outcome.is_err() && copy.life != Life::Saved {
            self.end(&copy);
        }
        outcome.map(|()| copy)
    }

    /// Ends the session after the calls ahead. Later ones find its name unused.
    pub async fn close(&self, session: &Session) -> anyhow::Result<()> {
        if session.life == Life::Saved {
            return session.evict_for(Job::Delete).await;
        }
        self.roster().remove(session);
        let _ = session.reset().await;
        session.close();
        Ok(())
    }

    pub fn close_connection(&self, connection: ConnectionId) {
        let of_connection = |session: &Arc<Session>| session.key.scope == Scope::Connection(connection);
        self.roster().all().into_iter().filter(of_connection).for_each(|session| self.end(&session));
    }

    /// Ends every call and session, and has those saved that can be. [`Self::all_ended`] waits for that.
    pub fn close_all(&self) {
        self.ending.cancel();
        self.runners.close();
        for session in self.roster().all() {
            if session.life == Life::Saved { session.sleep_for_good() } else { self.end(&session) }
        }
    }

    pub async fn all_ended(&self) {
        self.runners.wait().await;
    }

    /// The sessions that `caller` may know of and that are awake here. Without tokens, a handle is all that keeps one
    /// client from another's session, so only the one in `given` is shown.
    pub fn list(&self, caller: &Caller, given: &Address) -> Vec<Arc<Session>> {
        let visible = |key: &Key| match key.is_handle() {
            true => caller.owner != Owner::Local || given.key(caller).as_ref() == Some(key),
            false => key.scope == caller.scope(),
        };
        self.awake_of(caller.owner).into_iter().filter(|session| visible(&session.key)).collect()
    }

    /// All of `owner`'s sessions that are awake here.
    pub fn awake_of(&self, owner: Owner) -> Vec<Arc<Session>> {
        let mut sessions = self.roster().all();
        sessions.retain(|session| session.key.owner == owner);
        sessions.retain(|session| session.life != Life::OneCall);
        sessions.retain(|session| session.current_call().is_some() || session.state.lock().is_seated);
        sessions.sort_by(|a, b| a.name().cmp(b.name()));
        sessions
    }

    /// The `most` sessions of `owner` that were saved last, awake or not.
    pub async fn saved_of(&self, owner: Owner, most: usize) -> anyhow::Result<Vec<Listed>> {
        match &self.facilities.store {
            Some(store) => store.list(&owner.id(), most).await,
            None => Ok(Vec::new()),
        }
    }

    /// Of the sessions that `caller` may know of, the `most` names and the `most` handles that were saved last, awake or not.
    pub async fn list_saved(&self, caller: &Caller, given: &Address, most: usize) -> anyhow::Result<Vec<Listed>> {
        let (Some(store), mut listed) = (&self.facilities.store, Vec::new()) else { return Ok(Vec::new()) };
        if !self.saves_for(caller) {
            return Ok(listed);
        }
        if let Some(names) = caller.scope().group(caller.owner) {
            listed.extend(store.list(&names, most).await?);
        }
        if caller.owner != Owner::Local {
            listed.extend(store.list(&Place::handles(&caller.owner.id()), most).await?);
        } else if let Some(place) = given.key(caller).filter(Key::is_handle).and_then(|key| key.place()) {
            listed.extend(store.peek(&place).await?);
        }
        Ok(listed)
    }

    fn roster(&self) -> &Roster {
        &self.facilities.roster
    }

    fn in_memory(&self, key: &Key) -> Option<Arc<Session>> {
        self.roster().sessions.lock().get(key).filter(|session| !session.closed.is_cancelled()).cloned()
    }

    /// None if a session of that key is not saved.
    fn place(&self, key: &Key) -> Option<(&Arc<Store>, Place)> {
        // A handle may have been given out in a workspace.
        let may_hold = |store: &&Arc<Store>| store.saves_all() || key.scope != Scope::Owner || key.is_handle();
        self.facilities.store.as_ref().filter(may_hold).zip(key.place())
    }

    fn create(&self, caller: &Caller, key: Key, birth: Birth) -> anyhow::Result<Visit> {
        ensure!(!self.ending.is_cancelled(), "the server is shutting down");
        let life = match birth {
            Birth::Loan => Life::OneCall,
            Birth::NewHandle if !self.saves_for(caller) => Life::InMemory,
            _ if self.place(&key).is_some() => Life::Saved,
            _ => Life::InMemory,
        };
        let quota = self.quota(key.owner);
        let session =
            Arc::new(Session::new(key.clone(), life, caller.scope(), self.facilities.limits, quota, &self.broker));
        // If it has to wait for a seat, its first job does that. A saved session needs its lease first.
        match (life, birth) {
            (Life::Saved, Birth::Named) => {}
            (Life::Saved, _) => drop(self.roster().find_room(&session)?),
            _ => drop(self.roster().try_to_seat(&session)?),
        }
        session.state.lock().is_unclaimed =
            birth == Birth::NewHandle || (life == Life::InMemory && key.scope.may_be_abandoned());
        self.roster().note_on_ending(&key).into_iter().for_each(|note| session.note(note));
        self.roster().sessions.lock().insert(key, session.clone());
        self.runners.spawn(Runner::run(session.clone(), self.facilities.clone(), birth));
        Ok(Visit::new(session))
    }

    fn quota(&self, owner: Owner) -> Arc<Quota> {
        self.quotas.lock().entry(owner).or_insert_with(|| Arc::new(Quota::new(self.config))).clone()
    }

    fn end(&self, session: &Session) {
        self.roster().remove(session);
        session.close();
    }

    /// Puts them to sleep, or if they are not saved, ends them.
    async fn clear_idle_sessions(self: Arc<Self>, limit: Duration) {
        loop {
            tokio::time::sleep((limit / 4).min(Duration::from_secs(10))).await;
            for session in self.roster().all().into_iter().filter(|session| session.idle_for() > Some(limit)) {
                let key = &session.key;
                if session.life == Life::Saved {
                    drop(session.sleep(Bedtime::Unused));
                } else if key.scope != Scope::Connection(ConnectionId::Stdio) || key.name != DEFAULT_NAME {
                    self.roster().end(&session, Ending::Expired);
                }
            }
        }
    }
}
