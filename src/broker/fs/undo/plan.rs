//! Decides which records of the undo journal can be reverted, before any file is changed.
//!
//! The records are reverted in memory, newest first, on a view of the files. At the end of each entry the view must be
//! as that entry left it. Otherwise something else has changed the file, and its records are skipped. Every method may
//! block.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::Metadata;

use super::databases::{DatabaseChange, Databases};
use crate::broker::fs::journal::format::{Attributes, Fingerprint, KeptFile, Record, StoredBytes};
use crate::broker::fs::journal::log::Line;
use crate::broker::fs::journal::path_map::{PathMap, move_descendants};
use crate::broker::fs::journal::tree::{Base, FileView, Node, Tree};
use crate::broker::fs::mounts::Mounts;
use crate::broker::fs::sqlite;

/// Why a file cannot go back.
#[derive(Clone, PartialEq)]
pub enum Obstacle {
    Changed,
    /// Another connection has a lock on the database.
    InUse,
    Permanent,
    Damaged,
    Unreachable(String),
}

impl Display for Obstacle {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Changed => "changed by something else since",
            Self::InUse => "a database that another connection is using; close that or let it finish",
            Self::Permanent => "changed permanently, so its old content was not kept",
            Self::Damaged => "its old content in the undo journal is damaged",
            Self::Unreachable(reason) => reason,
        })
    }
}

/// A file that stands in the way, and how.
type Conflict = (PathBuf, Obstacle);

/// One entry's records, ready to be reverted.
pub struct EntryRecords {
    pub folder: Rc<Path>,
    pub lines: Vec<Line>,
    /// The old bytes of each modified file, with their offsets, by the offset of its [`Record::Modify`].
    old_bytes: HashMap<u64, Vec<(u64, StoredBytes)>>,
}

pub struct Planner<'a> {
    tree: Tree<'a>,
    /// The paths whose earlier records must be skipped, each with the cause.
    blocked: PathMap<Conflict>,
    /// The causes of the records that were skipped.
    pub conflicts: PathMap<Obstacle>,
    pub databases: Databases,
}

impl EntryRecords {
    pub fn new(folder: &Path, lines: Vec<Line>) -> Self {
        let mut old_bytes: HashMap<_, Vec<_>> = HashMap::new();
        for line in &lines {
            if let Record::OldBytes { of, offset, bytes } = &line.record {
                old_bytes.entry(*of).or_default().push((*offset, bytes.clone()));
            }
        }
        Self { folder: folder.into(), lines, old_bytes }
    }

    /// The old bytes that belong to a [`Record::Modify`].
    pub fn old_bytes(&self, modify: &Line) -> &[(u64, StoredBytes)] {
        modify.offset.and_then(|offset| self.old_bytes.get(&offset)).map_or(&[], Vec::as_slice)
    }

    /// What reverting the entry does to a database. `files` are the database's own file, and then its companions.
    fn change_to_database(&self, files: &[PathBuf]) -> DatabaseChange {
        let is_wal_header = |bytes: &StoredBytes| {
            let mut header = [0; _];
            bytes.read_into(&self.folder, 0, &mut header).is_ok() && sqlite::is_in_wal_mode(&header)
        };
        let changes_more = |line: &Line| match &line.record {
            Record::Modify { path, .. } if *path == files[0] => {
                self.old_bytes(line).iter().any(|(offset, bytes)| *offset == 0 && !is_wal_header(bytes))
            }
            Record::Create { path, .. } | Record::Remove { path, .. } | Record::Modify { path, .. } => {
                files.contains(path)
            }
            Record::Rename { from, to, .. } => files.iter().any(|file| file.starts_with(from) || file.starts_with(to)),
            _ => false,
        };
        if self.lines.iter().any(changes_more) { DatabaseChange::Any } else { DatabaseChange::WalPages }
    }

    /// The view of a removed file. Returns `None` if the entry has lost it.
    fn kept_file(&self, tree: &mut Tree, old: &Attributes, kept: &KeptFile) -> Option<Node> {
        if old.is_folder() {
            return Some(Node::Folder { attributes: *old, on_disk: None });
        }
        let linked = kept.link.as_ref().and_then(|name| {
            let link = self.folder.join(name);
            Some(tree.shared_view(&Metadata::from_just_metadata(link.symlink_metadata().ok()?), Base::Kept(link)))
        });
        linked.filter(|node| node.attributes().is_some_and(|now| now.looks_like(old))).or_else(|| {
            let patches =
                vec![(0, kept.copy.clone().filter(|copy| copy.is_intact(&self.folder))?, self.folder.clone())];
            Some(Node::file(FileView { attributes: *old, base: Base::Empty, patches, is_exact: true }))
        })
    }

