//! How servers that share a store ask each other for sessions, and tell a dead one from a busy one.
//!
//! Each server has a mailbox in the store, which it reads all the time. Another that wants one of its sessions writes
//! the lease's claim there. The holder answers by taking the claim out, and gives the session up when it can. A server
//! that leaves a request unanswered for [`LEASE`] loses its mailbox, and with it the right to all its sessions.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{bail, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::backend::Backend;
use crate::random::random_id;

pub const SERVERS: &str = "servers";
pub const LEASE: Duration = Duration::from_secs(10);
/// For this long after it has read its mailbox, a server knows that its leases hold.
const CERTAINTY: Duration = Duration::from_secs(5);
/// Whoever still wants a session asks again sooner than this.
const REQUEST_LIFE: Duration = Duration::from_secs(3);
const MAX_DISOWNED: usize = 64;
const MAX_TRIES: usize = 8;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mailbox {
    /// The claims of the leases that others want.
    pub wanted: Vec<String>,
    /// Claims that were wanted, and that the server no longer has.
    pub disowned: Vec<String>,
    /// How often it has answered. When two want one session, each may always find the other's request waiting.
    pub answers: u64,
}

impl Mailbox {
    pub fn parse(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    pub fn to_json(&self) -> bytes::Bytes {
        serde_json::to_vec(self).expect("it holds only strings").into()
    }
}

pub fn mailbox_path(server: &str) -> String {
    format!("{SERVERS}/{server}")
}

pub fn life_path(server: &str) -> String {
    format!("{SERVERS}/{server}.lock")
}

pub struct Heartbeat {
    pub id: String,
    backend: Arc<Backend>,
    /// By the path of their record: the sessions that this server holds or is taking.
    claims: Mutex<HashMap<String, Weak<Claim>>>,
    last_beat: Mutex<LastBeat>,
    /// Locked while the mailbox is attended to.
    stage: tokio::sync::Mutex<Stage>,
}

#[derive(Default)]
struct LastBeat {
    /// When the last look at the mailbox began. The monotonic clock stands still while a machine is suspended.
    last: Option<(Instant, SystemTime)>,
    /// Counts the spells of unbroken attendance. Between two, any lease may have been taken.
    epoch: u64,
}

enum Stage {
    Unannounced,
    Present { _sign_of_life: Option<File> },
    Left,
}

/// This server's hold on one session, for as long as it is kept.
pub struct Claim {
    pub id: String,
    /// When the session was last asked for.
    wanted: watch::Sender<Option<Instant>>,
    heartbeat: Arc<Heartbeat>,
    path: String,
}

impl Claim {
    /// Ends when another wants the session. Safe to cancel.
    pub async fn wanted(&self) {
        let is_current = |asked: &Option<Instant>| asked.is_some_and(|when| when.elapsed() < REQUEST_LIFE);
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
        Arc::new(Self { id: random_id(), backend, claims, last_beat, stage: Stage::Unannounced.into() })
    }

    /// None if something else in this server has the session, which is then asked to give it up.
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

    /// The spell of attendance, if it surely lasts until now.
    pub fn current_epoch(&self) -> Option<u64> {
        let LastBeat { last, epoch } = *self.last_beat.lock();
        let (monotonic, wall) = last?;
        (monotonic.elapsed().max(wall.elapsed().unwrap_or_default()) < CERTAINTY).then_some(epoch)
    }

    /// Makes sure that others can find this server. Returns the spell.
    pub async fn announce(self: &Arc<Self>) -> anyhow::Result<u64> {
        match self.current_epoch() {
            Some(epoch) => Ok(epoch),
            None => self.beat().await,
        }
    }

    pub async fn leave(&self) {
        let mut stage = self.stage.lock().await;
        self.last_beat.lock().last = None;
        if let Stage::Present { .. } = std::mem::replace(&mut *stage, Stage::Left) {
            self.evict(&self.id).await.ok();
        }
    }

    /// Takes from a server the right to its sessions.
    pub async fn evict(&self, server: &str) -> anyhow::Result<()> {
        self.backend.remove(&mailbox_path(server)).await?;
        self.backend.remove(&life_path(server)).await
    }

    /// Answers what is in the mailbox, which is made if need be. Returns the spell.
    async fn beat(self: &Arc<Self>) -> anyhow::Result<u64> {
        let mut stage = self.stage.lock().await;
        ensure!(!matches!(*stage, Stage::Left), "the server is shutting down");
        let path = mailbox_path(&self.id);
        for _ in 0..MAX_TRIES {
            let began = (Instant::now(), SystemTime::now());
            let is_answered = match self.backend.read(&path).await? {
                Some((json, version)) => match self.answer(Mailbox::parse(&json)) {
                    Some(answer) => self.backend.replace(&path, answer.to_json(), Some(&version)).await?.is_some(),
                    None => true,
                },
                None => {
                    self.last_beat.lock().last = None;
                    let _sign_of_life = self.backend.show_life(&life_path(&self.id)).await?;
                    if let Stage::Unannounced = std::mem::replace(&mut *stage, Stage::Present { _sign_of_life }) {
                        self.keep_beating();
                    }
                    self.backend.replace(&path, Mailbox::default().to_json(), None).await?.is_some()
                }
            };
            if is_answered {
                let is_unbroken = self.current_epoch().is_some();
                let mut last_beat = self.last_beat.lock();
                *last_beat = LastBeat { last: Some(began), epoch: last_beat.epoch + u64::from(!is_unbroken) };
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

    /// Passes the requests on. Returns what the mailbox should hold then, unless it had none.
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
        disowned.drain(..disowned.len().saturating_sub(MAX_DISOWNED));
        Some(Mailbox { wanted: Vec::new(), disowned, answers: answers.wrapping_add(1) })
    }
}
