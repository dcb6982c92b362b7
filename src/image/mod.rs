//! An [`Image`] is an interpreter as data. `pool/` makes and restores images, and `persist/` stores them. The server
//! moves an image's bytes and checks their digests and sizes, but never interprets them.
//!
//! An image is a list of *pieces*, which are strings of bytes. Each piece is cut into *chunks*, which are known by
//! their digests and kept in a file called a *pack*. A *clean* image is of an interpreter that has run no user's code.
//! A session's image has a clean image as its *base*, and holds only the chunks that the base lacks.
//!
//! See [`crate::wire::Layout`] for how an image travels to a guest, and js/image/ for what its pieces mean.

mod bundle;
mod cache_file;
mod pack;

use std::fs::File;
use std::io;
use std::sync::{Arc, LazyLock};

use anyhow::ensure;
use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, key};
use crate::os;
use crate::wire::{ByteRun, CHUNK_BYTES, Digest, Layout, PieceLayout, digest};
pub use bundle::{Bundle, Edition};
use pack::Pack;

/// The digest of a chunk of zeros, which is never stored.
pub static ZERO_CHUNK_DIGEST: LazyLock<Digest> = LazyLock::new(|| digest(&[0; CHUNK_BYTES]));
/// A pack may hold as many bytes of unused chunks as of used ones, and this many more.
const PACK_SLACK_BYTES: u64 = 32 << 20;

/// An interpreter as data. A clone shares the pack's file, so only one of the two may be updated.
#[derive(Clone)]
pub struct Image {
    pub outline: Outline,
    pub pack: Pack,
    kind: ImageKind,
}

#[derive(Clone)]
enum ImageKind {
    /// An image of an interpreter that has run no user's code. It has all its chunks, and guests may read them through
    /// `shared_file`. `bundle` is set only if another build made the image.
    Clean { shared_file: Arc<File>, bundle: Option<Arc<Bundle>> },
    /// An image of a session. It has only the chunks that `base` lacks.
    Session { base: Arc<Image> },
}

/// What an image is made of, without the bytes of its chunks.
#[derive(Clone, Default)]
pub struct Outline {
    pub pieces: Vec<Piece>,
    /// The hashes of the wheels that hold the files of the image's packages, as the guest reports them.
    pub wheels: Vec<String>,
}

impl Outline {
    /// Parses a [`crate::wire::Report::Saved`], whose blob is `list`.
    pub fn parse(mut list: Bytes, wheels: Vec<String>) -> anyhow::Result<Self> {
        let mut pieces = Vec::new();
        while list.has_remaining() {
            let len = list.try_get_u64_le()?;
            let chunks = (0..len.div_ceil(CHUNK_BYTES as u64)).map(|_| list.try_get_u128_le());
            pieces.push(Piece { len, chunks: chunks.collect::<Result<_, _>>()? });
        }
        Ok(Self { pieces, wheels })
    }

    pub fn size(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.len).sum()
    }

    /// Fails unless every chunk is available and has the right length. `stored_len` returns the length of an available
    /// chunk.
    pub fn check(&self, stored_len: impl Fn(Digest) -> Option<u64>) -> anyhow::Result<()> {
        for (_, len, digest) in self.pieces.iter().flat_map(Piece::spans) {
            let known = stored_len(digest).or((digest == *ZERO_CHUNK_DIGEST).then_some(CHUNK_BYTES as u64));
            ensure!(known == Some(len), "the image names a chunk that it does not have");
        }
        Ok(())
    }
}

/// One string of bytes in an image: its length, and the digests of its chunks in order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub len: u64,
    pub chunks: Vec<Digest>,
}

impl Piece {
    /// Returns each chunk's offset in the piece, its length and its digest.
    pub fn spans(&self) -> impl Iterator<Item = (u64, u64, Digest)> {
        let starts = (0..).step_by(CHUNK_BYTES);
        starts.zip(&self.chunks).map(|(at, &digest)| (at, (self.len - at).min(CHUNK_BYTES as u64), digest))
    }
}

