//! The stored form of an image (an interpreter as data), and how it is read back. `segment_writer.rs` writes this form,
//! and `saves.rs` and `base_images.rs` load it.
//!
//! An image consists of pieces, which are cut into chunks of 64 KiB. A segment is a blob of chunks, one after another,
//! each whole or as a patch against another chunk, its original. An original is always whole: a chunk of the base
//! image, or of another segment. The stored JSON calls a segment a "bale".

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::task::spawn_blocking;

use super::patch::{self, BlockMask, Fingerprint};
use super::store::{Blob, Store};
use crate::image::{Image, Outline, Piece};
use crate::wire::{CHUNK_BYTES, Digest};

/// How many segments of one image are read or written concurrently.
pub const MAX_SEGMENTS_AT_ONCE: usize = 4;
pub const CHUNKS_PER_SEGMENT: usize = 64;
const NO_ROOM_MESSAGE: &str = "there is no room to unpack it";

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

/// The digests of the chunks of an image's pieces, and the segments that hold those chunks.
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

/// A blob of chunks, and the list of those chunks in order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Segment {
    pub blob: Blob,
    pub chunks: Vec<SegmentChunk>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SegmentChunk {
    /// The digest of the complete chunk, even if the segment holds only a patch.
    pub digest: Hex,
    /// How many bytes the chunk or its patch takes up in the segment.
    pub len: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<Patch>,
    /// Set for a whole chunk of a session's image, once the chunk has been written or read.
    #[serde(skip)]
    pub fingerprint: Option<Arc<Fingerprint>>,
}

/// Says how a chunk is rebuilt from the blocks that its segment holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Patch {
    /// The digest of the original.
    pub of: Hex,
    /// The [`BlockMask`] of the original's blocks that are replaced.
    pub blocks: Hex,
}

impl StoredImage {
    /// Describes the image of `outline`, leaving out the segments that `outline` does not need.
    pub fn new(outline: &Outline, segments: Vec<Segment>) -> Self {
        let piece =
            |piece: &Piece| StoredPiece { len: piece.len, chunks: piece.chunks.iter().copied().map(Hex).collect() };
        let mut image = Self { pieces: outline.pieces.iter().map(piece).collect(), segments };
        let needed = image.needed();
        image.segments.retain(|segment| segment.chunks.iter().any(|chunk| needed.contains(&chunk.digest.0)));
        // Segments are finished in any order, and a base image must give the same JSON each time.
        image.segments.sort_by(|a, b| a.blob.path.cmp(&b.blob.path));
        image
    }

    /// Returns the paths of the image's segments.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.segments.iter().map(|segment| segment.blob.path.clone())
    }

    fn piece_digests(&self) -> HashSet<Digest> {
        self.pieces.iter().flat_map(|piece| &piece.chunks).map(|hex| hex.0).collect()
    }

    /// Maps the digest of each patched chunk to the digest of its original.
    pub fn originals(&self) -> HashMap<Digest, Digest> {
        let chunks = self.segments.iter().flat_map(|segment| &segment.chunks);
        chunks.filter_map(|chunk| Some((chunk.digest.0, chunk.patch?.of.0))).collect()
    }

    /// Returns the digests of the chunks in the image's pieces, and of those chunks' originals.
    pub fn needed(&self) -> HashSet<Digest> {
        let piece_digests = self.piece_digests();
        let in_use = self
            .segments
            .iter()
            .flat_map(|segment| &segment.chunks)
            .filter(|chunk| piece_digests.contains(&chunk.digest.0));
        let originals: Vec<_> = in_use.filter_map(|chunk| Some(chunk.patch?.of.0)).collect();
        piece_digests.into_iter().chain(originals).collect()
    }

    /// Fetches the segments and fills `image`, which must be empty.
    pub async fn load(&mut self, store: &Store, mut image: Image) -> anyhow::Result<Image> {
        let (piece_digests, mut patches) = (self.piece_digests(), Vec::new());
        let blobs: Vec<_> = self.segments.iter().map(|segment| segment.blob.clone()).collect();
        let fetches: Vec<_> = blobs.iter().map(|blob| store.fetch(blob)).collect();
        let mut contents = stream::iter(fetches).buffered(MAX_SEGMENTS_AT_ONCE);
        for segment in &mut self.segments {
            let mut content = contents.next().await.context("a segment was not fetched")??;
            let len: u64 = segment.chunks.iter().map(|chunk| chunk.len).sum();
            ensure!(len == content.len() as u64, "the manifest misstates a segment");
            let mut whole = Vec::new();
            for chunk in &segment.chunks {
                let bytes = content.split_to(chunk.len as usize);
                match chunk.patch {
                    None => whole.push(bytes),
                    Some(patch) if piece_digests.contains(&chunk.digest.0) => patches.push((patch, bytes.to_vec())),
                    Some(_) => {}
                }
            }
            if image.is_of_session() {
                segment.compute_fingerprints(whole.clone()).await?;
            }
            image.pack.append(whole).await.context(NO_ROOM_MESSAGE)?;
        }
        while !patches.is_empty() {
            let batch = patches.split_off(patches.len().saturating_sub(CHUNKS_PER_SEGMENT));
            let patched;
            (patched, image) = spawn_blocking(move || (apply_patches(batch, &image), image)).await?;
            image.pack.append(patched?).await.context(NO_ROOM_MESSAGE)?;
        }
        // The pack has computed each chunk's digest for itself, so `adopt` checks the patches too.
        let piece =
            |piece: &StoredPiece| Piece { len: piece.len, chunks: piece.chunks.iter().map(|hex| hex.0).collect() };
        image.adopt(Outline { pieces: self.pieces.iter().map(piece).collect(), wheels: Vec::new() })?;
        Ok(image)
    }
}

impl Segment {
    /// Computes the fingerprints of the segment's chunks that are not patches. `whole` is the content of those chunks,
    /// in order.
    async fn compute_fingerprints(&mut self, whole: Vec<Bytes>) -> anyhow::Result<()> {
        let compute = move || whole.iter().map(|chunk| Fingerprint::of(chunk).map(Arc::new)).collect::<Vec<_>>();
        let chunks = self.chunks.iter_mut().filter(|chunk| chunk.patch.is_none());
        chunks.zip(spawn_blocking(compute).await?).for_each(|(chunk, fingerprint)| chunk.fingerprint = fingerprint);
        Ok(())
    }
}

/// Returns the chunks that `patches` make of their originals in `image`. A patch whose original has gone is skipped, as
/// another segment then has the patched chunk. Blocks the thread.
fn apply_patches(patches: Vec<(Patch, Vec<u8>)>, image: &Image) -> anyhow::Result<Vec<Bytes>> {
    let mut chunks = Vec::new();
    for (Patch { of, blocks }, bytes) in patches {
        if let Some(mut chunk) = image.chunk(of.0)?.filter(|chunk| chunk.len() == CHUNK_BYTES) {
            patch::apply(&bytes, blocks.0 as BlockMask, &mut chunk)?;
            chunks.push(chunk.into());
        }
    }
    Ok(chunks)
}