    /// Reverts one record in `tree`, whatever is there. Returns false, and changes nothing, if old content is damaged.
    pub fn revert_in(&self, tree: &mut Tree, line: &Line) -> bool {
        match &line.record {
            Record::Create { path, .. } => tree.replace(path, Node::Absent),
            Record::Remove { path, old, kept } => match self.kept_file(tree, old, kept) {
                Some(node) => tree.replace(path, node),
                None => return false,
            },
            Record::Rename { from, to, .. } => tree.rename(to, from),
            Record::Modify { path, old } => {
                let old_bytes = self.old_bytes(line);
                if !old_bytes.iter().all(|(_, bytes)| bytes.is_intact(&self.folder)) {
                    return false;
                }
                if let Node::File(file) = tree.get(path) {
                    let mut file = file.borrow_mut();
                    file.patches.extend(old_bytes.iter().map(|(at, bytes)| (*at, bytes.clone(), self.folder.clone())));
                    file.is_exact |= old_bytes.iter().map(|(_, bytes)| bytes.len).sum::<u64>() >= old.size;
                }
                tree.set_attributes(path, *old);
            }
            Record::OldBytes { .. } | Record::OtherWriter { .. } | Record::Call { .. } | Record::End { .. } => {}
        }
        true
    }
}

impl<'a> Planner<'a> {
    pub fn new(mounts: &'a Mounts) -> Self {
        Self {
            tree: Tree::new(mounts),
            blocked: PathMap::new(),
            conflicts: PathMap::new(),
            databases: Databases::new(),
        }
    }

    /// Returns the indices of the lines to revert, in that order. Only lines that `is_selected` are looked at. Entries
    /// must be planned from the newest to the oldest.
    pub fn plan(
        &mut self,
        entry: &EntryRecords,
        is_selected: impl Fn(usize) -> bool,
        is_in_use: impl Fn(&Path, DatabaseChange) -> bool,
    ) -> Vec<usize> {
        let selected = || entry.lines.iter().enumerate().filter(|(index, _)| is_selected(*index));
        let mut databases = Vec::new();
        for (_, line) in selected() {
            let Record::End { path, state } = &line.record else { continue };
            if !self.tree.matches(path, state) {
                let conflict = self.conflict_at(path);
                self.blocked.entry(path.clone()).or_insert(conflict);
            }
            databases.extend(matches!(state, Fingerprint::File { is_database: true, .. }).then_some(path));
        }
        self.block_replacements(entry, selected().map(|(_, line)| line));
        for database in databases {
            self.check_database(database, entry, &is_in_use);
        }
        selected().rev().filter(|(_, line)| self.revert(entry, line)).map(|(index, _)| index).collect()
    }

