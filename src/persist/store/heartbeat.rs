//! How servers that share a store ask each other for sessions, and tell a dead server from a busy one. This file is the
//! side of the server that holds a lease, and `takeover.rs` is the side of the server that wants it.
//!
//! Each server has a mailbox in the store, which its heartbeat reads several times a second. A server that wants a
//! session writes the lease's claim (its random name) into the holder's mailbox. The holder answers by taking the claim
//! out, and gives the session up when it can. A server that leaves a request unanswered for [`ANSWER_TIMEOUT`] loses
//! its mailbox, and with the mailbox the right to all its sessions.
//!
//! An epoch is a period in which the heartbeat has no gap of [`BEAT_VALIDITY`]. Within one epoch no lease can be taken
//! from the server, so `lease.rs` need not ask the store whether a lease holds.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;

use super::backend::Backend;
use crate::random::random_id;

pub const SERVERS_FOLDER: &str = "servers";
/// A server that leaves a request in its mailbox for this long counts as dead.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// For this long after it has read its mailbox, a server knows that its leases hold.
const BEAT_VALIDITY: Duration = Duration::from_secs(5);
/// A request for a session is ignored once it is this old. A server that still wants the session asks again sooner.
const REQUEST_LIFETIME: Duration = Duration::from_secs(3);
const MAX_DISOWNED_CLAIMS: usize = 64;
const MAX_WRITE_ATTEMPTS: usize = 8;

/// The stored JSON through which other servers ask one server for its sessions.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mailbox {
    /// The claims of the leases that other servers want.
    pub wanted: Vec<String>,
    /// The claims that were wanted, and that the mailbox's server no longer has.
    pub disowned: Vec<String>,
    /// How often the mailbox's server has answered. `wanted` alone cannot show that: when two servers want one session,
    /// each may always find the other's request waiting.
    pub answers: u64,
}

impl Mailbox {
    /// Reads a mailbox. Malformed JSON counts as an empty mailbox.
    pub fn parse(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    pub fn to_json(&self) -> bytes::Bytes {
        serde_json::to_vec(self).expect("it holds only strings").into()
    }
}

pub fn mailbox_path(server: &str) -> String {
    format!("{SERVERS_FOLDER}/{server}")
}

/// Returns the path of the file that `server` keeps locked while it lives. Only a store in a folder has such files.
pub fn liveness_lock_path(server: &str) -> String {
    format!("{SERVERS_FOLDER}/{server}.lock")
}

/// Keeps this server's mailbox in the store, and answers the requests in it.
pub struct Heartbeat {
    /// This server's random name in the store.
    pub id: String,
    backend: Arc<Backend>,
    /// The claims on the sessions that this server holds or is taking, by the path of the session's record.
    claims: Mutex<HashMap<String, Weak<Claim>>>,
    last_beat: Mutex<LastBeat>,
    /// The lock is held throughout each beat, which is one reading and answering of the mailbox.
    registration: tokio::sync::Mutex<Registration>,
}

#[derive(Default)]
struct LastBeat {
    /// When the last successful beat began, by both clocks, as the monotonic clock stands still while a machine is
    /// suspended.
    began_at: Option<(Instant, SystemTime)>,
    /// The number of that beat's epoch. Between two epochs, any lease may have been taken.
    epoch: u64,
}

/// Whether this server has made its mailbox in the store, and whether it has removed the mailbox for good.
enum Registration {
    Unannounced,
    Announced { _liveness_lock: Option<File> },
    Left,
}

/// Reserves one session within this server until dropped, and receives the requests for that session.
pub struct Claim {
    /// The lease's random name, which the session's record holds as `claim`.
    pub id: String,
    /// When the session was last asked for.
    wanted: watch::Sender<Option<Instant>>,
    heartbeat: Arc<Heartbeat>,
    /// The path of the session's record.
    path: String,
}

impl Claim {
    /// Waits until another server, or another task of this server, wants the session. Safe to cancel.
    pub async fn wanted(&self) {
        let is_current = |asked: &Option<Instant>| asked.is_some_and(|when| when.elapsed() < REQUEST_LIFETIME);
        let _ = self.wanted.subscribe().wait_for(is_current).await;
        self.wanted.send_replace(None);
    }

    fn ask(&self) {
        self.wanted.send_replace(Some(Instant::now()));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.heartbeat.claims.lock().remove(&self.path);
    }
}

impl Heartbeat {
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        let (claims, last_beat) = Default::default();
        Arc::new(Self { id: random_id(), backend, claims, last_beat, registration: Registration::Unannounced.into() })
    }

