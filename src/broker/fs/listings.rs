//! Lists a folder of a mount that may be large, without a `stat` of each file. Every function blocks.

use std::io;

use cap_std::fs::DirEntry;
use rustix::fs::DirEntryExt;

use super::mounts::Mount;

/// This holds some two million entries.
const MAX_LISTING_BYTES: usize = 64 << 20;
/// Where the name begins in a `struct dirent`, after the inode, the next entry's offset, the length and the type.
const NAME_OFFSET: usize = 19;

/// Encodes entries as the `struct dirent`s of the guest's C library, so that the guest need only copy them. `.` and
/// `..` are left out.
pub(super) fn dirents(entries: impl Iterator<Item = DirEntry>) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    for entry in entries {
        let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
        let kind = match () {
            () if kind.is_dir() => libc::DT_DIR,
            () if kind.is_file() => libc::DT_REG,
            () if kind.is_symlink() => libc::DT_LNK,
            () => libc::DT_UNKNOWN,
        };
        let len = (NAME_OFFSET + name.len() + 1).next_multiple_of(8);
        let end = all.len() + len;
        if end > MAX_LISTING_BYTES {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        all.extend((entry.ino() & ((1 << 53) - 1)).to_le_bytes());
        all.extend((end as u64).to_le_bytes());
        all.extend((len as u16).to_le_bytes());
        all.push(kind);
        all.extend(name.as_bytes());
        all.resize(end, 0);
    }
    Ok(all)
}

impl Mount {
    /// The names in a folder, sorted. A subfolder's name ends in `/`, unless it is a link.
    pub fn names(&self, folder: &str) -> io::Result<Vec<Box<str>>> {
        let root = self.root(false)?;
        let mut names: Vec<Box<str>> = root
            .read_dir(folder)?
            .filter_map(|entry| {
                let name = entry.file_name().into_string().ok()?;
                Some(if entry.file_type().ok()?.is_dir() { name + "/" } else { name }.into())
            })
            .collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Returns `None` unless `path` is a regular file, or a link to one within the mount.
    pub fn size_of_file(&self, path: &str) -> Option<u64> {
        let root = self.root(false).ok()?;
        let meta = root.metadata(root.follow(path)).ok()?;
        meta.is_file().then_some(meta.len())
    }
}