impl Image {
    /// Returns an empty image for a clean interpreter. The image is held apart from the cache, whose files others could
    /// change under the guests that have them mapped.
    pub fn clean(cache: &Cache) -> io::Result<Self> {
        Self::clean_of(None, cache)
    }

    /// Like [`Self::clean`], for an image that `bundle` made. `None` stands for this build's bundle.
    pub fn clean_of(bundle: Option<Arc<Bundle>>, cache: &Cache) -> io::Result<Self> {
        let (file, shared_file) = os::memory_file(|| cache.scratch())?;
        let kind = ImageKind::Clean { shared_file: shared_file.into(), bundle };
        Ok(Self { outline: Outline::default(), pack: Pack::new(file), kind })
    }

    /// Returns an empty image for a session that was restored from `base`. The image is on disk, in a file with no
    /// name.
    pub fn for_session(base: Arc<Image>, cache: &Cache) -> io::Result<Self> {
        let file = cache.dir().and_then(tempfile::tempfile_in).or_else(|_| tempfile::tempfile())?;
        Ok(Self { outline: Outline::default(), pack: Pack::new(file), kind: ImageKind::Session { base } })
    }

    /// Like [`Self::for_session`], but in memory, for when the disk is full.
    pub fn for_session_in_memory(base: Arc<Image>, cache: &Cache) -> io::Result<Self> {
        Ok(Self { kind: ImageKind::Session { base }, ..Self::clean(cache)? })
    }

    /// Returns the base of a session's image, or the image itself if it is clean.
    pub fn base(self: &Arc<Self>) -> Arc<Self> {
        match &self.kind {
            ImageKind::Clean { .. } => self.clone(),
            ImageKind::Session { base } => base.clone(),
        }
    }

    /// Whether the image is of a session, and so has a base image.
    pub fn is_of_session(&self) -> bool {
        matches!(self.kind, ImageKind::Session { .. })
    }

    /// Returns the bundle that can restore the image, or `None` if that is this build's bundle.
    pub fn foreign_bundle(&self) -> Option<&Arc<Bundle>> {
        match &self.kind {
            ImageKind::Clean { bundle, .. } => bundle.as_ref(),
            ImageKind::Session { base } => base.foreign_bundle(),
        }
    }

    /// Returns the edition of the build that made the image.
    pub fn edition(&self) -> Edition {
        self.foreign_bundle().map_or_else(Edition::of_this_build, |bundle| bundle.edition.clone())
    }

    /// Returns a hash of the contents, which is equal for two images that hold the same bytes.
    pub fn id(&self) -> String {
        let mut summary = Vec::new();
        for Piece { len, chunks } in &self.outline.pieces {
            summary.extend(len.to_le_bytes());
            chunks.iter().for_each(|digest| summary.extend_from_slice(&digest.to_le_bytes()));
        }
        key(summary)
    }

    fn base_pack(&self) -> &Pack {
        match &self.kind {
            ImageKind::Clean { .. } => &self.pack,
            ImageKind::Session { base } => &base.pack,
        }
    }

    /// The bytes in the image's own pack, without those of its base.
    pub fn size(&self) -> u64 {
        self.pack.len()
    }

    /// Whether a session that was restored from `base` should be saved in this image again, and not in a new one.
    pub fn is_worth_updating(&self, base: &Arc<Image>) -> bool {
        let spans = self.outline.pieces.iter().flat_map(Piece::spans);
        let used = spans.filter(|(_, _, digest)| self.pack.find(*digest).is_some());
        let used: u64 = used.map(|(_, len, _)| len).sum();
        matches!(&self.kind, ImageKind::Session { base: own } if Arc::ptr_eq(own, base))
            && self.pack.is_latest_clone()
            && self.size() <= 2 * used + PACK_SLACK_BYTES
    }

