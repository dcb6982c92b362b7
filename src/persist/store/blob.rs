//! Blobs: bytes that never change once they are in the store. Each blob is stored as one frame of zstd.
//! `transaction.rs` writes blobs, and the rest of `src/persist/` reads them with [`Store::fetch`].

use anyhow::{Context, bail};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use super::Store;

/// Memory compresses about as well at this level as at higher ones, in much less time.
const ZSTD_LEVEL: i32 = 1;
/// The limit on a blob's content when it is read. The limit exceeds the largest wheel that is downloaded.
const MAX_STORED_BLOB_BYTES: u64 = 1 << 30;

/// A reference to a blob, as records and manifests hold it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blob {
    pub path: String,
    /// `sha256` and `len` describe the content before compression.
    pub sha256: String,
    pub len: u64,
}

pub(super) async fn sha256(content: Bytes) -> anyhow::Result<String> {
    Ok(spawn_blocking(move || hex::encode(Sha256::digest(content))).await?)
}

pub(super) async fn compress(content: Bytes) -> anyhow::Result<Bytes> {
    Ok(spawn_blocking(move || zstd::bulk::compress(&content, ZSTD_LEVEL)).await??.into())
}

impl Store {
    /// Returns the content of `blob`, checked against its hash.
    pub async fn fetch(&self, blob: &Blob) -> anyhow::Result<Bytes> {
        let Blob { path, sha256: expected, len } = blob;
        let stored = self.backend.get(path).await?.with_context(|| format!("{path} is missing from the store"))?;
        let capacity = MAX_STORED_BLOB_BYTES.min(*len) as usize;
        if let Ok(content) = spawn_blocking(move || zstd::bulk::decompress(&stored, capacity).map(Bytes::from)).await?
            && sha256(content.clone()).await? == *expected
        {
            return Ok(content);
        }
        self.damaged.lock().insert(path.clone());
        bail!("{path} in the store is damaged: it does not match its hash")
    }
}
