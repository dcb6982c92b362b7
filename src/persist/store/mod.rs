//! Where sessions are saved: a folder, or a bucket that many servers share. docs/store.md has the format.
//!
//! This knows which server holds a session and which bytes belong to it. What those bytes mean is the pool's business.

mod backend;
mod blob;
mod bucket;
mod folder;
pub mod heartbeat;
mod lease;
mod record;
mod sweep;
mod takeover;
pub mod transaction;
mod usage;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::config::StoreConfig;
use crate::random::random_id;
use backend::Backend;
pub use blob::Blob;
use heartbeat::Heartbeat;
pub use lease::{Lease, LeaseLost};
pub use record::{CallEnd, Record, Save, SessionPath, StoredOutput, UnreadCall, Unreadable};
pub use takeover::{Absent, Intent, PreviousLease, Taken};
pub use transaction::{BlobScope, SaveTransaction};
use usage::Usage;

const MAX_READS_AT_ONCE: usize = 16;
const LINK_KEY: &str = "keys/links";

pub struct Store {
    backend: Arc<Backend>,
    heartbeat: Arc<Heartbeat>,
    usage: Usage,
    config: StoreConfig,
    /// Blobs that did not read as they were written. A save that needs one writes it again.
    damaged: Mutex<HashSet<String>>,
}

/// A session in the store.
pub struct Listed {
    pub place: SessionPath,
    pub record: Result<Record, Unreadable>,
}

impl Store {
    /// Touches nothing until it is used.
    pub fn new(config: &StoreConfig) -> anyhow::Result<Arc<Self>> {
        let backend = Arc::new(Backend::new(&config.location)?);
        let (heartbeat, usage) = (Heartbeat::new(backend.clone()), Usage::new(backend.clone()));
        Ok(Arc::new(Self { backend, heartbeat, usage, config: config.clone(), damaged: Mutex::default() }))
    }

    /// Whether the store has answered this server in the last five seconds.
    pub fn is_answering(&self) -> bool {
        self.heartbeat.current_epoch().is_some()
    }

    /// If not, only the sessions of workspaces are saved in it.
    pub fn saves_all(&self) -> bool {
        self.config.saves_all
    }

    /// The session at `place`, without taking it from whoever holds it.
    pub async fn peek(&self, place: &SessionPath) -> anyhow::Result<Option<Listed>> {
        let record = self.backend.read(&place.record_path()).await?.map(|(json, _)| Record::parse(&json));
        let is_deleted = matches!(&record, Some(Ok(record)) if record.is_deleted);
        Ok(record.filter(|_| !is_deleted).map(|record| Listed { place: place.clone(), record }))
    }

    /// The `most` sessions under `group` that were written last. See [`SessionPath::group`]; "" stands for all.
    pub async fn list(&self, group: &str, most: usize) -> anyhow::Result<Vec<Listed>> {
        let mut entries = self.backend.list(&SessionPath::records_of(group)).await?;
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.modified));
        let places: Vec<_> = entries.iter().filter_map(|entry| SessionPath::from_record_path(&entry.path)).collect();
        let found = stream::iter(places).map(async |place| self.peek(&place).await).buffered(MAX_READS_AT_ONCE);
        found.try_filter_map(|listed| std::future::ready(Ok(listed))).take(most).try_collect().await
    }

    /// Whether `record` names a holder that is not this server.
    pub fn is_held_elsewhere(&self, record: &Record) -> bool {
        record.holder.as_ref().is_some_and(|holder| *holder != self.heartbeat.id)
    }

    /// Tells other servers that this one is gone, so that they need not wait for it.
    pub async fn leave(&self) {
        self.heartbeat.leave().await;
    }

    /// A random key that all servers of this store share. The first to ask makes it.
    pub async fn link_key(&self) -> anyhow::Result<Bytes> {
        loop {
            if let Some((key, _)) = self.backend.read(LINK_KEY).await? {
                ensure!(key.len() >= 64, "the store's {LINK_KEY} is damaged; delete it");
                return Ok(key);
            }
            self.backend.replace(LINK_KEY, (random_id() + &random_id()).into(), None).await?;
        }
    }

    /// Tries all that saving relies on.
    pub async fn check(&self) -> anyhow::Result<()> {
        let (backend, path) = (&self.backend, heartbeat::mailbox_path(&random_id()));
        let trial = async {
            let first = backend.replace(&path, Bytes::from("{}"), None).await?;
            let second = backend.replace(&path, Bytes::from("{ }"), first.as_ref()).await?;
            let on_nothing = backend.replace(&path, Bytes::from("{  }"), None).await?;
            let on_old = backend.replace(&path, Bytes::from("{  }"), first.as_ref()).await?;
            ensure!(
                second.is_some() && on_nothing.is_none() && on_old.is_none(),
                "it does not honour conditional writes (If-Match and If-None-Match), on which leases rest"
            );
            backend.list(heartbeat::SERVERS).await
        };
        trial.await.and(backend.remove(&path).await)
    }
}
