//! The right to write one session's record.
//!
//! Every write is conditional on the version that this lease last saw. So once another server has written the record,
//! this one cannot, however long it was frozen and whatever it believes.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::backend::{Entry, Version};
use super::heartbeat::Claim;
use super::record::Envelope;
use super::{Record, SessionPath, Store, StoredOutput};

const MAX_TRIES: usize = 4;
const MAX_REMOVALS_AT_ONCE: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("another server has taken the session over")]
pub struct LeaseLost;

pub struct Lease {
    pub store: Arc<Store>,
    pub(super) place: SessionPath,
    claim: Arc<Claim>,
    /// As it was last written, or will first be.
    record: Mutex<Record>,
    /// That of the record in the store. It is locked during a write.
    version: tokio::sync::Mutex<Option<Version>>,
    state: Mutex<LeaseState>,
}

#[derive(Clone, Copy, PartialEq)]
enum LeaseState {
    /// It holds for as long as this spell of the server's attendance lasts.
    Confirmed {
        epoch: u64,
    },
    Doubtful,
    /// This server has given it up.
    Released,
    /// Another server has taken it.
    Lost,
}

impl Lease {
    pub(super) fn new(
        store: Arc<Store>,
        place: SessionPath,
        claim: Arc<Claim>,
        record: Record,
        version: Option<Version>,
    ) -> Self {
        Self { store, place, claim, record: record.into(), version: version.into(), state: LeaseState::Doubtful.into() }
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    /// The store's copy keeps it until the next write.
    pub fn take_stored_output(&self) -> StoredOutput {
        std::mem::take(&mut self.record.lock().stored_output)
    }

    /// Ends when another wants the session. Safe to cancel.
    pub async fn wanted(&self) {
        self.claim.wanted().await;
    }

    /// Whether this server has given the lease up, by releasing or deleting the session.
    pub fn is_released(&self) -> bool {
        *self.state.lock() == LeaseState::Released
    }

    /// Makes sure that the lease holds, which seldom needs the store. Safe to cancel.
    pub async fn confirm(&self) -> anyhow::Result<()> {
        let epoch = self.store.heartbeat.current_epoch();
        if epoch.is_some_and(|epoch| *self.state.lock() == LeaseState::Confirmed { epoch }) {
            return Ok(());
        }
        // A read would not do: it would let a server that is about to take the session go on with that.
        self.write(|_| {}).await
    }

    /// Ends the lease, and leaves the session for any server to resume.
    pub async fn release(&self, calls: u64, unused_for: Duration, stored_output: StoredOutput) -> anyhow::Result<()> {
        let used = Record::time(SystemTime::now() - unused_for);
        self.end(|record| (record.calls, record.used, record.stored_output) = (calls, used, stored_output.clone()))
            .await
    }

    /// Throws the session's state away, and keeps the session.
    pub async fn clear(&self) -> anyhow::Result<()> {
        let now = Some(Record::time(SystemTime::now()));
        let clear = |record: &mut Record| {
            (record.save, record.stored_output, record.created) = (None, StoredOutput::default(), now)
        };
        self.give_up_blobs(|| self.write(clear)).await
    }

    /// Ends the session and the lease.
    pub async fn delete(&self) -> anyhow::Result<()> {
        let erase = |record: &mut Record| {
            let (claim, term) = (record.claim.clone(), record.term);
            *record = Record::new(None, String::new());
            (record.claim, record.term, record.is_deleted) = (claim, term, true);
        };
        self.give_up_blobs(|| self.end(erase)).await
    }

    /// Removes all the session's blobs, after `write` has made its record need none.
    async fn give_up_blobs<F: Future<Output = anyhow::Result<()>>>(&self, write: impl Fn() -> F) -> anyhow::Result<()> {
        let outcome = write().await;
        let is_full = outcome.as_ref().is_err_and(|error| {
            let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
            matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
        });
        if is_full {
            // That write failed before it could find out whose the record is.
            let found = self.store.backend.read(&self.place.record_path()).await?.map(|(_, version)| version);
            ensure!(found == *self.version.lock().await, LeaseLost);
        }
        if outcome.is_ok() || is_full {
            self.remove_blobs(self.own_blobs().await?).await?;
            self.store.backend.tidy(&self.place.data_folder()).await;
        }
        // On a full disk the blobs go first, as nothing else would make room.
        if is_full { write().await } else { outcome }
    }

    pub(super) async fn end(&self, change: impl Fn(&mut Record)) -> anyhow::Result<()> {
        self.doubt();
        self.write(|record| {
            change(record);
            record.holder = None;
        })
        .await
    }

    fn doubt(&self) {
        let mut state = self.state.lock();
        if let LeaseState::Confirmed { .. } = *state {
            *state = LeaseState::Doubtful;
        }
    }

    /// If this fails or is cancelled, the store may have the new record or the old.
    pub(super) async fn write(&self, change: impl Fn(&mut Record)) -> anyhow::Result<()> {
        let (path, backend) = (self.place.record_path(), &self.store.backend);
        let mut version = self.version.lock().await;
        ensure!(!matches!(*self.state.lock(), LeaseState::Released | LeaseState::Lost), LeaseLost);
        let epoch = self.store.heartbeat.announce().await?;
        self.record.lock().revision += 1;
        let mut record = self.record();
        change(&mut record);
        let json = bytes::Bytes::from(serde_json::to_vec(&record)?);
        for _ in 0..MAX_TRIES {
            if let Some(written) = backend.replace(&path, json.clone(), version.as_ref()).await? {
                let is_held = record.holder.is_some();
                *self.state.lock() = if is_held { LeaseState::Confirmed { epoch } } else { LeaseState::Released };
                (*version, *self.record.lock()) = (Some(written), record);
                return Ok(());
            }
            // An earlier write of ours may have arrived unnoticed, or someone may have wiped the store.
            let (found, found_version) = backend.read(&path).await?.unzip();
            if found.as_deref().and_then(Envelope::parse).is_some_and(|found| found.claim != self.claim.id) {
                *self.state.lock() = LeaseState::Lost;
                bail!(LeaseLost);
            }
            *version = found_version;
        }
        bail!("the store keeps refusing a conditional write")
    }

    /// A path for a new blob of the session's own.
    pub(super) fn new_blob_path(&self) -> String {
        format!("{}/{}-{}", self.place.data_folder(), self.record.lock().term, crate::random::random_id())
    }

    /// The session's blobs, but for those of later leases: a server that has lost its own must not touch these.
    pub(super) async fn own_blobs(&self) -> anyhow::Result<Vec<Entry>> {
        let mut entries = self.store.backend.list(&self.place.data_folder()).await?;
        let own_term = self.record.lock().term;
        let term_of = |entry: &Entry| entry.name().split_once('-')?.0.parse::<u64>().ok();
        entries.retain(|entry| term_of(entry).is_some_and(|term| term <= own_term));
        Ok(entries)
    }

    /// Whether the store still has all of these blobs of the session's own.
    pub async fn has_blobs(&self, paths: &[String]) -> anyhow::Result<bool> {
        let entries = self.own_blobs().await?;
        Ok(paths.iter().all(|path| entries.iter().any(|entry| entry.path == *path)))
    }

    pub(super) async fn remove_blobs(&self, entries: Vec<Entry>) -> anyhow::Result<()> {
        let remove = async |entry: Entry| {
            self.store.backend.remove(&entry.path).await?;
            self.store.usage.add(&self.place.owner, -(entry.len as i64));
            Ok(())
        };
        stream::iter(entries).map(remove).buffer_unordered(MAX_REMOVALS_AT_ONCE).try_collect().await
    }
}
