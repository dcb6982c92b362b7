//! Writes an image (a serialised interpreter) to the store, for `saves.rs` and `base_images.rs`.
//!
//! An image consists of pieces, such as the heap or a file, which are cut into chunks of 64 KiB. The chunks are stored
//! in segments: blobs of up to [`CHUNKS_PER_SEGMENT`] chunks. Each chunk is stored whole, or as a patch against a whole
//! chunk that is called its original. A save writes new segments for the chunks that have changed, and keeps the
//! earlier segments for the rest.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use tokio::task::{JoinSet, spawn_blocking};

use super::patch::{self, Fingerprint};
use super::store::{BlobScope, SaveTransaction};
use super::stored_image::{CHUNKS_PER_SEGMENT, Hex, MAX_SEGMENTS_AT_ONCE, Patch, Segment, SegmentChunk, StoredImage};
use crate::image::{Image, Outline, ZERO_CHUNK_DIGEST};
use crate::wire::{CHUNK_BYTES, ChunkPosition, Digest, digest};

/// Each save may leave a segment of few chunks behind. Past this many small segments, the next save writes their chunks
/// again together.
const MAX_SMALL_SEGMENTS: usize = 32;

/// Collects the chunks of one image, and writes each segment in the background as soon as it is full.
pub struct SegmentWriter {
    transaction: Arc<SaveTransaction>,
    /// The base image that the session started from. `None` if the image being written is itself a base image.
    base: Option<Arc<Image>>,
    /// For each position in each piece, the digest of the whole chunk that was last there.
    originals: Vec<Vec<Digest>>,
    /// For each whole chunk that is kept from the last save, the hashes of its blocks, from which a patch is made.
    fingerprints: HashMap<Digest, Arc<Fingerprint>>,
    /// The segments that are in the store: both the kept ones and the newly written ones.
    segments: Vec<Segment>,
    /// The chunks of the next segment.
    queued: Vec<QueuedChunk>,
    segment_writes: JoinSet<anyhow::Result<Segment>>,
}

struct QueuedChunk {
    chunk: Bytes,
    /// The digest and the fingerprint of the chunk that `chunk` may be stored as a patch against. An original that has
    /// no fingerprint is looked for in the base image.
    original: Option<(Digest, Option<Arc<Fingerprint>>)>,
}

impl SegmentWriter {
    /// Makes a writer for a base image, whose segments all sessions share and which has no patches.
    pub fn for_base_image(transaction: Arc<SaveTransaction>) -> Self {
        let (originals, fingerprints, segments, queued, segment_writes) = Default::default();
        Self { transaction, base: None, originals, fingerprints, segments, queued, segment_writes }
    }

    /// Makes a writer for a session that started from `base`. `last` is the session's image as it was last saved.
    pub fn for_session(transaction: Arc<SaveTransaction>, base: Arc<Image>, last: Option<&StoredImage>) -> Self {
        let (segments, originals) = match last {
            Some(last) => (segments_worth_keeping(last, &transaction), originals_in(last)),
            None => (Vec::new(), base.outline.pieces.iter().map(|piece| piece.chunks.clone()).collect()),
        };
        let chunks = segments.iter().flat_map(|segment| &segment.chunks);
        let fingerprints = chunks.filter_map(|chunk| Some((chunk.digest.0, chunk.fingerprint.clone()?))).collect();
        Self { base: Some(base), originals, fingerprints, segments, ..Self::for_base_image(transaction) }
    }

    /// Returns the length, by digest, of each chunk that need not be added: the chunk of zeros, and the chunks that the
    /// base image or a segment already has.
    pub fn known_chunks(&self) -> HashMap<Digest, u64> {
        let of_base = self.base.iter().flat_map(|base| &base.pack.entries).map(|(digest, range)| (*digest, range.len));
        let segment_chunks = || self.segments.iter().flat_map(|segment| &segment.chunks);
        let whole = segment_chunks().filter(|chunk| chunk.patch.is_none()).map(|chunk| (chunk.digest.0, chunk.len));
        let mut known: HashMap<_, _> = of_base.chain(whole).collect();
        let patched = segment_chunks().filter(|chunk| chunk.patch.is_some_and(|patch| known.contains_key(&patch.of.0)));
        let patched: Vec<_> = patched.map(|chunk| chunk.digest.0).collect();
        known.extend(patched.into_iter().chain([*ZERO_CHUNK_DIGEST]).map(|digest| (digest, CHUNK_BYTES as u64)));
        known
    }

    /// Queues `chunk` for the next segment. `place` picks the original to patch against, so a wrong `place` only makes
    /// the save larger.
    pub async fn add(&mut self, chunk: Bytes, place: ChunkPosition) -> anyhow::Result<()> {
        let original = self.originals.get(place.piece).and_then(|piece| piece.get(place.index));
        let original = original.map(|digest| (*digest, self.fingerprints.get(digest).cloned()));
        self.queued.push(QueuedChunk { chunk, original });
        if self.queued.len() == CHUNKS_PER_SEGMENT {
            self.start_segment();
        }
        self.collect_segments(MAX_SEGMENTS_AT_ONCE - 1).await
    }