    /// Reserves the session whose record is at `path`. Returns `None` if another task of this server has the session,
    /// and asks that task to give the session up.
    pub fn claim(self: &Arc<Self>, path: &str) -> Option<Arc<Claim>> {
        let other = self.claims.lock().get(path).and_then(Weak::upgrade);
        if let Some(other) = other {
            other.ask();
            return None;
        }
        let wanted = watch::Sender::new(None);
        let claim = Arc::new(Claim { id: random_id(), wanted, heartbeat: self.clone(), path: path.into() });
        self.claims.lock().insert(path.into(), Arc::downgrade(&claim));
        Some(claim)
    }

    /// Returns the heartbeat's epoch, or `None` if the mailbox was not read within [`BEAT_VALIDITY`].
    pub fn current_epoch(&self) -> Option<u64> {
        let LastBeat { began_at, epoch } = *self.last_beat.lock();
        let (monotonic, wall) = began_at?;
        let age = monotonic.elapsed().max(wall.elapsed().unwrap_or_default());
        (age < BEAT_VALIDITY).then_some(epoch)
    }

    /// Makes sure that other servers can find this server's mailbox. Returns the epoch.
    pub async fn announce(self: &Arc<Self>) -> anyhow::Result<u64> {
        match self.current_epoch() {
            Some(epoch) => Ok(epoch),
            None => self.beat().await,
        }
    }

    /// Removes this server's mailbox for good, so that other servers may take its sessions at once.
    pub async fn leave(&self) {
        let mut registration = self.registration.lock().await;
        self.last_beat.lock().began_at = None;
        if let Registration::Announced { .. } = std::mem::replace(&mut *registration, Registration::Left) {
            self.evict(&self.id).await.ok();
        }
    }

    /// Stops the heartbeat until the result is dropped, as in a process that is alive but frozen.
    #[cfg(test)]
    pub async fn freeze(&self) -> impl Sized {
        self.registration.lock().await
    }

    /// Removes the mailbox and the liveness lock of `server`, which thereby loses the right to all its sessions.
    pub async fn evict(&self, server: &str) -> anyhow::Result<()> {
        self.backend.remove(&mailbox_path(server)).await?;
        self.backend.remove(&liveness_lock_path(server)).await
    }

    /// Answers the requests in the mailbox, or makes the mailbox if it is missing. Returns the epoch.
    async fn beat(self: &Arc<Self>) -> anyhow::Result<u64> {
        let mut registration = self.registration.lock().await;
        ensure!(!matches!(*registration, Registration::Left), "the server is shutting down");
        let path = mailbox_path(&self.id);
        for _ in 0..MAX_WRITE_ATTEMPTS {
            let began = (Instant::now(), SystemTime::now());
            let is_answered = match self.backend.read(&path).await? {
                Some((json, version)) => match self.answer(Mailbox::parse(&json)) {
                    Some(answer) => self.backend.replace(&path, answer.to_json(), Some(&version)).await?.is_some(),
                    None => true,
                },
                None => {
                    self.last_beat.lock().began_at = None;
                    let _liveness_lock = self.backend.hold_liveness_lock(&liveness_lock_path(&self.id)).await?;
                    if let Registration::Unannounced =
                        std::mem::replace(&mut *registration, Registration::Announced { _liveness_lock })
                    {
                        self.keep_beating();
                    }
                    self.backend.replace(&path, Mailbox::default().to_json(), None).await?.is_some()
                }
            };
            if is_answered {
                let is_same_epoch = self.current_epoch().is_some();
                let mut last_beat = self.last_beat.lock();
                *last_beat = LastBeat { began_at: Some(began), epoch: last_beat.epoch + u64::from(!is_same_epoch) };
                return Ok(last_beat.epoch);
            }
        }
        bail!("the store keeps refusing a conditional write")
    }

    fn keep_beating(self: &Arc<Self>) {
        let heartbeat = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(heartbeat.backend.polling_interval()).await;
                let _ = heartbeat.beat().await;
            }
        });
    }

    /// Passes each request on to its [`Claim`]. Returns the mailbox's new content, or `None` if the mailbox had no
    /// requests.
    fn answer(&self, Mailbox { wanted, mut disowned, answers }: Mailbox) -> Option<Mailbox> {
        if wanted.is_empty() {
            return None;
        }
        let claims: Vec<_> = self.claims.lock().values().filter_map(Weak::upgrade).collect();
        for id in wanted {
            match claims.iter().find(|claim| claim.id == id) {
                Some(claim) => claim.ask(),
                None => disowned.push(id),
            }
        }
        disowned.drain(..disowned.len().saturating_sub(MAX_DISOWNED_CLAIMS));
        Some(Mailbox { wanted: Vec::new(), disowned, answers: answers.wrapping_add(1) })
    }
}
