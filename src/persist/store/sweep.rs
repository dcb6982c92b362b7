//! Removes sessions that have gone unused for longer than their records say, and what no session needs.
//!
//! A store's folder may hold a user's own files, so only names of our own form are ever removed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::folder::{PARTIAL, PARTIAL_PREFIX};
use super::heartbeat::{SERVERS, life_path};
use super::record::{DATA, is_hex};
use super::transaction::{COMMON_GRACE, SHARED, WHEELS};
use super::{Absent, Intent, Record, SessionPath, Store};

/// Its age says when any server last swept.
const MARK: &str = "swept/mark";
const HOUR: Duration = Duration::from_secs(3600);
/// A server whose mailbox is removed while it lives makes another.
const MAILBOX_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

impl Store {
    /// Sweeps for as long as the server runs, unless another has just done so.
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

    /// Deletes the session at `place`, whatever state it is in. A server that has it awake is asked for it first.
    pub async fn delete(self: &Arc<Self>, place: &SessionPath) -> anyhow::Result<()> {
        self.take(place, Record::new(None, String::new()), Intent::Discard).await?.lease.delete().await
    }

    async fn sweep_if_due(self: &Arc<Self>, interval: Duration) -> anyhow::Result<()> {
        let marks = self.backend.list("swept").await?;
        if marks.iter().any(|mark| mark.path == MARK && mark.age() < interval / 2) {
            return Ok(());
        }
        let records = self.backend.list(&SessionPath::records_of("")).await?;
        if records.is_empty() && marks.is_empty() {
            return Ok(());
        }
        // None once a record was met whose needs cannot be known.
        let mut needed = Some(HashSet::new());
        for place in records.iter().filter_map(|entry| SessionPath::from_record_path(&entry.path)) {
            match (self.sweep_session(&place).await, &mut needed) {
                (Ok(common), Some(needed)) => needed.extend(common),
                (Ok(_), None) => {}
                (Err(_), _) => needed = None,
            }
        }
        if let Some(needed) = needed {
            self.sweep_common(&needed).await?;
        }
        self.sweep_servers().await?;
        self.backend.put(MARK, Bytes::new()).await
    }

    /// Returns the common blobs that the session needs, if it stays.
    async fn sweep_session(self: &Arc<Self>, place: &SessionPath) -> anyhow::Result<Vec<String>> {
        let Some((json, _)) = self.backend.read(&place.record_path()).await? else { return Ok(Vec::new()) };
        let mut record = Record::parse(&json)?;
        if record.is_deleted {
            if record.unused_for() > COMMON_GRACE {
                self.remove_traces(place, &json).await?;
            }
        } else if record.has_expired() {
            let lease = match self.take(place, record.clone(), Intent::Sweep).await {
                Err(error) if error.is::<Absent>() => return Ok(Vec::new()),
                taken => taken?.lease,
            };
            // Its holder may have known of a later use.
            if lease.record().has_expired() {
                lease.delete().await?
            } else {
                lease.end(|_| {}).await?
            }
            record = lease.record();
        }
        Ok(record.save.map(|save| save.common).unwrap_or_default())
    }

    /// Removes the record of a deleted session, if it is still `json`, and any blob that arrived after its end.
    async fn remove_traces(&self, place: &SessionPath, json: &Bytes) -> anyhow::Result<()> {
        let blobs = self.backend.list(&place.data_folder()).await?;
        if self.backend.read(&place.record_path()).await?.is_some_and(|(now, _)| now == json) {
            self.backend.remove(&place.record_path()).await?;
            for blob in blobs {
                self.backend.remove(&blob.path).await?;
            }
            self.backend.tidy(&place.data_folder()).await;
        }
        Ok(())
    }

    async fn sweep_common(&self, needed: &HashSet<String>) -> anyhow::Result<()> {
        let mut entries = self.backend.list(DATA).await?;
        entries.retain(|entry| entry.path.split('/').nth(2) == Some(WHEELS));
        entries.extend(self.backend.list(SHARED).await?);
        for entry in entries {
            if is_hex(entry.name(), 64) && entry.age() > COMMON_GRACE && !needed.contains(&entry.path) {
                self.backend.remove(&entry.path).await?;
            }
        }
        Ok(())
    }

    /// Removes what servers that died have left.
    async fn sweep_servers(&self) -> anyhow::Result<()> {
        for mailbox in self.backend.list(SERVERS).await?.iter().filter(|entry| is_hex(entry.name(), 32)) {
            let is_stale = mailbox.age() > MAILBOX_LIFE && matches!(*self.backend, super::Backend::Bucket(_));
            if is_stale || self.backend.shows_death(&life_path(mailbox.name())).await? {
                self.heartbeat.evict(mailbox.name()).await?;
            }
        }
        for file in self.backend.list(PARTIAL).await? {
            if file.name().starts_with(PARTIAL_PREFIX) && file.age() > HOUR {
                self.backend.remove(&file.path).await?;
            }
        }
        Ok(())
    }
}