    /// Adds each chunk of `image` that the writer lacks, and then calls [`Self::finish`].
    pub async fn add_image(&mut self, image: &Image) -> anyhow::Result<StoredImage> {
        let mut known = self.known_chunks();
        for (number, piece) in image.outline.pieces.iter().enumerate() {
            for (index, digest) in piece.chunks.iter().enumerate() {
                if known.insert(*digest, 0).is_none() {
                    let place = image.pack.find(*digest).context("the image lacks a chunk")?;
                    let chunk = image.read(place.offset, place.len as usize).await?;
                    self.add(chunk.into(), ChunkPosition { piece: number, index }).await?;
                }
            }
        }
        self.finish(&image.outline).await
    }

    /// Writes the last segment and waits for all segments. Fails if `outline` names a chunk that is stored nowhere.
    pub async fn finish(&mut self, outline: &Outline) -> anyhow::Result<StoredImage> {
        if !self.queued.is_empty() {
            self.start_segment();
        }
        self.collect_segments(0).await?;
        let known = self.known_chunks();
        outline.check(|digest| known.get(&digest).copied())?;
        Ok(StoredImage::new(outline, std::mem::take(&mut self.segments)))
    }

    /// Waits for the segments that are still being written, so that the transaction can remove them after a failure.
    pub async fn wait_for_writes(&mut self) {
        while self.segment_writes.join_next().await.is_some() {}
    }

    fn start_segment(&mut self) {
        let (transaction, base, queued) =
            (self.transaction.clone(), self.base.clone(), std::mem::take(&mut self.queued));
        let scope = if base.is_some() { BlobScope::Own } else { BlobScope::Shared };
        self.segment_writes.spawn(async move {
            let (chunks, content) = spawn_blocking(move || pack_segment(queued, base.as_deref())).await??;
            Ok(Segment { blob: transaction.put(scope, content.into()).await?, chunks })
        });
    }

    /// Waits until at most `max_in_progress` segments are being written.
    async fn collect_segments(&mut self, max_in_progress: usize) -> anyhow::Result<()> {
        while self.segment_writes.len() > max_in_progress
            && let Some(written) = self.segment_writes.join_next().await
        {
            self.segments.push(written??);
        }
        Ok(())
    }
}

/// Returns the segments of `last` that the next save should build on. A segment that is mostly unused is left out, so
/// that its space is freed.
fn segments_worth_keeping(last: &StoredImage, transaction: &SaveTransaction) -> Vec<Segment> {
    let needed = last.needed();
    let is_half_used = |segment: &Segment| {
        let in_use = segment.chunks.iter().filter(|chunk| needed.contains(&chunk.digest.0));
        2 * in_use.map(|chunk| chunk.len).sum::<u64>() >= segment.blob.len
    };
    let is_small = |segment: &Segment| segment.chunks.len() < CHUNKS_PER_SEGMENT / 4;
    let mut segments = last.segments.clone();
    segments.retain(|segment| transaction.has_own(&segment.blob) && is_half_used(segment));
    if segments.iter().filter(|segment| is_small(segment)).count() > MAX_SMALL_SEGMENTS {
        segments.retain(|segment| !is_small(segment));
    }
    segments
}

/// Returns, for each position in each piece of `last`, the digest of the chunk there, or of that chunk's original if
/// the chunk is a patch.
fn originals_in(last: &StoredImage) -> Vec<Vec<Digest>> {
    let originals = last.originals();
    let original = |hex: &Hex| originals.get(&hex.0).copied().unwrap_or(hex.0);
    last.pieces.iter().map(|piece| piece.chunks.iter().map(original).collect()).collect()
}

/// Returns a segment's list of chunks and its content. Blocks the thread.
fn pack_segment(queued: Vec<QueuedChunk>, base: Option<&Image>) -> anyhow::Result<(Vec<SegmentChunk>, Vec<u8>)> {
    let (mut chunks, mut content) = (Vec::new(), Vec::new());
    for QueuedChunk { chunk, original } in queued {
        let fingerprint = base.and_then(|_| Fingerprint::of(&chunk));
        let original = match (original, base) {
            (Some((digest, None)), Some(base)) => {
                base.chunk(digest)?.and_then(|bytes| Some((digest, Fingerprint::of(&bytes)?.into())))
            }
            (original, _) => original.and_then(|(digest, fingerprint)| Some((digest, fingerprint?))),
        };
        let difference = original.and_then(|(of, old)| Some((of, fingerprint.as_ref()?.difference_from(&old)?)));
        let start = content.len();
        match difference {
            Some((_, blocks)) => patch::extract(&chunk, blocks, &mut content),
            None => content.extend_from_slice(&chunk),
        }
        chunks.push(SegmentChunk {
            digest: Hex(digest(&chunk)),
            len: (content.len() - start) as u64,
            patch: difference.map(|(of, blocks)| Patch { of: Hex(of), blocks: Hex(blocks.into()) }),
            fingerprint: fingerprint.filter(|_| difference.is_none()).map(Arc::new),
        });
    }
    Ok((chunks, content))
}
