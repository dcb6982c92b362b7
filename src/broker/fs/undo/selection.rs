//! Finds the records that concern one file or folder, for an undo of that path alone.
//!
//! A file is followed through its renames. So the selection has the temporary file that was renamed to the path, and
//! not the other files that had the same temporary name.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::broker::fs::journal::format::Record;
use crate::broker::fs::journal::log::Line;
use crate::broker::fs::journal::path_map::{PathMap, descendants, move_descendants};
use crate::broker::fs::sqlite;

/// Tells apart the files that have had the same path.
type FileNumber = usize;

pub struct Selection {
    /// The path, and any companions that it has as a database.
    wanted: Vec<PathBuf>,
    /// The file that is at each path after the lines so far.
    files: PathMap<FileNumber>,
    file_count: usize,
    selected: HashSet<FileNumber>,
    /// For each entry so far, the file that each of its lines is about.
    lines: Vec<Vec<Option<FileNumber>>>,
    /// The folders above the path that were removed, by entry and line. They must come back if the path does.
    removed_ancestors: HashSet<(usize, usize)>,
    /// A folder above the path that was moved, so that the path cannot go back alone.
    pub moved_ancestor: Option<PathBuf>,
}

impl Selection {
    pub fn new(path: &Path) -> Self {
        let (files, selected, lines, removed_ancestors) = Default::default();
        let wanted = sqlite::all_files(path).collect();
        Self { wanted, files, file_count: 0, selected, lines, removed_ancestors, moved_ancestor: None }
    }

    /// Entries must be added from the oldest to the newest.
    pub fn add_entry(&mut self, lines: &[Line]) {
        let files = lines.iter().enumerate().map(|(index, line)| self.add_line(index, &line.record)).collect();
        self.lines.push(files);
    }

    /// Whether the line with that index, in the entry that was added as number `entry`, concerns the path.
    pub fn has(&self, entry: usize, line: usize) -> bool {
        self.lines[entry][line].is_some_and(|file| self.selected.contains(&file))
            || self.removed_ancestors.contains(&(entry, line))
    }

    /// Whether any line of the entry concerns the path itself.
    pub fn has_any_of(&self, entry: usize) -> bool {
        self.lines[entry].iter().flatten().any(|file| self.selected.contains(file))
    }

    fn is_ancestor(&self, folder: &Path) -> bool {
        self.wanted[0].starts_with(folder) && self.wanted[0] != folder
    }

    fn add_line(&mut self, index: usize, record: &Record) -> Option<FileNumber> {
        Some(match record {
            Record::Create { path, .. } => {
                self.files.remove(path);
                self.file_at(path)
            }
            Record::Remove { path, old, .. } => {
                if old.is_folder() && self.is_ancestor(path) {
                    self.removed_ancestors.insert((self.lines.len(), index));
                }
                let file = self.file_at(path);
                self.files.remove(path);
                file
            }
            Record::Rename { from, to, old } => {
                if old.is_folder() && (self.is_ancestor(from) || self.is_ancestor(to)) {
                    self.moved_ancestor = Some(if self.is_ancestor(to) { to } else { from }.clone());
                }
                let file = self.file_at(from);
                self.files.remove(from);
                self.files.insert(to.clone(), file);
                move_descendants(&mut self.files, from, to);
                self.file_at(to);
                if self.selected.contains(&file) {
                    self.selected.extend(descendants(&self.files, to).map(|(_, file)| *file));
                }
                file
            }
            Record::Modify { path, .. } | Record::OtherWriter { path } | Record::End { path, .. } => self.file_at(path),
            Record::OldBytes { .. } | Record::Call { .. } => return None,
        })
    }

    /// Returns the file at `path`, and selects it if it is at or in the wanted path, or in a selected folder.
    fn file_at(&mut self, path: &Path) -> FileNumber {
        self.file_count += 1;
        let file = *self.files.entry(path.into()).or_insert(self.file_count);
        let is_selected = |folder| self.files.get(folder).is_some_and(|folder| self.selected.contains(folder));
        if self.wanted.iter().any(|wanted| path.starts_with(wanted)) || path.ancestors().any(is_selected) {
            self.selected.insert(file);
        }
        file
    }
}
