//! What the server must know of SQLite's files to treat a database as one unit (https://sqlite.org/fileformat2.html).

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub const HEADER_BYTES: u64 = 100;
const MAGIC: &[u8] = b"SQLite format 3\0";
/// SQLite keeps files with these suffixes beside a database. The last is only an index, which SQLite rebuilds.
pub const COMPANION_SUFFIXES: [&str; 3] = ["-journal", "-wal", "-shm"];
/// A connection keeps its caches for as long as two counters in the header stay the same. These are the offsets of the
/// change counter and its copy, and of the schema cookie.
const COUNTER_OFFSETS: [&[usize]; 2] = [&[24, 92], &[40]];

pub type Header = [u8; HEADER_BYTES as usize];

/// The header of a `-shm` file (https://sqlite.org/walformat.html), as words in the machine's byte order.
pub struct WalIndexHeader([u32; 12]);

pub fn is_header(bytes: &[u8]) -> bool {
    bytes.len() >= HEADER_BYTES as usize && bytes.starts_with(MAGIC)
}

/// Returns `None` if `file` is no database, or is not open for reading. Blocks.
pub fn read_header(file: &File) -> Option<Header> {
    let mut header = [0; HEADER_BYTES as usize];
    file.read_exact_at(&mut header, 0).ok().filter(|()| is_header(&header)).map(|()| header)
}

/// Blocks.
pub fn is_database(file: &File) -> bool {
    read_header(file).is_some()
}

pub fn is_in_wal_mode(header: &Header) -> bool {
    header[18..20] == [2, 2]
}

fn set_counter(header: &mut [u8], offsets: &[usize], counter: u32) {
    offsets.iter().for_each(|offset| header[*offset..offset + 4].copy_from_slice(&counter.to_be_bytes()));
}

pub fn clear_counters(header: &mut [u8]) {
    COUNTER_OFFSETS.iter().for_each(|offsets| set_counter(header, offsets, 0));
}

/// The header of a restored database, with each counter that went back moved past its value `before` the restore.
/// Otherwise a later commit could give a counter a value under which a connection has cached something else. Returns
/// `None` if no counter went back.
pub fn with_counters_past(restored: Header, before: &Header) -> Option<Header> {
    let mut header = restored;
    for offsets in COUNTER_OFFSETS {
        let read = |header: &Header| header[offsets[0]..].first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes));
        if read(&restored) != read(before) {
            set_counter(&mut header, offsets, read(before).wrapping_add(1));
        }
    }
    (header != restored).then_some(header)
}

impl WalIndexHeader {
    const VERSION: u32 = 3_007_000;
    // These are indices of words.
    const CHANGE_COUNT: usize = 2;
    const FRAME_COUNT: usize = 4;
    const PAGE_COUNT: usize = 5;
    const CHECKSUM: usize = 10;

    /// Returns `None` unless the file begins with two equal, sound copies of a header. Blocks.
    pub fn read(index: &File) -> Option<Self> {
        let mut bytes = [0; 96];
        index.read_exact_at(&mut bytes, 0).ok()?;
        let header = Self(std::array::from_fn(|word| u32::from_ne_bytes(bytes.as_chunks().0[word])));
        (header.0[0] == Self::VERSION && header.to_bytes() == bytes).then_some(header)
    }

    pub fn has_no_commits(&self) -> bool {
        self.0[Self::FRAME_COUNT] == 0
    }

    /// The start of the `-shm` file that makes connections read the database, and its size, anew.
    pub fn after_outside_change(mut self) -> Vec<u8> {
        (self.0[Self::CHANGE_COUNT], self.0[Self::PAGE_COUNT]) = (self.0[Self::CHANGE_COUNT].wrapping_add(1), 0);
        self.to_bytes()
    }

    /// Both copies of the header, with their checksums.
    fn to_bytes(&self) -> Vec<u8> {
        let words = &self.0[..Self::CHECKSUM];
        let checksum = words.as_chunks().0.iter().fold([0u32; 2], |[first, second], [even, odd]| {
            let first = first.wrapping_add(*even).wrapping_add(second);
            [first, second.wrapping_add(*odd).wrapping_add(first)]
        });
        Vec::from_iter(words.iter().chain(&checksum).flat_map(|word| word.to_ne_bytes())).repeat(2)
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
