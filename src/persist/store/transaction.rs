//! Writes one save of a session: first the blobs, and last the session's record, which makes the save the current one.
//! `src/persist/saves.rs` begins each transaction, and commits or abandons it.
//!
//! A blob is either the session's own, or common: named by its hash, and possibly needed by other sessions too.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::bail;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::backend::ObjectInfo;
use super::record::DATA_FOLDER;
use super::{Blob, CallEnd, Lease, Record, Save, blob};

/// The folder of the blobs that hold no user's data: guest bundles and base images.
pub(super) const SHARED_FOLDER: &str = "shared";
pub(super) const WHEELS_FOLDER: &str = "wheels";
/// The sweep (`sweep.rs`) removes a common blob that no record names once the blob is this old. A save that comes to
/// need a blob of half that age writes the blob again, so that the blob cannot go before the save's record names it.
pub(super) const COMMON_BLOB_GRACE_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// Which sessions share a blob. The scope decides the blob's folder.
#[derive(Clone, Copy, PartialEq)]
pub enum BlobScope {
    /// The blob belongs to this session alone.
    Own,
    /// The blob is a wheel, which all sessions of one owner share.
    Wheels,
    /// All sessions of all owners share the blob.
    Shared,
}

/// One save in progress. The session's last save stays intact until [`Self::commit`] has written the record.
pub struct SaveTransaction {
    lease: Arc<Lease>,
    /// The sizes of the session's own blobs when the transaction began, by path.
    existing_sizes: HashMap<String, u64>,
    /// The blobs of this transaction that count against the owner's limit: the session's own, and wheels.
    written: Mutex<Vec<ObjectInfo>>,
    /// The paths of the common blobs that are recent enough not to be written again.
    common: OnceCell<HashSet<String>>,
}

impl SaveTransaction {
    pub async fn begin(lease: Arc<Lease>) -> anyhow::Result<Arc<Self>> {
        lease.confirm().await?;
        let existing_sizes = lease.own_blobs().await?.into_iter().map(|object| (object.path, object.len)).collect();
        Ok(Arc::new(Self { lease, existing_sizes, written: Mutex::default(), common: OnceCell::new() }))
    }

    /// Returns whether the store had `blob`, one of the session's own, when the transaction began.
    pub fn has_own(&self, blob: &Blob) -> bool {
        self.existing_sizes.contains_key(&blob.path)
    }

    /// Returns whether the common blobs at `paths` are all in the store, not known to be damaged, and too recent to be
    /// swept soon.
    pub async fn has_common(&self, paths: &[String]) -> anyhow::Result<bool> {
        let store = &self.lease.store;
        let list = async {
            let folders = [BlobScope::Shared, BlobScope::Wheels].map(|scope| self.common_folder(scope));
            let (shared, wheels) = tokio::try_join!(store.backend.list(&folders[0]), store.backend.list(&folders[1]))?;
            let recent = shared.into_iter().chain(wheels).filter(|object| object.age() < COMMON_BLOB_GRACE_PERIOD / 2);
            anyhow::Ok(recent.map(|object| object.path).collect())
        };
        let (recent, damaged) = (self.common.get_or_try_init(|| list).await?, store.damaged.lock());
        Ok(paths.iter().all(|path| recent.contains(path) && !damaged.contains(path)))
    }

    fn common_folder(&self, scope: BlobScope) -> String {
        if scope == BlobScope::Shared {
            SHARED_FOLDER.into()
        } else {
            format!("{DATA_FOLDER}/{}/{WHEELS_FOLDER}", self.lease.session_path.owner)
        }
    }

    /// Stores `content` as a blob, unless it is a common blob that the store already has.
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
                self.count_against_limit(ObjectInfo {
                    path: path.clone(),
                    len: stored.len() as u64,
                    modified: SystemTime::now(),
                })
                .await?;
            }
            store.backend.put(&path, stored).await?;
            store.damaged.lock().remove(&path);
        }
        Ok(Blob { path, sha256, len })
    }

    /// Counts a blob against its owner's limit, assuming for now that all blobs of the last save will be removed.
    async fn count_against_limit(&self, object: ObjectInfo) -> anyhow::Result<()> {
        let (usage, owner) = (&self.lease.store.usage, &self.lease.session_path.owner);
        usage.of(owner).await?;
        usage.add(owner, object.len as i64);
        self.written.lock().push(object);
        self.check_limit(self.existing_sizes.values().sum()).await
    }

    /// Fails if the owner would be over `--max-state` after `freed` bytes are removed. A save may always replace a
    /// larger one.
    async fn check_limit(&self, freed: u64) -> anyhow::Result<()> {
        let (store, owner) = (&self.lease.store, &self.lease.session_path.owner);
        let (used, limit) = (store.usage.of(owner).await?, store.config.max_owner_bytes);
        let written: u64 = self.written.lock().iter().map(|object| object.len).sum();
        if written > freed && used.saturating_sub(freed) > limit {
            bail!(
                "saved sessions may take {:.1} MiB (--max-state), and this one does not fit; delete large variables or \
                 close other sessions",
                limit as f64 / f64::from(1 << 20)
            );
        }
        Ok(())
    }

    /// Makes `manifest` the session's save, and removes the session's blobs that are no longer needed. `own` and
    /// `common` are the paths of all the blobs that the manifest needs. `lost` names the session's resources that a
    /// save cannot hold.
    pub async fn commit(
        &self,
        manifest: Blob,
        own: &[String],
        common: Vec<String>,
        after: CallEnd,
        lost: Vec<String>,
    ) -> anyhow::Result<()> {
        let needed: HashSet<_> = own.iter().chain([&manifest.path]).collect();
        let written = self.written_own_blobs().into_iter().map(|object| (object.path, object.len));
        let objects = self.existing_sizes.clone().into_iter().chain(written);
        let objects = objects.map(|(path, len)| ObjectInfo { path, len, modified: SystemTime::now() });
        let (kept, unneeded): (Vec<_>, Vec<_>) = objects.partition(|object| needed.contains(&object.path));
        self.check_limit(unneeded.iter().map(|object| object.len).sum()).await?;

        // From here on the record may name the new blobs, even if its write seems to fail, so `abandon` must not remove
        // them.
        self.written.lock().clear();
        let save = Save { after, manifest, common, bytes: kept.iter().map(|object| object.len).sum() };
        let change = |record: &mut Record| {
            (record.calls, record.used) = (save.after.call, save.after.time);
            (record.save, record.stored_output.lost) = (Some(save.clone()), lost.clone());
        };
        self.lease.write(change).await?;
        // The next save removes any blob that cannot be removed now.
        let _ = self.lease.remove_blobs(unneeded).await;
        Ok(())
    }

    /// Removes the session's own blobs that a failed transaction has written.
    pub async fn abandon(&self) {
        let _ = self.lease.remove_blobs(self.written_own_blobs()).await;
        self.lease.store.usage.forget(&self.lease.session_path.owner);
    }

    fn written_own_blobs(&self) -> Vec<ObjectInfo> {
        let folder = self.lease.session_path.data_folder();
        self.written.lock().iter().filter(|object| object.path.starts_with(&folder)).cloned().collect()
    }
}
