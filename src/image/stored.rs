//! An image in the store: the digests of its pieces' chunks, and the bales that hold those chunks.
//!
//! A bale is a blob of chunks, one after another. A save writes new bales for the chunks that have changed, and keeps
//! the earlier ones for the rest.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::task::{JoinSet, spawn_blocking};

use super::{Image, Outline, Piece};
use crate::store::{Blob, Deposit, Shelf, Store};
use crate::wire::{CHUNK, Digest, digest};

const BALE: usize = 64 * CHUNK;
const MOST_BALES_AT_ONCE: usize = 4;
/// Each save may leave a small bale behind. Past this many, they are written again as one.
const MOST_SMALL_BALES: usize = 32;
const SMALL_BALE: u64 = BALE as u64 / 8;

/// A digest, written as text, since not every reader of JSON has integers of 128 bits.
#[derive(Clone, Copy)]
struct Hex(Digest);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:032x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Digest::from_str_radix(&String::deserialize(deserializer)?, 16).map(Self).map_err(serde::de::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
pub struct StoredImage {
    pieces: Vec<StoredPiece>,
    bales: Vec<Bale>,
}

#[derive(Serialize, Deserialize)]
struct StoredPiece {
    len: u64,
    chunks: Vec<Hex>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Bale {
    blob: Blob,
    /// Each with its length.
    chunks: Vec<(Hex, u64)>,
}

impl StoredImage {
    /// Those of its bales.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.bales.iter().map(|bale| bale.blob.path.clone())
    }

    /// Fills `image`, which must be empty.
    pub async fn load(&self, store: &Store, mut image: Image) -> anyhow::Result<Image> {
        let fetches: Vec<_> = self.bales.iter().map(|bale| store.fetch(&bale.blob)).collect();
        let mut contents = stream::iter(fetches).buffered(MOST_BALES_AT_ONCE);
        for bale in &self.bales {
            let mut content = contents.next().await.context("a bale was not fetched")??;
            let lengths = bale.chunks.iter().map(|(_, len)| *len);
            ensure!(lengths.clone().sum::<u64>() == content.len() as u64, "the manifest misstates a bale");
            let chunks = lengths.map(|len| content.split_to(len as usize)).collect();
            image.pack.append(chunks).await.context("there is no room to unpack it")?;
        }
        let piece =
            |piece: &StoredPiece| Piece { len: piece.len, chunks: piece.chunks.iter().map(|hex| hex.0).collect() };
        image.adopt(Outline { pieces: self.pieces.iter().map(piece).collect(), wheels: Vec::new() })?;
        Ok(image)
    }

    /// The bales that the next save should build on. One that is mostly unused is left, so that its room is freed.
    fn worth_keeping(&self, deposit: &Deposit) -> Vec<Bale> {
        let used: HashSet<_> = self.pieces.iter().flat_map(|piece| &piece.chunks).map(|hex| hex.0).collect();
        let is_half_used = |bale: &Bale| {
            let in_use: u64 = bale.chunks.iter().filter(|(hex, _)| used.contains(&hex.0)).map(|(_, len)| len).sum();
            2 * in_use >= bale.blob.len
        };
        let mut bales: Vec<_> =
            self.bales.iter().filter(|bale| deposit.has_own(&bale.blob) && is_half_used(bale)).cloned().collect();
        if bales.iter().filter(|bale| bale.blob.len < SMALL_BALE).count() > MOST_SMALL_BALES {
            bales.retain(|bale| bale.blob.len >= SMALL_BALE);
        }
        bales
    }
}

/// An image on its way into the store.
pub struct Baler {
    deposit: Arc<Deposit>,
    shelf: Shelf,
    /// None for a clean image.
    base: Option<Arc<Image>>,
    bales: Vec<Bale>,
    waiting: Vec<Bytes>,
    waiting_len: usize,
    writing: JoinSet<anyhow::Result<Bale>>,
}

impl Baler {
    pub fn for_clean_image(deposit: Arc<Deposit>) -> Self {
        let (bales, waiting, writing) = Default::default();
        Self { deposit, shelf: Shelf::Shared, base: None, bales, waiting, waiting_len: 0, writing }
    }

    /// `last` is the session's image as it was last saved.
    pub fn for_session(deposit: Arc<Deposit>, base: Arc<Image>, last: Option<&StoredImage>) -> Self {
        let bales = last.map(|last| last.worth_keeping(&deposit)).unwrap_or_default();
        Self { shelf: Shelf::Own, base: Some(base), bales, ..Self::for_clean_image(deposit) }
    }

    /// The lengths of the chunks that need not be added, by digest.
    pub fn known(&self) -> HashMap<Digest, u64> {
        let of_base = self.base.iter().flat_map(|base| &base.pack.places).map(|(digest, place)| (*digest, place.len));
        let baled = self.bales.iter().flat_map(|bale| &bale.chunks).map(|(hex, len)| (hex.0, *len));
        of_base.chain(baled).chain([(*super::ZEROS, CHUNK as u64)]).collect()
    }

    pub async fn add(&mut self, chunk: Bytes) -> anyhow::Result<()> {
        self.waiting_len += chunk.len();
        self.waiting.push(chunk);
        if self.waiting_len >= BALE {
            self.start_bale();
        }
        self.collect_bales(MOST_BALES_AT_ONCE - 1).await
    }

    /// Adds all that it lacks of `image`, and finishes.
    pub async fn add_image(&mut self, image: &Image) -> anyhow::Result<StoredImage> {
        let mut known = self.known();
        let spans: Vec<_> = image.outline.pieces.iter().flat_map(Piece::spans).collect();
        for (_, len, digest) in spans {
            if known.insert(digest, len).is_none() {
                let place = image.pack.find(digest).context("the image lacks a chunk")?;
                self.add(image.read(place.offset, place.len as usize).await?.into()).await?;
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
        let used: HashSet<_> = outline.pieces.iter().flat_map(|piece| &piece.chunks).collect();
        let mut bales = std::mem::take(&mut self.bales);
        bales.retain(|bale| bale.chunks.iter().any(|(hex, _)| used.contains(&hex.0)));
        // Bales end in any order, and a clean image must give the same manifest each time.
        bales.sort_by(|a, b| a.blob.path.cmp(&b.blob.path));
        let piece =
            |piece: &Piece| StoredPiece { len: piece.len, chunks: piece.chunks.iter().copied().map(Hex).collect() };
        Ok(StoredImage { pieces: outline.pieces.iter().map(piece).collect(), bales })
    }

    /// After a failure: waits for the bales that are being written, so that they can be removed.
    pub async fn settle(&mut self) {
        while self.writing.join_next().await.is_some() {}
    }

    fn start_bale(&mut self) {
        let (deposit, shelf, waiting) = (self.deposit.clone(), self.shelf, std::mem::take(&mut self.waiting));
        self.waiting_len = 0;
        self.writing.spawn(async move {
            let describe = |chunk: &Bytes| (Hex(digest(chunk)), chunk.len() as u64);
            let (chunks, content) =
                spawn_blocking(move || (waiting.iter().map(describe).collect(), waiting.concat())).await?;
            Ok(Bale { blob: deposit.put(shelf, content.into()).await?, chunks })
        });
    }

    /// Waits until at most `left` are being written.
    async fn collect_bales(&mut self, left: usize) -> anyhow::Result<()> {
        while self.writing.len() > left
            && let Some(written) = self.writing.join_next().await
        {
            self.bales.push(written??);
        }
        Ok(())
    }
}
