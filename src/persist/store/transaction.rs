//! The writing of one save: its blobs first, and last the record, which makes it the current one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::bail;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::backend::Entry;
use super::record::DATA;
use super::{Blob, CallEnd, Lease, Record, Save, blob};

/// What holds no user's data: the guest bundles, and clean images.
pub(super) const SHARED: &str = "shared";
pub(super) const WHEELS: &str = "wheels";
/// A common blob that no record names is swept away once it is this old. A save that comes to need one of half that
/// age writes it again, so that it cannot go before the save's record names it.
pub(super) const COMMON_GRACE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, PartialEq)]
pub enum BlobScope {
    /// For this session alone.
    Own,
    /// For all sessions of its owner.
    Wheels,
    /// For all sessions.
    Shared,
}

pub struct SaveTransaction {
    lease: Arc<Lease>,
    /// The sizes of the session's own blobs when this began, by path.
    earlier: HashMap<String, u64>,
    written: Mutex<Vec<Entry>>,
    /// The common blobs that need not be written.
    common: OnceCell<HashSet<String>>,
}

impl SaveTransaction {
    pub async fn begin(lease: Arc<Lease>) -> anyhow::Result<Arc<Self>> {
        lease.confirm().await?;
        let earlier = lease.own_blobs().await?.into_iter().map(|entry| (entry.path, entry.len)).collect();
        Ok(Arc::new(Self { lease, earlier, written: Mutex::default(), common: OnceCell::new() }))
    }

    pub fn has_own(&self, blob: &Blob) -> bool {
        self.earlier.contains_key(&blob.path)
    }

    /// Whether the common blobs at `paths` are there, and will stay.
    pub async fn has_common(&self, paths: &[String]) -> anyhow::Result<bool> {
        let store = &self.lease.store;
        let list = async {
            let folders = [BlobScope::Shared, BlobScope::Wheels].map(|scope| self.common_folder(scope));
            let (shared, wheels) = tokio::try_join!(store.backend.list(&folders[0]), store.backend.list(&folders[1]))?;
            let young = shared.into_iter().chain(wheels).filter(|entry| entry.age() < COMMON_GRACE / 2);
            anyhow::Ok(young.map(|entry| entry.path).collect())
        };
        let (young, damaged) = (self.common.get_or_try_init(|| list).await?, store.damaged.lock());
        Ok(paths.iter().all(|path| young.contains(path) && !damaged.contains(path)))
    }

    fn common_folder(&self, scope: BlobScope) -> String {
        if scope == BlobScope::Shared { SHARED.into() } else { format!("{DATA}/{}/{WHEELS}", self.lease.place.owner) }
    }

    pub async fn put(&self, scope: BlobScope, content: Bytes) -> anyhow::Result<Blob> {
        let (store, len) = (&self.lease.store, content.len() as u64);
        let sha256 = blob::sha256(content.clone()).await?;
        let path = match scope {
            BlobScope::Own => self.lease.new_blob_path(),
            BlobScope::Wheels | BlobScope::Shared => format!("{}/{sha256}", self.common_folder(scope)),
        };
        if scope == BlobScope::Own || !self.has_common(std::slice::from_ref(&path)).await? {
            let stored = blob::compress(content).await?;
            if scope != BlobScope::Shared {
                self.count(Entry { path: path.clone(), len: stored.len() as u64, modified: SystemTime::now() }).await?;
            }
            store.backend.put(&path, stored).await?;
            store.damaged.lock().remove(&path);
        }
        Ok(Blob { path, sha256, len })
    }

    /// Counts a blob against its owner's limit, on the hope that all of the last save will go.
    async fn count(&self, entry: Entry) -> anyhow::Result<()> {
        let (usage, owner) = (&self.lease.store.usage, &self.lease.place.owner);
        usage.of(owner).await?;
        usage.add(owner, entry.len as i64);
        self.written.lock().push(entry);
        self.check_limit(self.earlier.values().sum()).await
    }

    /// A save may always replace a larger one.
    async fn check_limit(&self, freed: u64) -> anyhow::Result<()> {
        let (store, owner) = (&self.lease.store, &self.lease.place.owner);
        let (used, limit) = (store.usage.of(owner).await?, store.config.max_owner_bytes);
        let written: u64 = self.written.lock().iter().map(|entry| entry.len).sum();
        if written > freed && used.saturating_sub(freed) > limit {
            bail!(
                "saved sessions may take {:.1} MiB (--max-state), and this one does not fit; delete large variables or \
                 close other sessions",
                limit as f64 / f64::from(1 << 20)
            );
        }
        Ok(())
    }

    /// Makes it the session's save. `own` and `common` are the paths of all the blobs that it needs.
    /// `lost` names what the session has that will not come back.
    pub async fn commit(
        &self,
        manifest: Blob,
        own: &[String],
        common: Vec<String>,
        after: CallEnd,
        lost: Vec<String>,
    ) -> anyhow::Result<()> {
        let needed: HashSet<_> = own.iter().chain([&manifest.path]).collect();
        let written = self.written_of_own().into_iter().map(|entry| (entry.path, entry.len));
        let entries = self.earlier.clone().into_iter().chain(written);
        let entries = entries.map(|(path, len)| Entry { path, len, modified: SystemTime::now() });
        let (kept, unneeded): (Vec<_>, Vec<_>) = entries.partition(|entry| needed.contains(&entry.path));
        self.check_limit(unneeded.iter().map(|entry| entry.len).sum()).await?;

        // From here on the record may name them, even if writing it seems to fail.
        self.written.lock().clear();
        let save = Save { after, manifest, common, bytes: kept.iter().map(|entry| entry.len).sum() };
        let change = |record: &mut Record| {
            (record.calls, record.used) = (save.after.call, save.after.time);
            (record.save, record.stored_output.lost) = (Some(save.clone()), lost.clone());
        };
        self.lease.write(change).await?;
        // What stays behind goes with the next save.
        let _ = self.lease.remove_blobs(unneeded).await;
        Ok(())
    }

    /// After a failure: frees the room that was taken.
    pub async fn abandon(&self) {
        let _ = self.lease.remove_blobs(self.written_of_own()).await;
        self.lease.store.usage.forget(&self.lease.place.owner);
    }

    fn written_of_own(&self) -> Vec<Entry> {
        let folder = self.lease.place.data_folder();
        self.written.lock().iter().filter(|entry| entry.path.starts_with(&folder)).cloned().collect()
    }
}
