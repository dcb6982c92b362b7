//! What the server must know of SQLite's files to treat a database as one unit (https://sqlite.org/fileformat2.html).

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub const HEADER_BYTES: u64 = 100;
const MAGIC: &[u8] = b"SQLite format 3\0";
/// SQLite keeps files with these suffixes beside a database. The last is only an index, which SQLite rebuilds.
pub const COMPANION_SUFFIXES: [&str; 3] = ["-journal", "-wal", "-shm"];
/// The offsets in the header of the change counter, and of the copy by which SQLite checks it.
const CHANGE_COUNTER_OFFSETS: [usize; 2] = [24, 92];

pub fn is_header(bytes: &[u8]) -> bool {
    bytes.len() >= HEADER_BYTES as usize && bytes.starts_with(MAGIC)
}

/// Returns `None` if `file` is no database, or is not open for reading. Blocks.
pub fn read_header(file: &File) -> Option<[u8; HEADER_BYTES as usize]> {
    let mut header = [0; HEADER_BYTES as usize];
    file.read_exact_at(&mut header, 0).ok().filter(|()| is_header(&header)).map(|()| header)
}

/// Blocks.
pub fn is_database(file: &File) -> bool {
    read_header(file).is_some()
}

/// A connection keeps its cache of pages for as long as this number stays the same.
pub fn change_counter(header: &[u8]) -> u32 {
    header[CHANGE_COUNTER_OFFSETS[0]..].first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes))
}

pub fn set_change_counter(header: &mut [u8], counter: u32) {
    for offset in CHANGE_COUNTER_OFFSETS {
        header[offset..offset + 4].copy_from_slice(&counter.to_be_bytes());
    }
}

/// The database that `path` would be a companion of, going by its name.
pub fn database_of(path: &Path) -> Option<PathBuf> {
    let name = path.as_os_str().as_bytes();
    let database = COMPANION_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix.as_bytes()))?;
    Some(std::ffi::OsStr::from_bytes(database).into())
}

/// The database's own path, and then those of its companions.
pub fn all_files(database: &Path) -> impl Iterator<Item = PathBuf> {
    [""].into_iter().chain(COMPANION_SUFFIXES).map(|suffix| {
        let mut path = database.as_os_str().to_owned();
        path.push(suffix);
        path.into()
    })
}

/// [`all_files`] without the index.
pub fn files_with_data(database: &Path) -> impl Iterator<Item = PathBuf> {
    all_files(database).take(COMPANION_SUFFIXES.len())
}
