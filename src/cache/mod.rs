//! Files that can be made again. Each is named for what it was made from and appears whole or not
//! at all, so servers can share the folder without locks.

mod pruning;

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flate2::{CrcReader, CrcWriter};
use pruning::Pruner;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use crate::config::CacheConfig;

const CHECKSUM_LEN: u64 = 4;
const MAX_BUFFER: u64 = 256 << 10;
const PARTIAL_PREFIX: &str = ".partial-";
/// A file's time of modification says when it was last used, to within this.
const USE_RESOLUTION: Duration = Duration::from_secs(1);

/// Every method blocks, unless it is async.
#[derive(Clone)]
pub struct Cache {
    /// None if the user has no cache folder.
    pruner: Option<Arc<Pruner>>,
}

/// A file name for an entry that is about `text`.
pub fn key(text: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

impl Cache {
    pub fn new(config: &CacheConfig) -> Self {
        let dir = config.dir.as_ref().map(|dir| std::path::absolute(dir).unwrap_or(dir.clone()));
        Self { pruner: dir.map(|dir| Pruner::start(dir, config.max_bytes, config.keeps_packages)) }
    }

    fn pruner(&self) -> io::Result<&Pruner> {
        self.pruner.as_deref().ok_or_else(|| io::Error::other("this user has no cache folder"))
    }

    pub fn dir(&self) -> io::Result<&Path> {
        Ok(&self.pruner()?.dir)
    }

    /// A new file in the cache, which vanishes when dropped.
    pub fn scratch(&self) -> io::Result<NamedTempFile> {
        let dir = self.dir()?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(dir)
    }

    /// Entry `name` as it is on disk. This counts as a use of it.
    pub fn open(&self, name: &str) -> io::Result<File> {
        let file = File::open(self.dir()?.join(name))?;
        if file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > USE_RESOLUTION) {
            // The cache may be read-only.
            let _ = file.set_modified(SystemTime::now());
        }
        Ok(file)
    }

    /// The content of entry `name`, unless it is missing or damaged.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        self.read_with(name, |reader| {
            let mut content = Vec::new();
            reader.read_to_end(&mut content).map(|_| content)
        })
    }

    /// What `parse` makes of all of entry `name`, unless that is missing or damaged. `parse` may be given damaged bytes.
    pub fn read_with<T>(&self, name: &str, parse: impl FnOnce(&mut dyn BufRead) -> io::Result<T>) -> Option<T> {
        let file = self.open(name).ok()?;
        let len = file.metadata().ok()?.len().checked_sub(CHECKSUM_LEN).filter(|&len| len > 0)?;
        let mut checksum = [0; CHECKSUM_LEN as usize];
        file.read_exact_at(&mut checksum, len).ok()?;
        let mut reader = BufReader::with_capacity(len.min(MAX_BUFFER) as usize, CrcReader::new(file.take(len)));
        let parsed = parse(&mut reader).ok()?;
        (reader.get_ref().crc().sum().to_le_bytes() == checksum).then_some(parsed)
    }

    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.write_with(name, |writer| writer.write_all(content))
    }

    /// [`Self::read`], off the server's one thread.
    pub async fn read_aside(&self, name: &str) -> Option<Vec<u8>> {
        let (cache, name) = (self.clone(), name.to_owned());
        spawn_blocking(move || cache.read(&name)).await.ok()?
    }

    /// [`Self::write`], off the server's one thread, for an entry that can be done without.
    pub async fn write_aside(&self, name: &str, content: impl AsRef<[u8]> + Send + 'static) {
        let (cache, name) = (self.clone(), name.to_owned());
        let _ = spawn_blocking(move || cache.write(&name, content.as_ref())).await;
    }

    /// Stores what `fill` writes, followed by its CRC-32.
    pub fn write_with(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let mut writer = BufWriter::with_capacity(MAX_BUFFER as usize, CrcWriter::new(self.scratch()?));
        fill(&mut writer)?;
        let summed = writer.into_inner()?;
        let checksum = summed.crc().sum().to_le_bytes();
        let mut file = summed.into_inner();
        file.write_all(&checksum)?;
        self.keep(file, name)
    }

    /// Makes a scratch file the entry `name`.
    pub fn keep(&self, file: NamedTempFile, name: &str) -> io::Result<()> {
        let path = self.dir()?.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let len = file.persist(path)?.metadata()?.len();
        self.pruner()?.note_growth(len);
        Ok(())
    }

    pub fn remove(&self, name: &str) {
        let _ = self.dir().and_then(|dir| fs::remove_file(dir.join(name)));
    }

    /// Whether an entry of `len` bytes would leave room for those that it was made from.
    pub fn has_room_for(&self, len: u64) -> bool {
        self.pruner().is_ok_and(|pruner| len <= pruner.limit / 2)
    }

    /// The names of the files in `folder`.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.dir().and_then(|dir| fs::read_dir(dir.join(folder))).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// Brings the cache within its limit. That also happens in the background as it grows.
    pub fn prune(&self) {
        self.pruner.iter().for_each(|pruner| pruner.prune());
    }

    /// The same, if this process may have taken it past the limit.
    pub fn prune_if_grown(&self) {
        self.pruner.iter().for_each(|pruner| pruner.prune_if_grown());
    }
}
