//! A lease: one server's right to run a session and to write its record (the object that names the session's holder and
//! its current save). `takeover.rs` makes leases, and the session's `Saver` and `transaction.rs` write through them.
//!
//! Every write is conditional on the version of the record that this lease last saw. So once another server has written
//! the record, this server cannot, however long it was frozen and whatever it believes.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::backend::{ObjectInfo, ObjectVersion};
use super::heartbeat::Claim;
use super::record::LeaseFields;
use super::{Record, SessionPath, Store, StoredOutput};

const MAX_WRITE_ATTEMPTS: usize = 4;
const MAX_REMOVALS_AT_ONCE: usize = 8;

/// The error of a write through a lease that another server has taken, or that was already released.
#[derive(Debug, thiserror::Error)]
#[error("another server has taken the session over")]
pub struct LeaseLost;

/// This server's lease on one session. Dropping a lease without [`Lease::release`] leaves this server named in the
/// record, so the next holder finds the lease broken.
pub struct Lease {
    pub store: Arc<Store>,
    pub(super) session_path: SessionPath,
    claim: Arc<Claim>,
    /// The record as it was last written, or as it will first be written.
    record: Mutex<Record>,
    /// The version of the record in the store, or `None` if the store has no record. The lock is held during a write.
    version: tokio::sync::Mutex<Option<ObjectVersion>>,
    state: Mutex<LeaseState>,
}

#[derive(Clone, Copy, PartialEq)]
enum LeaseState {
    /// The lease holds for as long as this epoch (a period without a gap in the server's heartbeat) lasts.
    Confirmed { epoch: u64 },
    /// Only a write of the record can show whether the lease holds.
    Unconfirmed,
    /// This server has given the lease up.
    Released,
    /// Another server has taken the lease.
    Lost,
}