    /// Leaves each file that has taken the place of one which cannot come back. Otherwise neither would be left.
    fn block_replacements<'l>(&mut self, entry: &EntryRecords, lines: impl Iterator<Item = &'l Line>) {
        let (mut removed, mut replacements) = (HashMap::new(), PathMap::new());
        for line in lines {
            let path = match &line.record {
                Record::Remove { path, old, kept } => {
                    removed.insert(path, (line.is_permanent, old, kept));
                    continue;
                }
                Record::Rename { from, to, .. } => {
                    move_descendants(&mut replacements, from, to);
                    let moved = replacements.remove(from);
                    replacements.extend(moved.map(|conflict| (to.clone(), conflict)));
                    to
                }
                Record::Create { path, .. } => path,
                _ => continue,
            };
            let obstacle = match removed.remove(path) {
                Some((true, ..)) => Obstacle::Permanent,
                Some((_, old, kept)) if entry.kept_file(&mut self.tree, old, kept).is_none() => Obstacle::Damaged,
                _ => continue,
            };
            replacements.insert(path.clone(), (path.clone(), obstacle));
        }
        self.blocked.extend(replacements);
    }

    /// A database and its companion files go back together or not at all.
    fn check_database(
        &mut self,
        database: &Path,
        entry: &EntryRecords,
        is_in_use: impl Fn(&Path, DatabaseChange) -> bool,
    ) {
        let files = Vec::from_iter(sqlite::all_files(database));
        let within_entry = |line: &Line| match (&line.record, line.is_permanent) {
            (Record::OtherWriter { path }, _) if files.contains(path) => Some((path.clone(), Obstacle::Changed)),
            (Record::Modify { path, .. } | Record::Remove { path, .. }, true) if files.contains(path) => {
                Some((path.clone(), Obstacle::Permanent))
            }
            _ => None,
        };
        let on_disk = match self.tree.get(database) {
            Node::File(file) => match &file.borrow().base {
                Base::Mounted { path, .. } => Some(path.clone()),
                _ => None,
            },
            _ => None,
        };
        let change = entry.change_to_database(&files);
        let unchecked = on_disk.filter(|path| self.databases.get(path) < Some(&change));
        // This comes last, as it waits for a database that is busy.
        let in_use = || unchecked.clone().filter(|path| is_in_use(path, change)).map(|path| (path, Obstacle::InUse));
        let blocked = files.iter().find_map(|file| self.blocked.get(file).cloned());
        let conflict = blocked.or_else(|| entry.lines.iter().find_map(within_entry)).or_else(in_use);
        match conflict {
            Some(conflict) => self.blocked.extend(files.into_iter().map(|file| (file, conflict.clone()))),
            None => self.databases.extend(unchecked.map(|path| (path, change))),
        }
    }

    /// Reverts a line in the view if it can be, and returns whether the files on disk need the same.
    fn revert(&mut self, entry: &EntryRecords, line: &Line) -> bool {
        let paths = match &line.record {
            Record::Create { path, .. } | Record::Remove { path, .. } | Record::Modify { path, .. } => vec![path],
            Record::Rename { from, to, .. } => vec![from, to],
            Record::OtherWriter { path } => {
                self.blocked.entry(path.clone()).or_insert((path.clone(), Obstacle::Changed));
                return false;
            }
            Record::OldBytes { .. } | Record::Call { .. } | Record::End { .. } => return false,
        };
        let blocked = paths.iter().flat_map(|path| path.ancestors()).find_map(|path| self.blocked.get(path).cloned());
        let checked = blocked.map_or_else(|| self.check(line), Err).and_then(|is_needed| {
            let is_intact = !is_needed || entry.revert_in(&mut self.tree, line);
            if is_intact { Ok(is_needed) } else { Err((paths[0].clone(), Obstacle::Damaged)) }
        });
        match (checked, &line.record) {
            (Ok(is_needed), Record::Rename { from, to, .. }) => {
                move_descendants(&mut self.blocked, to, from);
                is_needed
            }
            (Ok(is_needed), _) => is_needed,
            (Err(conflict), record) => {
                // A folder that cannot be removed yet may still take back the files that it once had.
                if !matches!(record, Record::Create { is_folder: true, .. }) {
                    for path in paths {
                        self.blocked.entry(path.clone()).or_insert(conflict.clone());
                    }
                }
                self.conflicts.entry(conflict.0).or_insert(conflict.1);
                false
            }
        }
    }

    /// Checks that the view is as the line's change left it. Returns false if the change needs no reverting.
    fn check(&mut self, line: &Line) -> Result<bool, Conflict> {
        match &line.record {
            Record::Remove { path, .. } | Record::Modify { path, .. } if line.is_permanent => {
                Err((path.clone(), Obstacle::Permanent))
            }
            // The server may have died between removing a temporary file and voiding this record.
            Record::Create { path, .. } if matches!(self.tree.get(path), Node::Absent) => Ok(false),
            Record::Create { path, is_folder } => {
                self.check_present(path, *is_folder)?;
                let child = if *is_folder { self.tree.children(path).into_iter().next() } else { None };
                let cause = |child: PathBuf| self.blocked.get(&child).cloned().unwrap_or((child, Obstacle::Changed));
                child.map_or(Ok(true), |child| Err(cause(child)))
            }
            Record::Remove { path, old, .. } if old.is_folder() && self.check_present(path, true).is_ok() => Ok(false),
            Record::Remove { path, .. } => self.check_vacant(path).map(|()| true),
            Record::Rename { from, to, old } => {
                self.check_present(to, old.is_folder())?;
                // On a file system that ignores case, a name that differs only in case seems to be taken.
                let is_same_file = self.tree.get(from).attributes() == self.tree.get(to).attributes()
                    && from.as_os_str().eq_ignore_ascii_case(to);
                if is_same_file { Ok(true) } else { self.check_vacant(from).map(|()| true) }
            }
            Record::Modify { path, old } => self.check_present(path, old.is_folder()).map(|()| true),
            _ => Ok(false),
        }
    }

    fn check_present(&mut self, path: &Path, is_folder: bool) -> Result<(), Conflict> {
        match self.tree.get(path).attributes() {
            Some(found) if found.is_folder() == is_folder => Ok(()),
            _ => Err(self.conflict_at(path)),
        }
    }

    /// Checks that a file can be put at `path`.
    fn check_vacant(&mut self, path: &Path) -> Result<(), Conflict> {
        match self.tree.get(path) {
            Node::Absent => self.check_present(path.parent().unwrap_or(path), true),
            _ => Err(self.conflict_at(path)),
        }
    }

    fn conflict_at(&mut self, path: &Path) -> Conflict {
        match self.tree.get(path) {
            Node::Unreachable(reason) => (path.into(), Obstacle::Unreachable(reason)),
            _ => (path.into(), Obstacle::Changed),
        }
    }
}
