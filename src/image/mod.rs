//! An interpreter as data. The server moves an image's bytes and checks their digests and sizes, and interprets none.
//!
//! See [`crate::wire::Layout`] for how one travels, and js/image/ for what it means.

mod pack;
mod stream;

use std::fs::File;
use std::io;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes};
use pack::Pack;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::os;
use crate::wire::{CHUNK, Digest, Layout, PieceLayout, Run, digest};

/// A chunk of zeros is never stored.
static ZEROS: LazyLock<Digest> = LazyLock::new(|| digest(&[0; CHUNK]));
/// What an image may hold beyond `--max-memory`: the code of its libraries, and the list of its files.
const ALLOWANCE: u64 = 512 << 20;
/// How much of a pack may be chunks that are no longer used, beyond as much as is used.
const SLACK: u64 = 32 << 20;

pub struct Image {
    pieces: Vec<Piece>,
    pack: Pack,
    kind: Kind,
}

enum Kind {
    /// Of an interpreter that has run no user's code. It has all its chunks, and guests may read them through this.
    Clean { lendable: File },
    /// Of a session. It has only the chunks that its base lacks.
    Session { base: Arc<Image> },
}

#[derive(Clone, Serialize, Deserialize)]
struct Piece {
    len: u64,
    chunks: Vec<Digest>,
}

impl Piece {
    /// Each chunk's place in the piece, its length and its digest.
    fn spans(&self) -> impl Iterator<Item = (u64, u64, Digest)> {
        let starts = (0..).step_by(CHUNK);
        starts.zip(&self.chunks).map(|(at, &digest)| (at, (self.len - at).min(CHUNK as u64), digest))
    }
}

impl Image {
    /// An empty one for a clean interpreter. It is held apart from the cache, whose files others could change under
    /// the guests that have them mapped.
    pub fn clean(cache: &Cache) -> io::Result<Self> {
        let (file, lendable) = os::memory_file(|| cache.scratch())?;
        Ok(Self { pieces: Vec::new(), pack: Pack::new(file), kind: Kind::Clean { lendable } })
    }

    /// An empty one for a session that was restored from `base`. It is on disk, in a file that has no name.
    pub fn for_session(base: Arc<Image>, cache: &Cache) -> io::Result<Self> {
        let file = cache.dir().and_then(tempfile::tempfile_in).or_else(|_| tempfile::tempfile())?;
        Ok(Self { pieces: Vec::new(), pack: Pack::new(file), kind: Kind::Session { base } })
    }

    /// The same in memory, for when the disk is full.
    pub fn for_session_in_memory(base: Arc<Image>, cache: &Cache) -> io::Result<Self> {
        Ok(Self { kind: Kind::Session { base }, ..Self::clean(cache)? })
    }

    /// The clean image that this is, or that it builds on.
    pub fn base(self: &Arc<Self>) -> Arc<Self> {
        match &self.kind {
            Kind::Clean { .. } => self.clone(),
            Kind::Session { base } => base.clone(),
        }
    }

    fn base_pack(&self) -> &Pack {
        match &self.kind {
            Kind::Clean { .. } => &self.pack,
            Kind::Session { base } => &base.pack,
        }
    }

    /// The bytes that it stores itself.
    pub fn size(&self) -> u64 {
        self.pack.len()
    }

    /// Whether a session that was restored from `base` should be saved in this image again, and not in a new one.
    pub fn is_worth_updating(&self, base: &Arc<Image>) -> bool {
        let used = self.pieces.iter().flat_map(Piece::spans).filter(|(_, _, digest)| self.pack.find(*digest).is_some());
        let used: u64 = used.map(|(_, len, _)| len).sum();
        matches!(&self.kind, Kind::Session { base: own } if Arc::ptr_eq(own, base)) && self.size() <= 2 * used + SLACK
    }

