//! The old content in a journal entry: how it is kept before a change, and read back. Every function blocks.
//!
//! Short runs of bytes go into the entry's `data` file. A long run is a file of its own, which all of an owner's
//! entries share. A removed file is kept by a hard link where that is safe, which takes no time and loses no attribute.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use sha2::{Digest, Sha256};

use super::format::{KeptFile, StoredBytes};
use super::log::damaged;
use super::space::{CONTENTS, Space};
use crate::broker::fs::root::CheckedPath;
use crate::os;

const DATA: &str = "data";
/// A longer run of bytes is a file of its own.
const MAX_INLINE_BYTES: u64 = 64 << 10;
const READ_CHUNK_BYTES: u64 = 1 << 20;

/// Adds old content to one open entry.
pub struct ContentWriter {
    folder: PathBuf,
    dir: Dir,
    space: Arc<Space>,
    /// False for an undo, which `--max-undo` must not stop.
    is_limited: bool,
    data: Option<File>,
    data_len: u64,
    links_made: u64,
}

impl ContentWriter {
    pub fn new(folder: PathBuf, space: Arc<Space>, is_limited: bool) -> io::Result<Self> {
        let dir = Dir::open_ambient_dir(&folder, ambient_authority())?;
        fs::create_dir_all(space.folder.join(CONTENTS))?;
        Ok(Self { folder, dir, space, is_limited, data: None, data_len: 0, links_made: 0 })
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        match self.is_limited && bytes > 0 {
            true => self.space.reserve(bytes),
            false => {
                self.space.charge(bytes);
                Ok(())
            }
        }
    }

