//! A clean image as one run of bytes, for the cache: a line of JSON, and then its pack.

use std::io::{self, BufRead, Write};
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::pack::PackEntry;
use super::{Image, Piece};
use crate::assets::GUEST_FINGERPRINT;
use crate::cache::Cache;
use crate::wire::Digest;

const MAX_HEAD: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Head<Label> {
    /// The entry that it was written as. With the fingerprint in that, this tells a foreign image from ours.
    entry: String,
    label: Label,
    pieces: Vec<Piece>,
    places: Vec<(Digest, PackEntry)>,
}

impl Image {
    /// The cache's folder for the images that this build can restore.
    pub fn folder() -> String {
        format!("images-{GUEST_FINGERPRINT}")
    }

    /// Keeps it in the cache, with a `label` that [`Self::load`] returns. Blocks.
    pub fn store(&self, cache: &Cache, name: &str, label: impl Serialize) -> io::Result<()> {
        if !cache.has_room_for(self.size()) {
            cache.dir()?;
            return Err(io::Error::other("--max-cache leaves no room for it"));
        }
        let entry = format!("{}/{name}", Self::folder());
        let places = self.pack.places.iter().map(|(&digest, &place)| (digest, place)).collect();
        let head = Head { entry: entry.clone(), label, pieces: self.outline.pieces.clone(), places };
        cache.write_with(&entry, |writer: &mut dyn Write| {
            serde_json::to_writer(&mut *writer, &head)?;
            writer.write_all(b"\n")?;
            let mut buffer = vec![0; 1 << 20];
            for offset in (0..self.size()).step_by(buffer.len()) {
                buffer.truncate((self.size() - offset) as usize);
                self.pack.file.read_exact_at(&mut buffer, offset)?;
                writer.write_all(&buffer)?;
            }
            Ok(())
        })
    }

    /// None if the cache lacks it, or has a damaged or a foreign one. Blocks.
    pub fn load<Label: DeserializeOwned>(cache: &Cache, name: &str) -> Option<(Self, Label)> {
        let entry = format!("{}/{name}", Self::folder());
        cache.read_with(&entry, |reader| {
            let mut line = Vec::new();
            io::Read::take(&mut *reader, MAX_HEAD).read_until(b'\n', &mut line)?;
            let head: Head<Label> = serde_json::from_slice(&line)?;
            if head.entry != entry {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut image = Self::clean(cache)?;
            while let bytes @ [_, ..] = reader.fill_buf()? {
                image.pack.file.write_all_at(bytes, image.pack.len)?;
                let len = bytes.len();
                image.pack.len += len as u64;
                reader.consume(len);
            }
            image.outline.pieces = head.pieces;
            image.pack.places = head.places.into_iter().collect();
            Ok((image, head.label))
        })
    }
}
