//! Reads the files in a wheel whose hash wheel_cache.rs has checked. A wheel is not unpacked on the host for guests:
//! they ask for one file at a time.

use std::collections::BTreeMap;
use std::io::{BufReader, Cursor, Read, Seek};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use zip::ZipArchive;
use zip::read::ZipArchiveMetadata;

use crate::cache::Cache;

const MAX_FILE_BYTES: u64 = 256 << 20;

pub trait ReadSeek: Read + Seek + Send {}
impl<T: Read + Seek + Send> ReadSeek for T {}

pub struct Wheel {
    archive: Archive,
    /// By the path at which it is installed: each file's index in the archive, and its size.
    files: BTreeMap<String, (usize, u64)>,
}

enum Archive {
    Open(Mutex<ZipArchive<Box<dyn ReadSeek>>>),
    /// The archive is opened from the cache for each read, and so holds no descriptor.
    Cached {
        cache: Cache,
        entry: String,
        directory: Arc<ZipArchiveMetadata>,
    },
}

/// Returns where a member of the archive is installed, relative to site-packages. Returns `None` for scripts, headers
/// and data.
fn installed_path(name: &str) -> Option<&str> {
    match name.split_once('/') {
        Some((top, rest)) if top.ends_with(".data") => rest.strip_prefix("purelib/").or(rest.strip_prefix("platlib/")),
        _ => Some(name),
    }
}

impl Wheel {
    /// Reads the list of files. Fails if a path is unsafe or a file is too large.
    pub fn open(source: impl ReadSeek + 'static) -> anyhow::Result<Self> {
        let mut archive = ZipArchive::new(Box::new(source) as Box<dyn ReadSeek>).context("it is not a zip file")?;
        let mut files = BTreeMap::new();
        for index in 0..archive.len() {
            let member = archive.by_index_raw(index)?;
            let name = String::from_utf8_lossy(member.name_raw());
            let is_plain = name.trim_end_matches('/').split(['/', '\\']).all(|part| !matches!(part, "" | "." | ".."));
            ensure!(is_plain, "it holds a path that leaves its folder: {name:.200}");
            ensure!(member.size() <= MAX_FILE_BYTES, "its file {name:.200} is too large");
            if let Some(path) = installed_path(&name).filter(|_| !member.is_dir()) {
                files.insert(path.to_owned(), (index, member.size()));
            }
        }
        for path in files.keys() {
            let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
            if let Some(folder) = folders.find(|folder| files.contains_key(*folder)) {
                bail!("it holds {folder:.200} as both a file and a folder");
            }
        }
        Ok(Self { archive: Archive::Open(archive.into()), files })
    }

    /// Closes the wheel's file. Later reads open the cache's copy, whose path in the cache is `entry`.
    pub fn close(self, cache: Cache, entry: String) -> Self {
        let Archive::Open(archive) = self.archive else { return self };
        Self {
            archive: Archive::Cached { cache, entry, directory: archive.into_inner().metadata() },
            files: self.files,
        }
    }

    /// Opens an archive that is embedded in the server's executable.
    pub fn embedded(name: &str) -> Self {
        Self::open(Cursor::new(crate::assets::pyodide_file(name))).expect("embedded archives are pinned")
    }

    /// Returns each file's installed path and size.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        self.files.iter().map(|(path, (_, size))| (path.as_str(), *size))
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    pub fn read(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        let &(index, size) = self.files.get(path).context("the wheel has no such file")?;
        let mut bytes = Vec::with_capacity(size as usize);
        match &self.archive {
            Archive::Open(archive) => archive.lock().by_index(index)?.take(size + 1).read_to_end(&mut bytes)?,
            Archive::Cached { cache, entry, directory } => {
                let file = BufReader::new(cache.open(entry)?);
                // SAFETY: the entry is named by its hash. If the entry was damaged since, the member's checksum fails.
                let mut archive = unsafe { ZipArchive::unsafe_new_with_metadata(file, directory.clone()) };
                archive.by_index(index)?.take(size + 1).read_to_end(&mut bytes)?
            }
        };
        ensure!(bytes.len() as u64 == size, "the wheel misstates the size of {path}");
        Ok(bytes)
    }

    /// Returns the path of the METADATA file, or `None` for a bundle of shared libraries, which has no metadata.
    pub fn metadata_path(&self) -> Option<&str> {
        let is_metadata = |path: &&String| path.ends_with(".dist-info/METADATA") && path.matches('/').count() == 1;
        self.files.keys().find(is_metadata).map(String::as_str)
    }
}
