//! Writes a clean image (an interpreter that has run no user's code, as data) to the cache as one file, and reads it
//! back. `pool/factory.rs` and `pool/templates/image_cache.rs` call this.
//!
//! The file is a [`Header`] as one line of JSON, followed by the bytes of the image's chunks.

use std::io::{self, BufRead, Write};
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::pack::PackEntry;
use super::{Image, Piece};
use crate::assets::GUEST_FINGERPRINT;
use crate::cache::Cache;
use crate::wire::Digest;

const MAX_HEADER_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Header<Label> {
    /// The name in the cache that the image was written under. The name holds the build's fingerprint, so this detects
    /// an image of another build.
    entry: String,
    /// The caller's own data about the image.
    label: Label,
    pieces: Vec<Piece>,
    #[serde(rename = "places")]
    pack_entries: Vec<(Digest, PackEntry)>,
}

impl Image {
    /// The cache's folder for the images that this build can restore.
    pub fn folder() -> String {
        format!("images-{GUEST_FINGERPRINT}")
    }

    /// Writes the image to the cache, with a `label` that [`Self::load`] returns. Blocks.
    pub fn store(&self, cache: &Cache, name: &str, label: impl Serialize) -> io::Result<()> {
        if !cache.has_room_for(self.size()) {
            cache.dir()?;
            return Err(io::Error::other("--max-cache leaves no room for it"));
        }
        let entry = format!("{}/{name}", Self::folder());
        let pack_entries = self.pack.entries.iter().map(|(&digest, &pack_entry)| (digest, pack_entry)).collect();
        let header = Header { entry: entry.clone(), label, pieces: self.outline.pieces.clone(), pack_entries };
        cache.write_with(&entry, |writer: &mut dyn Write| {
            serde_json::to_writer(&mut *writer, &header)?;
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

    /// Reads an image and its label. Returns `None` if the image is missing, damaged or another build's. Blocks.
    pub fn load<Label: DeserializeOwned>(cache: &Cache, name: &str) -> Option<(Self, Label)> {
        let entry = format!("{}/{name}", Self::folder());
        cache.read_with(&entry, |reader| {
            let mut line = Vec::new();
            io::Read::take(&mut *reader, MAX_HEADER_BYTES).read_until(b'\n', &mut line)?;
            let header: Header<Label> = serde_json::from_slice(&line)?;
            if header.entry != entry {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut image = Self::clean(cache)?;
            while let bytes @ [_, ..] = reader.fill_buf()? {
                image.pack.file.write_all_at(bytes, image.pack.len)?;
                let len = bytes.len();
                image.pack.len += len as u64;
                reader.consume(len);
            }
            image.outline.pieces = header.pieces;
            image.pack.entries = header.pack_entries.into_iter().collect();
            Ok((image, header.label))
        })
    }
}
