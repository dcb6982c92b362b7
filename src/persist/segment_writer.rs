//! An image on its way into the store. A save writes new bales for the chunks that have changed, and keeps the earlier
//! ones for the rest.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use tokio::task::{JoinSet, spawn_blocking};

use super::patch::{self, Fingerprint};
use super::store::{BlobScope, SaveTransaction};
use super::stored_image::{CHUNKS_IN_A_BALE, Hex, MAX_SEGMENTS_AT_ONCE, Patch, Segment, SegmentChunk, StoredImage};
use crate::image::{Image, Outline, ZEROS};
use crate::wire::{CHUNK, ChunkPlace, Digest, digest};

/// Each save may leave a bale of few chunks behind. Past this many, they are written again together.
const MAX_SMALL_SEGMENTS: usize = 32;

pub struct SegmentWriter {
    transaction: Arc<SaveTransaction>,
    /// None for a clean image.
    base: Option<Arc<Image>>,
    /// For each place in each piece, the whole chunk that was last there.
    originals: Vec<Vec<Digest>>,
    /// Those of the whole chunks in the bales that are kept.
    fingerprints: HashMap<Digest, Arc<Fingerprint>>,
    segments: Vec<Segment>,
    waiting: Vec<Waiting>,
    writing: JoinSet<anyhow::Result<Segment>>,
}

struct Waiting {
    chunk: Bytes,
    /// What it may be a patch of. One that has no fingerprint is looked for in the base.
    original: Option<(Digest, Option<Arc<Fingerprint>>)>,
}

impl SegmentWriter {
    pub fn for_clean_image(transaction: Arc<SaveTransaction>) -> Self {
        let (originals, fingerprints, segments, waiting, writing) = Default::default();
        Self { transaction, base: None, originals, fingerprints, segments, waiting, writing }
    }

    /// `last` is the session's image as it was last saved.
    pub fn for_session(transaction: Arc<SaveTransaction>, base: Arc<Image>, last: Option<&StoredImage>) -> Self {
        let (segments, originals) = match last {
            Some(last) => (worth_keeping(last, &transaction), originals_in(last)),
            None => (Vec::new(), base.outline.pieces.iter().map(|piece| piece.chunks.clone()).collect()),
        };
        let chunks = segments.iter().flat_map(|segment| &segment.chunks);
        let fingerprints = chunks.filter_map(|chunk| Some((chunk.digest.0, chunk.fingerprint.clone()?))).collect();
        Self { base: Some(base), originals, fingerprints, segments, ..Self::for_clean_image(transaction) }
    }

    /// The lengths of the chunks that need not be added, by digest.
    pub fn known(&self) -> HashMap<Digest, u64> {
        let of_base = self.base.iter().flat_map(|base| &base.pack.places).map(|(digest, place)| (*digest, place.len));
        let baled = || self.segments.iter().flat_map(|segment| &segment.chunks);
        let whole = baled().filter(|chunk| chunk.patch.is_none()).map(|chunk| (chunk.digest.0, chunk.len));
        let mut known: HashMap<_, _> = of_base.chain(whole).collect();
        let patched = baled().filter(|chunk| chunk.patch.is_some_and(|patch| known.contains_key(&patch.of.0)));
        let patched: Vec<_> = patched.map(|chunk| chunk.digest.0).collect();
        known.extend(patched.into_iter().chain([*ZEROS]).map(|digest| (digest, CHUNK as u64)));
        known
    }

    /// A wrong `place` only makes the save larger.
    pub async fn add(&mut self, chunk: Bytes, place: ChunkPlace) -> anyhow::Result<()> {
        let original = self.originals.get(place.piece).and_then(|piece| piece.get(place.index));
        let original = original.map(|digest| (*digest, self.fingerprints.get(digest).cloned()));
        self.waiting.push(Waiting { chunk, original });
        if self.waiting.len() == CHUNKS_IN_A_BALE {
            self.start_bale();
        }
        self.collect_bales(MAX_SEGMENTS_AT_ONCE - 1).await
    }

    /// Adds all that it lacks of `image`, and finishes.
    pub async fn add_image(&mut self, image: &Image) -> anyhow::Result<StoredImage> {
        let mut known = self.known();
        for (number, piece) in image.outline.pieces.iter().enumerate() {
            for (index, digest) in piece.chunks.iter().enumerate() {
                if known.insert(*digest, 0).is_none() {
                    let place = image.pack.find(*digest).context("the image lacks a chunk")?;
                    let chunk = image.read(place.offset, place.len as usize).await?;
                    self.add(chunk.into(), ChunkPlace { piece: number, index }).await?;
                }
            }
        }
        self.finish(&image.outline).await
    }

    pub async fn finish(&mut self, outline: &Outline) -> anyhow::Result<StoredImage> {
        if !self.waiting.is_empty() {
            self.start_bale();
        }
        self.collect_bales(0).await?;
        let known = self.known();
        outline.check(|digest| known.get(&digest).copied())?;
        Ok(StoredImage::new(outline, std::mem::take(&mut self.segments)))
    }

    /// After a failure: waits for the bales that are being written, so that they can be removed.
    pub async fn settle(&mut self) {
        while self.writing.join_next().await.is_some() {}
    }

    fn start_bale(&mut self) {
        let (transaction, base, waiting) =
            (self.transaction.clone(), self.base.clone(), std::mem::take(&mut self.waiting));
        let scope = if base.is_some() { BlobScope::Own } else { BlobScope::Shared };
        self.writing.spawn(async move {
            let (chunks, content) = spawn_blocking(move || pack(waiting, base.as_deref())).await??;
            Ok(Segment { blob: transaction.put(scope, content.into()).await?, chunks })
        });
    }

    /// Waits until at most `left` are being written.
    async fn collect_bales(&mut self, left: usize) -> anyhow::Result<()> {
        while self.writing.len() > left
            && let Some(written) = self.writing.join_next().await
        {
            self.segments.push(written??);
        }
        Ok(())
    }
}

/// The bales that the next save should build on. One that is mostly unused is left, so that its room is freed.
fn worth_keeping(last: &StoredImage, transaction: &SaveTransaction) -> Vec<Segment> {
    let needed = last.needed();
    let is_half_used = |segment: &Segment| {
        let in_use = segment.chunks.iter().filter(|chunk| needed.contains(&chunk.digest.0));
        2 * in_use.map(|chunk| chunk.len).sum::<u64>() >= segment.blob.len
    };
    let is_small = |segment: &Segment| segment.chunks.len() < CHUNKS_IN_A_BALE / 4;
    let mut segments = last.segments.clone();
    segments.retain(|segment| transaction.has_own(&segment.blob) && is_half_used(segment));
    if segments.iter().filter(|segment| is_small(segment)).count() > MAX_SMALL_SEGMENTS {
        segments.retain(|segment| !is_small(segment));
    }
    segments
}

fn originals_in(last: &StoredImage) -> Vec<Vec<Digest>> {
    let originals = last.originals();
    let original = |hex: &Hex| originals.get(&hex.0).copied().unwrap_or(hex.0);
    last.pieces.iter().map(|piece| piece.chunks.iter().map(original).collect()).collect()
}

/// What a bale lists, and its content. Blocks.
fn pack(waiting: Vec<Waiting>, base: Option<&Image>) -> anyhow::Result<(Vec<SegmentChunk>, Vec<u8>)> {
    let (mut chunks, mut content) = (Vec::new(), Vec::new());
    for Waiting { chunk, original } in waiting {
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
