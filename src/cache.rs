//! Files that can be made again. Each is named for what it was made from and appears whole or not
//! at all, so servers can share the folder without locks.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const CHECKSUM_LEN: usize = 4;
/// The CRC-32 of any bytes that are followed by their own.
const CRC_RESIDUE: u32 = 0x2144_df1c;

#[derive(Clone)]
pub struct Cache {
    dir: Option<PathBuf>,
}

/// A file name for an entry that is about `text`.
pub fn key(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

impl Cache {
    pub fn new(dir: Option<PathBuf>) -> Self {
        Self { dir: dir.map(|dir| std::path::absolute(&dir).unwrap_or(dir)) }
    }

    pub fn dir(&self) -> io::Result<&Path> {
        self.dir.as_deref().ok_or_else(|| io::Error::other("this user has no cache folder"))
    }

    /// A new file in the cache, which vanishes when dropped.
    pub fn scratch(&self) -> io::Result<NamedTempFile> {
        let dir = self.dir()?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        tempfile::Builder::new().prefix(".partial-").tempfile_in(dir)
    }

    /// The content of entry `name`, unless it is missing or damaged.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let mut content = fs::read(self.dir().ok()?.join(name)).ok()?;
        let checksum = content.split_off(content.len().checked_sub(CHECKSUM_LEN)?);
        (!content.is_empty() && checksum == crc32fast::hash(&content).to_le_bytes()).then_some(content)
    }

    /// Entry `name` as a file, and the length of the content at its start, unless it is missing or damaged.
    pub fn open(&self, name: &str) -> Option<(fs::File, usize)> {
        let mut file = fs::File::open(self.dir().ok()?.join(name)).ok()?;
        let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 128 << 10]);
        while let len @ 1.. = file.read(&mut buffer).ok()? {
            hasher.update(&buffer[..len]);
        }
        let len = (file.metadata().ok()?.len() as usize).saturating_sub(CHECKSUM_LEN);
        (hasher.finalize() == CRC_RESIDUE && len > 0).then_some((file, len))
    }

    /// Stores `content` followed by its CRC-32.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut file = self.scratch()?;
        file.write_all(content)?;
        file.write_all(&crc32fast::hash(content).to_le_bytes())?;
        self.keep(file, name)
    }

    /// Makes a scratch file the entry `name`.
    pub fn keep(&self, file: NamedTempFile, name: &str) -> io::Result<()> {
        let path = self.dir()?.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        file.persist(path)?;
        Ok(())
    }

    /// Deletes entries whose names start with `prefix` and that were written over a week ago, except `current`.
    pub fn prune(&self, prefix: &str, current: &str) {
        let entries = self.dir().and_then(fs::read_dir).into_iter().flatten().flatten();
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            let age = entry.metadata().and_then(|meta| meta.modified()).ok().and_then(|time| time.elapsed().ok());
            let stale = age.is_some_and(|age| age.as_secs() > 7 * 24 * 3600);
            if stale && name != current && (name.starts_with(prefix) || name.starts_with(".partial-")) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