impl Lease {
    pub(super) fn new(
        store: Arc<Store>,
        session_path: SessionPath,
        claim: Arc<Claim>,
        record: Record,
        version: Option<ObjectVersion>,
    ) -> Self {
        Self {
            store,
            session_path,
            claim,
            record: record.into(),
            version: version.into(),
            state: LeaseState::Unconfirmed.into(),
        }
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    /// Takes the output that the client has yet to read out of the record. The record in the store keeps that output
    /// until the next write.
    pub fn take_stored_output(&self) -> StoredOutput {
        std::mem::take(&mut self.record.lock().stored_output)
    }

    /// Waits until another server, or another task of this server, wants the session. Safe to cancel.
    pub async fn wanted(&self) {
        self.claim.wanted().await;
    }

    /// Returns whether this server has given the lease up, by releasing or deleting the session.
    pub fn is_released(&self) -> bool {
        *self.state.lock() == LeaseState::Released
    }

    /// Makes sure that the lease holds, or fails with [`LeaseLost`]. The store is not touched if the lease was already
    /// confirmed in the heartbeat's current epoch. Safe to cancel.
    pub async fn confirm(&self) -> anyhow::Result<()> {
        let epoch = self.store.heartbeat.current_epoch();
        if epoch.is_some_and(|epoch| *self.state.lock() == LeaseState::Confirmed { epoch }) {
            return Ok(());
        }
        // A read would not do. Only a write changes the version, and so stops a server that is about to take the
        // session.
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
        self.write_and_remove_blobs(|| self.write(clear)).await
    }

    /// Deletes the session and ends the lease.
    pub async fn delete(&self) -> anyhow::Result<()> {
        let erase = |record: &mut Record| {
            let (claim, term) = (record.claim.clone(), record.term);
            *record = Record::new(None, String::new());
            (record.claim, record.term, record.is_deleted) = (claim, term, true);
        };
        self.write_and_remove_blobs(|| self.end(erase)).await
    }

    /// Calls `write`, which must make the record need no blobs, and removes all the session's blobs.
    async fn write_and_remove_blobs<F: Future<Output = anyhow::Result<()>>>(
        &self,
        write: impl Fn() -> F,
    ) -> anyhow::Result<()> {
        let outcome = write().await;
        let is_full = outcome.as_ref().is_err_and(|error| {
            let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
            matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
        });
        if is_full {
            // The write failed before it could find out whether the record is still this lease's.
            let found = self.store.backend.read(&self.session_path.record_path()).await?.map(|(_, version)| version);
            ensure!(found == *self.version.lock().await, LeaseLost);
        }
        if outcome.is_ok() || is_full {
            self.remove_blobs(self.own_blobs().await?).await?;
            self.store.backend.remove_empty_folder(&self.session_path.data_folder()).await;
        }
        // On a full disk the blobs go first, as nothing else would make room.
        if is_full { write().await } else { outcome }
    }

    /// Writes the record with `change` applied and with no holder, which ends the lease.
    pub(super) async fn end(&self, change: impl Fn(&mut Record)) -> anyhow::Result<()> {
        self.mark_unconfirmed();
        self.write(|record| {
            change(record);
            record.holder = None;
        })
        .await
    }

    fn mark_unconfirmed(&self) {
        let mut state = self.state.lock();
        if let LeaseState::Confirmed { .. } = *state {
            *state = LeaseState::Unconfirmed;
        }
    }

    /// Writes the record with `change` applied. If the write fails or is cancelled, the store may have the new record
    /// or the old.
    pub(super) async fn write(&self, change: impl Fn(&mut Record)) -> anyhow::Result<()> {
        let (path, backend) = (self.session_path.record_path(), &self.store.backend);
        let mut version = self.version.lock().await;
        ensure!(!matches!(*self.state.lock(), LeaseState::Released | LeaseState::Lost), LeaseLost);
        let epoch = self.store.heartbeat.announce().await?;
        self.record.lock().revision += 1;
        let mut record = self.record();
        change(&mut record);
        let json = bytes::Bytes::from(serde_json::to_vec(&record)?);
        for _ in 0..MAX_WRITE_ATTEMPTS {
            if let Some(written) = backend.replace(&path, json.clone(), version.as_ref()).await? {
                let is_held = record.holder.is_some();
                *self.state.lock() = if is_held { LeaseState::Confirmed { epoch } } else { LeaseState::Released };
                (*version, *self.record.lock()) = (Some(written), record);
                return Ok(());
            }
            // An earlier write of ours may have arrived unnoticed, or someone may have wiped the store.
            let (found, found_version) = backend.read(&path).await?.unzip();
            if found.as_deref().and_then(LeaseFields::parse).is_some_and(|found| found.claim != self.claim.id) {
                *self.state.lock() = LeaseState::Lost;
                bail!(LeaseLost);
            }
            *version = found_version;
        }
        bail!("the store keeps refusing a conditional write")
    }

    /// Returns a path for a new blob of the session's own. The blob's name begins with the lease's term, a number that
    /// grows with each lease.
    pub(super) fn new_blob_path(&self) -> String {
        format!("{}/{}-{}", self.session_path.data_folder(), self.record.lock().term, crate::random::random_id())
    }

    /// Lists the session's blobs, except the blobs of later leases, which a server that has lost its lease must not
    /// touch.
    pub(super) async fn own_blobs(&self) -> anyhow::Result<Vec<ObjectInfo>> {
        let mut objects = self.store.backend.list(&self.session_path.data_folder()).await?;
        let own_term = self.record.lock().term;
        let term_of = |object: &ObjectInfo| object.name().split_once('-')?.0.parse::<u64>().ok();
        objects.retain(|object| term_of(object).is_some_and(|term| term <= own_term));
        Ok(objects)
    }

    /// Returns whether the store still has all of `paths`, which are blobs of the session's own.
    pub async fn has_blobs(&self, paths: &[String]) -> anyhow::Result<bool> {
        let objects = self.own_blobs().await?;
        Ok(paths.iter().all(|path| objects.iter().any(|object| object.path == *path)))
    }

    pub(super) async fn remove_blobs(&self, objects: Vec<ObjectInfo>) -> anyhow::Result<()> {
        let remove = async |object: ObjectInfo| {
            self.store.backend.remove(&object.path).await?;
            self.store.usage.add(&self.session_path.owner, -(object.len as i64));
            Ok(())
        };
        stream::iter(objects).map(remove).buffer_unordered(MAX_REMOVALS_AT_ONCE).try_collect().await
    }
}