    /// Keeps a range of `file`, which must be open for reading.
    pub fn keep_range(&mut self, file: &File, range: Range<u64>) -> io::Result<StoredBytes> {
        let len = range.end - range.start;
        if len <= MAX_INLINE_BYTES {
            let mut bytes = vec![0; len as usize];
            file.read_exact_at(&mut bytes, range.start)?;
            return self.keep_inline(&bytes);
        }
        if self.is_limited {
            self.space.check_size(len)?;
        }
        let sha256 = sha256_of(file, range.clone())?;
        let (shared, own) = (self.space.folder.join(CONTENTS).join(&sha256), self.folder.join(&sha256));
        if !own.exists() && fs::hard_link(&shared, &own).is_err() {
            self.reserve(len)?;
            self.space.check_disk(len)?;
            let (mut source, mut copy) = (file, tempfile::NamedTempFile::new_in(&self.folder)?);
            source.seek(SeekFrom::Start(range.start))?;
            // This makes a reflink where the file system has them.
            if io::copy(&mut source.take(len), copy.as_file_mut())? < len {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            copy.persist(&own)?;
            // Without the shared link, equal content is only kept twice.
            let _ = fs::hard_link(&own, &shared);
        }
        Ok(StoredBytes { len, sha256, at: None })
    }

    pub fn keep_inline(&mut self, bytes: &[u8]) -> io::Result<StoredBytes> {
        let (at, len) = (self.data_len, bytes.len() as u64);
        self.reserve(len)?;
        let data = match &self.data {
            Some(data) => data,
            None => self.data.insert(OpenOptions::new().write(true).create_new(true).open(self.folder.join(DATA))?),
        };
        data.write_all_at(bytes, at)?;
        self.data_len += len;
        Ok(StoredBytes { len, sha256: hex::encode(Sha256::digest(bytes)), at: Some(at) })
    }

    /// Keeps whatever is at `path`, which is about to be removed or replaced. `meta` is that of the path itself.
    pub fn keep_file(&mut self, path: &CheckedPath, meta: &Metadata) -> io::Result<KeptFile> {
        let mut kept = KeptFile { owner: Some((meta.uid(), meta.gid())), ..KeptFile::default() };
        if meta.is_dir() {
            let folder = path.open(cap_std::fs::OpenOptions::new().read(true).follow(FollowSymlinks::No));
            return Ok(KeptFile { xattrs: folder.map(|folder| xattrs_of(&folder)).unwrap_or_default(), ..kept });
        }
        if meta.is_symlink() {
            let target = path.dir.read_link_contents(&path.path)?;
            return Ok(KeptFile { copy: Some(self.keep_inline(target.as_os_str().as_bytes())?), ..kept });
        }
        let Ok(file) = path.open(cap_std::fs::OpenOptions::new().read(true).follow(FollowSymlinks::No)) else {
            // A pipe, or a file that the server may not read, can only be linked.
            let link = self.link(path, meta.len())?.ok_or(io::Error::other("it can be neither read nor linked"))?;
            return Ok(KeptFile { link: Some(link), ..KeptFile::default() });
        };
        // Whoever has the file open for writing, or under another name, could change it. A link alone is then not
        // enough.
        if meta.nlink() > 1 || os::has_no_writer(&file) {
            kept.link = self.link(path, meta.len())?;
        }
        // A file with other names keeps its link too, so that an undo can make it one file with them again.
        if kept.link.is_some() && meta.nlink() == 1 {
            return Ok(KeptFile { owner: None, ..kept });
        }
        let copy = self.keep_range(&file, 0..meta.len()).inspect_err(|_| self.discard(&kept))?;
        Ok(KeptFile { copy: Some(copy), xattrs: xattrs_of(&file), ..kept })
    }

    /// Returns the link's name, or `None` if no link can be made, as between two disks.
    fn link(&mut self, path: &CheckedPath, size: u64) -> io::Result<Option<String>> {
        self.reserve(size)?;
        self.links_made += 1;
        let name = self.links_made.to_string();
        if path.dir.hard_link(&path.path, &self.dir, &name).is_err() {
            self.space.release(size);
            return Ok(None);
        }
        Ok(Some(name))
    }

    /// Removes the link to a file that has not been removed after all.
    pub fn discard(&self, kept: &KeptFile) {
        let Some(name) = &kept.link else { return };
        self.space.release(self.dir.symlink_metadata(name).map_or(0, |meta| meta.len()));
        let _ = self.dir.remove_file(name);
    }
}

impl KeptFile {
    /// The owner and the extended attributes of `file`, and nothing else.
    pub fn with_attributes_of(file: &File) -> io::Result<Self> {
        let meta = Metadata::from_file(file)?;
        Ok(Self { owner: Some((meta.uid(), meta.gid())), xattrs: xattrs_of(file), ..Self::default() })
    }
}

/// A file system that cannot list extended attributes has none.
fn xattrs_of(file: &File) -> Vec<(String, String)> {
    let names = xattr::FileExt::list_xattr(file).into_iter().flatten();
    let encode = |name: std::ffi::OsString| {
        Some((hex::encode(name.as_bytes()), hex::encode(xattr::FileExt::get_xattr(file, &name).ok()??)))
    };
    names.filter_map(encode).collect()
}

fn sha256_of(file: &File, range: Range<u64>) -> io::Result<String> {
    let (mut hasher, mut chunk) = (Sha256::new(), Vec::new());
    for start in range.clone().step_by(READ_CHUNK_BYTES as usize) {
        chunk.resize((range.end - start).min(READ_CHUNK_BYTES) as usize, 0);
        file.read_exact_at(&mut chunk, start)?;
        hasher.update(&chunk);
    }
    Ok(hex::encode(hasher.finalize()))
}

impl StoredBytes {
    /// The file that has the bytes in the entry's folder `entry`, and their offset in it.
    fn locate(&self, entry: &Path) -> io::Result<(File, u64)> {
        let name = if self.at.is_some() { DATA } else { &self.sha256 };
        Ok((File::open(entry.join(name)).map_err(damaged)?, self.at.unwrap_or(0)))
    }

    /// Fills `buffer` from `offset` within the bytes.
    pub fn read_into(&self, entry: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (file, start) = self.locate(entry)?;
        file.read_exact_at(buffer, start + offset).map_err(damaged)
    }

    /// Whether the entry still has the bytes, which a power failure may have kept from reaching the disk.
    pub fn is_intact(&self, entry: &Path) -> bool {
        let hash = |(file, start)| sha256_of(&file, start..start + self.len);
        self.len == 0 || self.locate(entry).and_then(hash).is_ok_and(|sha256| sha256 == self.sha256)
    }

    /// No bytes at all, which no file has to hold.
    pub fn empty() -> Self {
        Self { len: 0, sha256: hex::encode(Sha256::digest([])), at: Some(0) }
    }
}
