//! Works out what an entry has left behind when it ends: the state of each file, by which a later undo can tell whether
//! something else has changed it, and the summary of its changes. Every function blocks.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::format::{Attributes, ChangeKind, FileChange, FileTime, Fingerprint, Header, Purpose, Record, Summary, now};
use super::last_states;
use super::log::{self, Line, Log, Status};
use super::net_changes::{NetChanges, group};
use super::space::measure;
use super::tree::{Base, Node, Tree};
use crate::broker::fs::mounts::Mounts;
use crate::broker::fs::sqlite;
use crate::broker::host_paths::FileId;

pub struct Ending {
    /// The entry's last records: a [`Record::End`] or [`Record::OtherWriter`] for each path that it leaves.
    pub records: Vec<Record>,
    pub changes: Vec<(ChangeKind, FileChange)>,
}

impl Ending {
    /// `is_ours` says whether the entry's writer was the last to change a file, given its attributes and change time.
    pub fn new(net: &NetChanges, mounts: &Mounts, is_ours: impl Fn(FileId, &Attributes, FileTime) -> bool) -> Self {
        let (mut tree, mut records, mut databases) = (Tree::new(mounts), Vec::new(), BTreeSet::new());
        let mut attributes = std::collections::HashMap::new();
        for (path, file) in &net.present {
            let node = tree.get(path);
            attributes.extend(node.attributes().map(|found| (path.as_path(), found)));
            let is_as_left = match &node {
                Node::File(view) => match (&view.borrow().base, view.borrow().attributes) {
                    (Base::Mounted { id, changed, .. }, found) => !file.is_folder && is_ours(*id, &found, *changed),
                    _ => false,
                },
                _ => file.is_folder,
            };
            let state = tree.fingerprint(path, file.may_be_written());
            let is_database = matches!(state, Some(Fingerprint::File { is_database: true, .. }));
            databases.extend(if is_database { Some(path.clone()) } else { sqlite::database_of(path) });
            records.extend(state.clone().map(|state| Record::End { path: path.clone(), state }));
            // A new file that has gone again holds nobody's work, and its absence needs no reverting.
            let has_other_writer = if state.is_some() { !is_as_left } else { !file.is_new() };
            if has_other_writer {
                records.push(Record::OtherWriter { path: path.clone() });
            }
        }
        for database in databases {
            records.extend(rest_of_database(&database, net, &mut tree));
        }
        Self { records, changes: net.list(|path| attributes.get(path).copied()) }
    }

    /// For an entry whose writer has died. A file that is not as the writer last left it is another's, unless it
    /// changed within `last_change`, the times of the change that the writer died in.
    pub fn after_crash(folder: &Path, log: &Log, last_change: &Range<FileTime>) -> io::Result<(Header, Self)> {
        let (mut header, mut lines) = log::read(folder)?;
        let mounts = Mounts::of_folders(header.mounts.iter().map(|it| (&it.source, &it.point)));
        let mut tree = Tree::new(&mounts);
        // The last change may not have been made. If it is a rename over a file, it has two records.
        for _ in 0..2 {
            let is_change = |line: &Line| !matches!(line.record, Record::OldBytes { .. } | Record::Call { .. });
            let Some(last) = lines.iter().rposition(is_change) else { break };
            if is_made(&lines[last], &lines[..last], &mut tree) {
                break;
            }
            lines.remove(last).offset.map_or(Ok(()), |offset| log.set_status(offset, Status::Void))?;
        }
        for line in &lines {
            if let Record::Call { label } = &line.record {
                header.step.label = label.clone();
            }
        }
        let states = last_states::read(folder);
        let is_ours = |_, found: &Attributes, changed| {
            let mut left_as = states.get(&found.inode).into_iter().flatten();
            left_as.any(|state| state.looks_like(found)) || last_change.contains(&changed)
        };
        Ok((header, Self::new(&NetChanges::of(&lines), &mounts, is_ours)))
    }

    /// The summary of the entry in `folder`, as that of a step.
    pub fn summary(&self, folder: &Path, header: Header) -> Summary {
        let (own_bytes, shared_bytes) = measure(folder);
        let (changes, purpose) = (group(self.changes.clone()), Purpose::Step);
        Summary {
            header,
            ended: now(),
            purpose,
            reverts: None,
            was_interrupted: false,
            changes,
            own_bytes,
            shared_bytes,
        }
    }
}

/// Whether the change that `line` describes was made. It is the last change, and `earlier` are the lines before it.
fn is_made(line: &Line, earlier: &[Line], tree: &mut Tree) -> bool {
    let mut is_still_at = |path: &Path, old: &Attributes| {
        let is_same = |now: Attributes| now.inode == old.inode && (old.is_folder() || now.modified == old.modified);
        tree.get(path).attributes().is_some_and(is_same)
    };
    match (&line.record, earlier.last().map(|line| &line.record)) {
        (Record::Create { path, .. }, Some(Record::Remove { path: replaced, old, .. }))
            if replaced == path && !old.is_folder() && is_still_at(path, old) =>
        {
            false
        }
        (Record::Create { path, .. }, _) => tree.get(path).attributes().is_some(),
        (Record::Remove { path, old, .. } | Record::Rename { from: path, old, .. }, _) => !is_still_at(path, old),
        _ => true,
    }
}

/// A database and its `-journal` and `-wal` files are reverted as one. So this notes those that the entry left alone.
fn rest_of_database(database: &Path, net: &NetChanges, tree: &mut Tree) -> Vec<Record> {
    if !matches!(tree.fingerprint(database, false), Some(Fingerprint::File { is_database: true, .. })) {
        return Vec::new();
    }
    let end = |path: PathBuf| {
        let state = tree.fingerprint(&path, true).filter(|state| !matches!(state, Fingerprint::File { size: 0, .. }));
        Record::End { path, state: state.unwrap_or(Fingerprint::Empty) }
    };
    sqlite::files_with_data(database).filter(|path| !net.present.contains_key(path)).map(end).collect()
}
