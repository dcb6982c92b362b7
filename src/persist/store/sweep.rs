//! The sweep: removes the sessions that have gone unused for longer than their records allow, the common blobs (wheels,
//! base images and guest bundles) that no session needs, and the files of dead servers. `src/cli/commands/serve.rs`
//! starts the sweep, and `sessions.rs` beside it calls [`Store::delete`].
//!
//! A store's folder may hold a user's own files, so only names of the store's own form are ever removed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::folder::{PARTIAL_FOLDER, PARTIAL_PREFIX};
use super::heartbeat::{SERVERS_FOLDER, liveness_lock_path};
use super::record::{DATA_FOLDER, is_hex};
use super::transaction::{COMMON_BLOB_GRACE_PERIOD, SHARED_FOLDER, WHEELS_FOLDER};
use super::{LeaseIntent, Record, SessionNotFound, SessionPath, Store};

/// An empty object whose age says when any server last swept.
const LAST_SWEEP_PATH: &str = "swept/mark";
const HOUR: Duration = Duration::from_secs(3600);
/// A mailbox in a bucket is removed once it has not been written for this long. If its server still lives, that server
/// makes another mailbox.
const MAX_MAILBOX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

impl Store {
    /// Sweeps at intervals for as long as the server runs. A sweep is skipped if any server has just swept.
    pub async fn keep_sweeping(self: Arc<Self>) {
        let interval = match self.config.keep {
            Duration::ZERO => HOUR,
            keep => (keep / 4).clamp(Duration::from_secs(1), HOUR),
        };
        loop {
            if let Err(error) = self.sweep_if_due(interval).await {
                tracing::warn!("cannot remove old sessions from the store: {error:#}");
            }
            tokio::time::sleep(interval).await;
        }
    }

    /// Deletes the session at `session_path`, whatever state it is in. A server that holds the session's lease is asked
    /// for the lease first.
    pub async fn delete(self: &Arc<Self>, session_path: &SessionPath) -> anyhow::Result<()> {
        self.take(session_path, Record::new(None, String::new()), LeaseIntent::Discard).await?.lease.delete().await
    }

    async fn sweep_if_due(self: &Arc<Self>, interval: Duration) -> anyhow::Result<()> {
        let marks = self.backend.list("swept").await?;
        if marks.iter().any(|mark| mark.path == LAST_SWEEP_PATH && mark.age() < interval / 2) {
            return Ok(());
        }
        let records = self.backend.list(&SessionPath::records_of("")).await?;
        if records.is_empty() && marks.is_empty() {
            return Ok(());
        }
        // The paths of the common blobs that sessions need. `None` once the needs of some record cannot be known.
        let mut needed = Some(HashSet::new());
        for session_path in records.iter().filter_map(|object| SessionPath::from_record_path(&object.path)) {
            match (self.sweep_session(&session_path).await, &mut needed) {
                (Ok(common), Some(needed)) => needed.extend(common),
                (Ok(_), None) => {}
                (Err(_), _) => needed = None,
            }
        }
        if let Some(needed) = needed {
            self.sweep_common(&needed).await?;
        }
        self.sweep_servers().await?;
        self.backend.put(LAST_SWEEP_PATH, Bytes::new()).await
    }

    /// Deletes the session if it has expired. Returns the paths of the common blobs that the session needs if it stays.
    async fn sweep_session(self: &Arc<Self>, session_path: &SessionPath) -> anyhow::Result<Vec<String>> {
        let Some((json, _)) = self.backend.read(&session_path.record_path()).await? else { return Ok(Vec::new()) };
        let mut record = Record::parse(&json)?;
        if record.is_deleted {
            if record.unused_for() > COMMON_BLOB_GRACE_PERIOD {
                self.remove_deleted_session(session_path, &json).await?;
            }
        } else if record.has_expired() {
            let lease = match self.take(session_path, record.clone(), LeaseIntent::Sweep).await {
                Err(error) if error.is::<SessionNotFound>() => return Ok(Vec::new()),
                taken => taken?.lease,
            };
            // The lease's previous holder may have recorded a later use when it released the lease.
            if lease.record().has_expired() {
                lease.delete().await?
            } else {
                lease.end(|_| {}).await?
            }
            record = lease.record();
        }
        Ok(record.save.map(|save| save.common).unwrap_or_default())
    }

    /// Removes the record of a deleted session, if its content is still `json`, and any blob that arrived after the
    /// deletion.
    async fn remove_deleted_session(&self, session_path: &SessionPath, json: &Bytes) -> anyhow::Result<()> {
        let blobs = self.backend.list(&session_path.data_folder()).await?;
        if self.backend.read(&session_path.record_path()).await?.is_some_and(|(current, _)| current == json) {
            self.backend.remove(&session_path.record_path()).await?;
            for blob in blobs {
                self.backend.remove(&blob.path).await?;
            }
            self.backend.remove_empty_folder(&session_path.data_folder()).await;
        }
        Ok(())
    }

    /// Removes the common blobs that are not `needed` and are past the grace period.
    async fn sweep_common(&self, needed: &HashSet<String>) -> anyhow::Result<()> {
        let mut objects = self.backend.list(DATA_FOLDER).await?;
        objects.retain(|object| object.path.split('/').nth(2) == Some(WHEELS_FOLDER));
        objects.extend(self.backend.list(SHARED_FOLDER).await?);
        for object in objects {
            if is_hex(object.name(), 64) && object.age() > COMMON_BLOB_GRACE_PERIOD && !needed.contains(&object.path) {
                self.backend.remove(&object.path).await?;
            }
        }
        Ok(())
    }

    /// Removes the mailboxes, liveness locks and unfinished files that dead servers have left.
    async fn sweep_servers(&self) -> anyhow::Result<()> {
        for mailbox in self.backend.list(SERVERS_FOLDER).await?.iter().filter(|object| is_hex(object.name(), 32)) {
            let is_stale = mailbox.age() > MAX_MAILBOX_AGE && matches!(*self.backend, super::Backend::Bucket(_));
            if is_stale || self.backend.is_liveness_lock_free(&liveness_lock_path(mailbox.name())).await? {
                self.heartbeat.evict(mailbox.name()).await?;
            }
        }
        for file in self.backend.list(PARTIAL_FOLDER).await? {
            if file.name().starts_with(PARTIAL_PREFIX) && file.age() > HOUR {
                self.backend.remove(&file.path).await?;
            }
        }
        Ok(())
    }
}
