//! What an open entry of the undo journal remembers of one file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::broker::fs::journal::format::Attributes;

/// A file that the entry has changed or moved.
pub struct TrackedFile {
    /// The file's attributes after the entry's last change to it. Any difference is another writer's doing.
    pub left_as: Attributes,
    pub coverage: Coverage,
    /// Whether the file was written, and has not been closed in good order since.
    pub is_unfinished: bool,
    pub is_database: bool,
}

/// What the entry has of a file's content from before the entry.
pub enum Coverage {
    /// The file has only been moved.
    Untouched,
    /// The file is new. `create` is its record, the path, and the count of folder renames, until the file is moved.
    New {
        create: Option<(u64, PathBuf, u64)>,
    },
    /// `modify` is the offset of its record, if that could be written. `kept` maps each kept range's start to its end.
    Modified {
        modify: Option<u64>,
        old_size: u64,
        kept: BTreeMap<u64, u64>,
    },
    Permanent,
}
