//! Keeps the bytes that a write in place or a truncation is about to destroy, each of them once. Every method blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;

use cap_std::fs::{Metadata, MetadataExt};

use super::tracked_file::{Coverage, TrackedFile};
use super::{Recording, id_in};
use crate::broker::fs::journal::format::{Attributes, Record};
use crate::broker::fs::journal::log::Status;
use crate::broker::host_paths::{FileId, id_of};
use crate::os;

/// A write in place keeps whole blocks of this size, so that many small writes make few records.
const BLOCK_BYTES: u64 = 4096;

impl Recording {
    pub(super) fn prepare_to_modify(&mut self, file: &File, overwritten: Range<u64>) -> io::Result<()> {
        let meta = Metadata::from_file(file)?;
        let (id, attributes) = (id_in(&meta), Attributes::of(&meta));
        // Nobody can see a file that has no name, and its removal has kept its content.
        if meta.nlink() == 0 {
            return Ok(());
        }
        let is_covered =
            |file: &TrackedFile| !matches!(file.coverage, Coverage::Untouched) && file.left_as.looks_like(&attributes);
        if !self.tracked.get(&id).is_some_and(is_covered) {
            let path = os::path_of(file)?;
            let is_at_path = path.symlink_metadata().is_ok_and(|found| id_of(&found) == id);
            if !is_at_path || self.mounts.locate_host_path(&path).is_none() {
                let error = io::Error::other("it was moved out of the mount or deleted while it was open");
                return self.handle_unkept(&path, error);
            }
            self.log_modify(&path, &meta)?;
        }
        let Some(TrackedFile { coverage: Coverage::Modified { modify, old_size, kept }, .. }) = self.tracked.get(&id)
        else {
            return Ok(());
        };
        let (modify, limit) = (*modify, meta.len().min(*old_size));
        if overwritten.start >= overwritten.end.min(limit) {
            return Ok(());
        }
        // The first range is exact, which tells a small file that is changed from one that is replaced.
        let block = if kept.is_empty() { 1 } else { BLOCK_BYTES };
        let end = overwritten.end.min(limit).next_multiple_of(block).min(limit);
        let missing = gaps(kept, overwritten.start / block * block..end);
        let Err(error) = missing.into_iter().try_for_each(|range| self.keep_range(file, id, modify, range)) else {
            return Ok(());
        };
        let path = os::path_of(file)?;
        self.handle_unkept(&path, error)?;
        if let (Ok(files), Some(offset)) = (&self.files, modify) {
            files.log.set_status(offset, Status::Permanent)?;
        }
        self.net.set_permanent(&path);
        self.tracked.entry(id).and_modify(|file| file.coverage = Coverage::Permanent);
        Ok(())
    }

    fn keep_range(&mut self, file: &File, id: FileId, modify: Option<u64>, range: Range<u64>) -> io::Result<()> {
        let content = &mut self.files()?.content;
        let of = modify.ok_or(io::Error::other("the undo journal cannot be written"))?;
        // The guest may have opened the file for writing alone.
        let bytes = content.keep_range(&os::open_again(file, File::options().read(true))?, range.clone())?;
        let record = Record::OldBytes { of, offset: range.start, bytes };
        self.append(Status::Made, &record)?;
        self.net.apply(&record.into());
        if let Some(TrackedFile { coverage: Coverage::Modified { kept, .. }, .. }) = self.tracked.get_mut(&id) {
            kept.insert(range.start, range.end);
        }
        Ok(())
    }
}

/// The parts of `wanted` that are in none of the ranges of `kept`, which maps each start to its end.
fn gaps(kept: &BTreeMap<u64, u64>, wanted: Range<u64>) -> Vec<Range<u64>> {
    let mut next = kept.range(..wanted.start).next_back().map_or(wanted.start, |(_, end)| wanted.start.max(*end));
    let mut gaps = Vec::new();
    for (start, end) in kept.range(wanted.clone()).chain([(&wanted.end, &wanted.end)]) {
        gaps.extend((next < *start).then_some(next..*start));
        next = next.max(*end);
    }
    gaps
}
