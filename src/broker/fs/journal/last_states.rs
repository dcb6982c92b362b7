//! The state in which an open entry last left each file. If the server dies, this tells the entry's own changes from a
//! person's. The file is of no use once the entry has ended. Every function blocks.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::format::Attributes;
use crate::broker::host_paths::FileId;

pub const LAST_STATES: &str = "states";
/// Each file has a slot of this size, which is overwritten with JSON and padded with spaces.
const SLOT_BYTES: usize = 256;

pub struct LastStates {
    path: PathBuf,
    /// Made at the first change that needs it.
    file: Option<File>,
    slots: HashMap<FileId, usize>,
}

impl LastStates {
    pub fn new(entry: &Path) -> Self {
        Self { path: entry.join(LAST_STATES), file: None, slots: HashMap::new() }
    }

    /// If this fails, a crash only makes the change look like another writer's.
    pub fn set(&mut self, id: FileId, state: &Attributes) {
        self.file = self.file.take().or_else(|| File::create(&self.path).ok());
        let (next, mut text) = (self.slots.len(), [b' '; SLOT_BYTES]);
        let slot = *self.slots.entry(id).or_insert(next);
        if let (Some(file), Ok(())) = (&self.file, serde_json::to_writer(&mut text[..], state)) {
            let _ = file.write_all_at(&text, (slot * SLOT_BYTES) as u64);
        }
    }
}

/// The states in the entry's folder, by inode. Two disks may have the same inode.
pub fn read(entry: &Path) -> HashMap<u64, Vec<Attributes>> {
    let (text, mut states) = (fs::read(entry.join(LAST_STATES)).unwrap_or_default(), HashMap::<_, Vec<_>>::new());
    for state in text.chunks(SLOT_BYTES).filter_map(|slot| serde_json::from_slice::<Attributes>(slot).ok()) {
        states.entry(state.inode).or_default().push(state);
    }
    states
}