    /// Those of the chunks that a guest need not send.
    pub fn digests(&self) -> Bytes {
        let of_base = matches!(self.kind, Kind::Session { .. }).then(|| self.base_pack().digests());
        let all = self.pack.digests().chain(of_base.into_iter().flatten()).chain([*ZEROS]);
        all.flat_map(Digest::to_le_bytes).collect()
    }

    /// Begins to replace the image. It stays as it was unless [`Update::finish`] succeeds.
    pub fn update(&mut self, max_memory: u64) -> Update<'_> {
        Update { image: self, room: max_memory + ALLOWANCE, waiting: Vec::new(), written: Ok(()) }
    }

    /// What to lend to a guest that restores it, and the length of that.
    pub fn lend(&self) -> io::Result<(File, usize)> {
        match &self.kind {
            Kind::Clean { lendable } => Ok((lendable.try_clone()?, self.size() as usize)),
            Kind::Session { base } => base.lend(),
        }
    }

    pub fn layout(&self) -> Layout {
        let place = |piece: &Piece| {
            let mut layout = PieceLayout { len: piece.len, ..PieceLayout::default() };
            for (at, len, digest) in piece.spans() {
                match (self.base_pack().find(digest), self.pack.find(digest)) {
                    (Some(place), _) => extend(&mut layout.lent, Run { at, offset: place.offset, len }),
                    (None, Some(place)) => extend(&mut layout.kept, Run { at, offset: place.offset, len }),
                    (None, None) => {}
                }
            }
            layout
        };
        self.pieces.iter().map(place).collect()
    }

    /// Bytes that its layout calls kept.
    pub async fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.pack.read(offset, len).await
    }
}

fn extend(runs: &mut Vec<Run>, next: Run) {
    match runs.last_mut() {
        Some(last) if last.at + last.len == next.at && last.offset + last.len == next.offset => last.len += next.len,
        _ => runs.push(next),
    }
}

/// An image that a guest is sending.
pub struct Update<'a> {
    image: &'a mut Image,
    /// How many more bytes the guest may send.
    room: u64,
    /// Chunks that are yet to be written.
    waiting: Vec<Bytes>,
    /// After a failure, as on a full disk, the rest is still taken, so that the guest can go on.
    written: io::Result<()>,
}

impl Update<'_> {
    const BATCH: usize = 64;
    /// What a chunk counts for at least, so that their number is bounded too.
    const LEAST_COST: usize = 512;

    pub async fn add(&mut self, chunk: Bytes) -> anyhow::Result<()> {
        ensure!(chunk.len() <= CHUNK, "a chunk is too long");
        self.room =
            self.room.checked_sub(chunk.len().max(Self::LEAST_COST) as u64).context("the image is too large")?;
        self.waiting.push(chunk);
        if self.waiting.len() == Self::BATCH {
            let batch = std::mem::take(&mut self.waiting);
            if self.written.is_ok() {
                self.written = self.image.pack.append(batch).await;
            }
        }
        Ok(())
    }

    /// `list` is the blob of [`crate::wire::Report::Saved`].
    pub async fn finish(self, mut list: Bytes) -> anyhow::Result<()> {
        let Self { image, waiting, written, .. } = self;
        written?;
        image.pack.append(waiting).await?;
        let mut pieces = Vec::new();
        while list.has_remaining() {
            let len = list.try_get_u64_le()?;
            let chunks = (0..len.div_ceil(CHUNK as u64)).map(|_| list.try_get_u128_le());
            pieces.push(Piece { len, chunks: chunks.collect::<Result<_, _>>()? });
        }
        for (_, len, digest) in pieces.iter().flat_map(Piece::spans) {
            let stored = image.pack.find(digest).or(image.base_pack().find(digest)).map(|place| place.len);
            let known = stored.or((digest == *ZEROS).then_some(CHUNK as u64));
            ensure!(known == Some(len), "the image names a chunk that was not sent");
        }
        image.pieces = pieces;
        Ok(())
    }
}