    /// Returns the digests of the chunks that a guest need not send, as the blob of a [`crate::wire::Order::Save`].
    pub fn digests(&self) -> Bytes {
        let of_base = matches!(self.kind, ImageKind::Session { .. }).then(|| self.base_pack().digests());
        let all = self.pack.digests().chain(of_base.into_iter().flatten()).chain([*ZERO_CHUNK_DIGEST]);
        all.flat_map(Digest::to_le_bytes).collect()
    }

    /// Begins to replace the image's contents. They are unchanged unless [`ImageUpdate::finish`] succeeds.
    pub fn update(&mut self) -> ImageUpdate<'_> {
        ImageUpdate { image: self, unwritten: Vec::new(), write_result: Ok(()) }
    }

    /// Makes this the image that `outline` describes. Fails if neither the image nor its base has one of the chunks.
    pub fn adopt(&mut self, outline: Outline) -> anyhow::Result<()> {
        outline.check(|digest| self.pack.find(digest).or(self.base_pack().find(digest)).map(|entry| entry.len))?;
        self.outline = outline;
        Ok(())
    }

    /// Returns the file of the base's chunks, which is passed to a guest that restores the image, and the file's
    /// length.
    pub fn shared_file(&self) -> io::Result<(File, usize)> {
        match &self.kind {
            ImageKind::Clean { shared_file, .. } => Ok((shared_file.try_clone()?, self.size() as usize)),
            ImageKind::Session { base } => base.shared_file(),
        }
    }

    /// Tells a guest where to find each piece: in [`Self::shared_file`], or by requests that [`Self::read`] serves.
    pub fn layout(&self) -> Layout {
        let layout_of = |piece: &Piece| {
            let mut layout = PieceLayout { len: piece.len, ..PieceLayout::default() };
            for (at, len, digest) in piece.spans() {
                match (self.base_pack().find(digest), self.pack.find(digest)) {
                    (Some(entry), _) => push_run(&mut layout.in_image_file, ByteRun { at, offset: entry.offset, len }),
                    (None, Some(entry)) => push_run(&mut layout.kept, ByteRun { at, offset: entry.offset, len }),
                    (None, None) => {}
                }
            }
            layout
        };
        self.outline.pieces.iter().map(layout_of).collect()
    }

    /// Returns the chunk with that digest, if the image or its base has it. Blocks.
    pub fn chunk(&self, digest: Digest) -> io::Result<Option<Vec<u8>>> {
        [&self.pack, self.base_pack()].into_iter().find_map(|pack| pack.chunk(digest)).transpose()
    }

    /// Reads bytes of the image's own pack, at an offset that [`Self::layout`] gave.
    pub async fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.pack.read(offset, len).await
    }
}

/// Appends `next`, or merges it into the last run if it continues that run.
fn push_run(runs: &mut Vec<ByteRun>, next: ByteRun) {
    match runs.last_mut() {
        Some(last) if last.at + last.len == next.at && last.offset + last.len == next.offset => last.len += next.len,
        _ => runs.push(next),
    }
}

/// Receives the chunks of an image that a guest is sending, and writes them in batches.
pub struct ImageUpdate<'a> {
    image: &'a mut Image,
    /// Chunks that are yet to be written.
    unwritten: Vec<Bytes>,
    /// The first failure to write, as on a full disk. Later chunks are still accepted, so that the guest can go on.
    write_result: io::Result<()>,
}

impl ImageUpdate<'_> {
    const CHUNKS_PER_WRITE: usize = 64;

    pub async fn add(&mut self, chunk: Bytes) {
        self.unwritten.push(chunk);
        if self.unwritten.len() == Self::CHUNKS_PER_WRITE {
            let batch = std::mem::take(&mut self.unwritten);
            if self.write_result.is_ok() {
                self.write_result = self.image.pack.append(batch).await;
            }
        }
    }

    pub async fn finish(self, outline: Outline) -> anyhow::Result<()> {
        let Self { image, unwritten, write_result } = self;
        write_result?;
        image.pack.append(unwritten).await?;
        image.adopt(outline)
    }
}
