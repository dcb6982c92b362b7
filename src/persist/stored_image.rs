//! An image in the store: the digests of its pieces' chunks, and the bales that hold those chunks.
//!
//! A bale is a blob of chunks, one after another, each whole or as a patch. What a patch is of is always whole: a chunk
//! of the base, or of another bale.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::task::spawn_blocking;

use super::patch::{self, Blocks, Fingerprint};
use super::store::{Blob, Store};
use crate::image::{Image, Outline, Piece};
use crate::wire::{CHUNK, Digest};

pub const MAX_SEGMENTS_AT_ONCE: usize = 4;
pub const CHUNKS_IN_A_BALE: usize = 64;
const NO_ROOM: &str = "there is no room to unpack it";

/// A number written as text, since not every reader of JSON has integers this large.
#[derive(Clone, Copy)]
pub struct Hex(pub u128);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u128::from_str_radix(&String::deserialize(deserializer)?, 16).map(Self).map_err(serde::de::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
pub struct StoredImage {
    pub pieces: Vec<StoredPiece>,
    #[serde(rename = "bales")]
    pub segments: Vec<Segment>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredPiece {
    len: u64,
    pub chunks: Vec<Hex>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub blob: Blob,
    pub chunks: Vec<SegmentChunk>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SegmentChunk {
    pub digest: Hex,
    /// What it takes up in the bale.
    pub len: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<Patch>,
    /// For a session's chunk that is whole, once it has been written or read.
    #[serde(skip)]
    pub fingerprint: Option<Arc<Fingerprint>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Patch {
    pub of: Hex,
    /// See [`Blocks`].
    pub blocks: Hex,
}

impl StoredImage {
    /// Leaves out the bales that `outline` does not need.
    pub fn new(outline: &Outline, segments: Vec<Segment>) -> Self {
        let piece =
            |piece: &Piece| StoredPiece { len: piece.len, chunks: piece.chunks.iter().copied().map(Hex).collect() };
        let mut image = Self { pieces: outline.pieces.iter().map(piece).collect(), segments };
        let needed = image.needed();
        image.segments.retain(|segment| segment.chunks.iter().any(|chunk| needed.contains(&chunk.digest.0)));
        // Bales are finished in any order, and a clean image must give the same manifest each time.
        image.segments.sort_by(|a, b| a.blob.path.cmp(&b.blob.path));
        image
    }

    /// Those of its bales.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.segments.iter().map(|segment| segment.blob.path.clone())
    }

    fn in_pieces(&self) -> HashSet<Digest> {
        self.pieces.iter().flat_map(|piece| &piece.chunks).map(|hex| hex.0).collect()
    }

    /// What each of its patches is of, by the digest of the result.
    pub fn originals(&self) -> HashMap<Digest, Digest> {
        let chunks = self.segments.iter().flat_map(|segment| &segment.chunks);
        chunks.filter_map(|chunk| Some((chunk.digest.0, chunk.patch?.of.0))).collect()
    }

    /// The chunks of its pieces, and those that they are patches of.
    pub fn needed(&self) -> HashSet<Digest> {
        let in_pieces = self.in_pieces();
        let in_use = self
            .segments
            .iter()
            .flat_map(|segment| &segment.chunks)
            .filter(|chunk| in_pieces.contains(&chunk.digest.0));
        let originals: Vec<_> = in_use.filter_map(|chunk| Some(chunk.patch?.of.0)).collect();
        in_pieces.into_iter().chain(originals).collect()
    }

    /// Fills `image`, which must be empty.
    pub async fn load(&mut self, store: &Store, mut image: Image) -> anyhow::Result<Image> {
        let (in_pieces, mut patches) = (self.in_pieces(), Vec::new());
        let blobs: Vec<_> = self.segments.iter().map(|segment| segment.blob.clone()).collect();
        let fetches: Vec<_> = blobs.iter().map(|blob| store.fetch(blob)).collect();
        let mut contents = stream::iter(fetches).buffered(MAX_SEGMENTS_AT_ONCE);
        for segment in &mut self.segments {
            let mut content = contents.next().await.context("a bale was not fetched")??;
            let len: u64 = segment.chunks.iter().map(|chunk| chunk.len).sum();
            ensure!(len == content.len() as u64, "the manifest misstates a bale");
            let mut whole = Vec::new();
            for chunk in &segment.chunks {
                let bytes = content.split_to(chunk.len as usize);
                match chunk.patch {
                    None => whole.push(bytes),
                    Some(patch) if in_pieces.contains(&chunk.digest.0) => patches.push((patch, bytes.to_vec())),
                    Some(_) => {}
                }
            }
            if image.is_of_session() {
                segment.take_fingerprints(whole.clone()).await?;
            }
            image.pack.append(whole).await.context(NO_ROOM)?;
        }
        while !patches.is_empty() {
            let batch = patches.split_off(patches.len().saturating_sub(CHUNKS_IN_A_BALE));
            let patched;
            (patched, image) = spawn_blocking(move || (apply_all(batch, &image), image)).await?;
            image.pack.append(patched?).await.context(NO_ROOM)?;
        }
        // The pack has worked out each chunk's digest for itself, so this checks the patches too.
        let piece =
            |piece: &StoredPiece| Piece { len: piece.len, chunks: piece.chunks.iter().map(|hex| hex.0).collect() };
        image.adopt(Outline { pieces: self.pieces.iter().map(piece).collect(), wheels: Vec::new() })?;
        Ok(image)
    }
}

impl Segment {
    /// `whole` is those of its chunks that are no patches.
    async fn take_fingerprints(&mut self, whole: Vec<Bytes>) -> anyhow::Result<()> {
        let take = move || whole.iter().map(|chunk| Fingerprint::of(chunk).map(Arc::new)).collect::<Vec<_>>();
        let chunks = self.chunks.iter_mut().filter(|chunk| chunk.patch.is_none());
        chunks.zip(spawn_blocking(take).await?).for_each(|(chunk, fingerprint)| chunk.fingerprint = fingerprint);
        Ok(())
    }
}

/// A patch whose original has gone is passed over: another bale then has its chunk. Blocks.
fn apply_all(patches: Vec<(Patch, Vec<u8>)>, image: &Image) -> anyhow::Result<Vec<Bytes>> {
    let mut chunks = Vec::new();
    for (Patch { of, blocks }, bytes) in patches {
        if let Some(mut chunk) = image.chunk(of.0)?.filter(|chunk| chunk.len() == CHUNK) {
            patch::apply(&bytes, blocks.0 as Blocks, &mut chunk)?;
            chunks.push(chunk.into());
        }
    }
    Ok(chunks)
}
