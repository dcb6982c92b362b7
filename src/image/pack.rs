//! A pack: the append-only file that holds the chunks of an image (an interpreter as data), with an index in memory by
//! digest. Each [`super::Image`] has one.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::wire::{Digest, digest};

/// The most that one [`Pack::read`] returns.
const MAX_READ_BYTES: usize = 4 << 20;

/// A file of chunks. A clone shares the file, so only one of the two may be appended to.
#[derive(Clone)]
pub struct Pack {
    pub(super) file: Arc<File>,
    /// Where each chunk is in the file.
    pub entries: HashMap<Digest, PackEntry>,
    pub(super) len: u64,
}

/// The position of one chunk in a pack's file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PackEntry {
    pub offset: u64,
    pub len: u64,
}

impl Pack {
    pub fn new(file: File) -> Self {
        Self { file: file.into(), entries: HashMap::new(), len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// False once another clone has appended to the file, after which this one must not.
    pub fn is_latest_clone(&self) -> bool {
        self.file.metadata().is_ok_and(|meta| meta.len() == self.len)
    }

    pub fn find(&self, digest: Digest) -> Option<PackEntry> {
        self.entries.get(&digest).copied()
    }

    pub fn digests(&self) -> impl Iterator<Item = Digest> {
        self.entries.keys().copied()
    }

    /// Reads the chunk with that digest, or returns `None` if the pack lacks it. Blocks.
    pub fn chunk(&self, digest: Digest) -> Option<io::Result<Vec<u8>>> {
        let PackEntry { offset, len } = self.find(digest)?;
        let mut chunk = vec![0; len as usize];
        Some(self.file.read_exact_at(&mut chunk, offset).map(|()| chunk))
    }

    /// Appends all of `chunks`, or after a failure none of them.
    pub async fn append(&mut self, chunks: Vec<Bytes>) -> io::Result<()> {
        let (file, start) = (self.file.clone(), self.len);
        let write = move || {
            file.write_all_at(&chunks.concat(), start)?;
            io::Result::Ok(chunks.iter().map(|chunk| (digest(chunk), chunk.len() as u64)).collect::<Vec<_>>())
        };
        for (digest, len) in spawn_blocking(write).await?? {
            self.entries.insert(digest, PackEntry { offset: self.len, len });
            self.len += len;
        }
        Ok(())
    }

    pub async fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let (file, mut bytes) = (self.file.clone(), vec![0; len.min(MAX_READ_BYTES)]);
        spawn_blocking(move || file.read_exact_at(&mut bytes, offset).map(|()| bytes)).await?
    }
}
