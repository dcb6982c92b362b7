//! An interpreter as data. The server moves an image's bytes and checks their digests and sizes, and interprets none.
//!
//! See [`crate::wire::Layout`] for how one travels, and js/image/ for what it means.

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
use crate::wire::{CHUNK, Digest, Layout, PieceLayout, Run, digest};
pub use bundle::{Bundle, Edition};
use pack::Pack;

/// A chunk of zeros is never stored.
pub static ZEROS: LazyLock<Digest> = LazyLock::new(|| digest(&[0; CHUNK]));
/// How much of a pack may be chunks that are no longer used, beyond as much as is used.
const SLACK: u64 = 32 << 20;

/// A clone shares the file of its chunks, so only one of the two may be updated.
#[derive(Clone)]
pub struct Image {
    pub outline: Outline,
    pub pack: Pack,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    /// Of an interpreter that has run no user's code. It has all its chunks, and guests may read them through
    /// `lendable`. It has a bundle only if another build made it.
    Clean { lendable: Arc<File>, bundle: Option<Arc<Bundle>> },
    /// Of a session. It has only the chunks that its base lacks.
    Session { base: Arc<Image> },
}

/// What an image is made of.
#[derive(Clone, Default)]
pub struct Outline {
    pub pieces: Vec<Piece>,
    /// The hashes of the wheels that hold its packages' files, as the guest tells them.
    pub wheels: Vec<String>,
}

impl Outline {
    /// From a [`crate::wire::Report::Saved`], whose blob is `list`.
    pub fn parse(mut list: Bytes, wheels: Vec<String>) -> anyhow::Result<Self> {
        let mut pieces = Vec::new();
        while list.has_remaining() {
            let len = list.try_get_u64_le()?;
            let chunks = (0..len.div_ceil(CHUNK as u64)).map(|_| list.try_get_u128_le());
            pieces.push(Piece { len, chunks: chunks.collect::<Result<_, _>>()? });
        }
        Ok(Self { pieces, wheels })
    }

    pub fn size(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.len).sum()
    }

    /// Makes sure that each of its chunks is at hand. `stored` gives the length of one that is.
    pub fn check(&self, stored: impl Fn(Digest) -> Option<u64>) -> anyhow::Result<()> {
        for (_, len, digest) in self.pieces.iter().flat_map(Piece::spans) {
            let known = stored(digest).or((digest == *ZEROS).then_some(CHUNK as u64));
            ensure!(known == Some(len), "the image names a chunk that it does not have");
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub len: u64,
    pub chunks: Vec<Digest>,
}

impl Piece {
    /// Each chunk's place in the piece, its length and its digest.
    pub fn spans(&self) -> impl Iterator<Item = (u64, u64, Digest)> {
        let starts = (0..).step_by(CHUNK);
        starts.zip(&self.chunks).map(|(at, &digest)| (at, (self.len - at).min(CHUNK as u64), digest))
    }
}

impl Image {
    /// An empty one for a clean interpreter. It is held apart from the cache, whose files others could change under
    /// the guests that have them mapped.
    pub fn clean(cache: &Cache) -> io::Result<Self> {
        Self::clean_of(None, cache)
    }

    /// The same for one that was made by `bundle`, if that is another build's.
    pub fn clean_of(bundle: Option<Arc<Bundle>>, cache: &Cache) -> io::Result<Self> {
        let (file, lendable) = os::memory_file(|| cache.scratch())?;
        let kind = Kind::Clean { lendable: lendable.into(), bundle };
        Ok(Self { outline: Outline::default(), pack: Pack::new(file), kind })
    }

    /// An empty one for a session that was restored from `base`. It is on disk, in a file that has no name.
    pub fn for_session(base: Arc<Image>, cache: &Cache) -> io::Result<Self> {
        let file = cache.dir().and_then(tempfile::tempfile_in).or_else(|_| tempfile::tempfile())?;
        Ok(Self { outline: Outline::default(), pack: Pack::new(file), kind: Kind::Session { base } })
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

    /// Whether the image is of a session, and so has a base image.
    pub fn is_of_session(&self) -> bool {
        matches!(self.kind, Kind::Session { .. })
    }

    /// The bundle that it needs, unless that is this build's.
    pub fn foreign_bundle(&self) -> Option<&Arc<Bundle>> {
        match &self.kind {
            Kind::Clean { bundle, .. } => bundle.as_ref(),
            Kind::Session { base } => base.foreign_bundle(),
        }
    }

    /// That of the build which made it.
    pub fn edition(&self) -> Edition {
        self.foreign_bundle().map_or_else(Edition::of_this_build, |bundle| bundle.edition.clone())
    }

    /// The same for two images that hold the same.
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
        let spans = self.outline.pieces.iter().flat_map(Piece::spans);
        let used = spans.filter(|(_, _, digest)| self.pack.find(*digest).is_some());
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
    pub fn update(&mut self) -> Update<'_> {
        Update { image: self, waiting: Vec::new(), written: Ok(()) }
    }

    /// Makes it the image that `outline` describes, if it has all the chunks for that.
    pub fn adopt(&mut self, outline: Outline) -> anyhow::Result<()> {
        outline.check(|digest| self.pack.find(digest).or(self.base_pack().find(digest)).map(|place| place.len))?;
        self.outline = outline;
        Ok(())
    }

    /// What to lend to a guest that restores it, and the length of that.
    pub fn lend(&self) -> io::Result<(File, usize)> {
        match &self.kind {
            Kind::Clean { lendable, .. } => Ok((lendable.try_clone()?, self.size() as usize)),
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
        self.outline.pieces.iter().map(place).collect()
    }

    /// The chunk with that digest, if it or its base has one. Blocks.
    pub fn chunk(&self, digest: Digest) -> io::Result<Option<Vec<u8>>> {
        [&self.pack, self.base_pack()].into_iter().find_map(|pack| pack.chunk(digest)).transpose()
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
    /// Chunks that are yet to be written.
    waiting: Vec<Bytes>,
    /// After a failure, as on a full disk, the rest is still taken, so that the guest can go on.
    written: io::Result<()>,
}

impl Update<'_> {
    const BATCH: usize = 64;

    pub async fn add(&mut self, chunk: Bytes) {
        self.waiting.push(chunk);
        if self.waiting.len() == Self::BATCH {
            let batch = std::mem::take(&mut self.waiting);
            if self.written.is_ok() {
                self.written = self.image.pack.append(batch).await;
            }
        }
    }

    pub async fn finish(self, outline: Outline) -> anyhow::Result<()> {
        let Self { image, waiting, written } = self;
        written?;
        image.pack.append(waiting).await?;
        image.adopt(outline)
    }
}
