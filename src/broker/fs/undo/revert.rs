//! Reverts records of the undo journal on the mounts themselves. `plan.rs` has chosen the records. Every method blocks.
//!
//! A journal *entry* holds one call's changes to files, and each *line* of its log is the record of one change.
//!
//! A file that was changed in place is restored in place, so that its inode and its hard links stay valid, and so do
//! the descriptors that earlier copies of the session (its checkpoints) have for it.

use std::ffi::{OsStr, OsString};
use std::fs::{File, FileTimes, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};

use super::host_files::{open, root_of};
use super::plan::EntryRecords;
use crate::broker::fs::journal::format::{Attributes, FileKind, FileTime, KeptFile, Record, StoredBytes};
use crate::broker::fs::journal::log::{Line, Log, Status};
use crate::broker::fs::journal::recorder::Recorder;
use crate::broker::fs::journal::recording::Intent;
use crate::broker::fs::mounts::Mounts;
use crate::broker::fs::root::{Root, Target};
use crate::broker::fs::sqlite;
use crate::broker::fs::writer::TemporaryFile;
use crate::broker::host_paths::{FileId, id_of};

const COPY_CHUNK_BYTES: u64 = 8 << 20;

pub struct Reverter<'a> {
    pub mounts: &'a Mounts,
    pub recorder: &'a Recorder,
    pub entry: &'a EntryRecords,
    /// The entry's log, if the reverting gets no entry of its own. Each line is then marked there as soon as it is
    /// reverted, so that it is not reverted twice after a crash.
    pub log_to_mark: Option<&'a Log>,
    /// Whether the entry will be kept. A removed file then comes back as a copy, because writes through a hard link
    /// would also change the entry's old content.
    pub is_entry_kept: bool,
}

fn system_time((seconds, nanos): FileTime) -> SystemTime {
    let whole = Duration::from_secs(seconds.unsigned_abs());
    let time = if seconds < 0 { UNIX_EPOCH.checked_sub(whole) } else { UNIX_EPOCH.checked_add(whole) };
    time.unwrap_or(UNIX_EPOCH) + Duration::from_nanos(nanos.unsigned_abs())
}

/// Gives `file` its old mode and times. Only a file's owner may set those, so a lack of permission is no error.
fn set_mode_and_times(file: &File, old: &Attributes) -> io::Result<()> {
    let times = FileTimes::new().set_accessed(system_time(old.accessed)).set_modified(system_time(old.modified));
    match file.set_times(times).and_then(|()| file.set_permissions(Permissions::from_mode(old.mode))) {
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => Ok(()),
        outcome => outcome,
    }
}

/// Gives a file that was made anew its old owner and extended attributes, as far as the system allows.
fn set_owner_and_xattrs(file: &File, kept: &KeptFile) {
    kept.owner.iter().for_each(|&(user, group)| drop(fchown(file, Some(user), Some(group))));
    for (name, value) in &kept.xattrs {
        if let (Ok(name), Ok(value)) = (hex::decode(name), hex::decode(value)) {
            let _ = xattr::FileExt::set_xattr(file, OsStr::from_bytes(&name), &value);
        }
    }
}

impl Reverter<'_> {
    /// Reverts the lines with these indices, and adds the files that it restores in place to `restored`. An error comes
    /// with the path that failed.
    pub fn revert(&self, indices: &[usize], restored: &mut Vec<FileId>) -> Result<(), (PathBuf, io::Error)> {
        for line in indices.iter().map(|index| &self.entry.lines[*index]) {
            self.note_progress();
            let (path, outcome) = match &line.record {
                Record::Create { path, is_folder } => {
                    (path, self.with_target(path, |_, it| self.recorder.remove(it, *is_folder)))
                }
                Record::Remove { path, old, kept } => {
                    (path, self.with_target(path, |root, it| self.bring_back(root, it, old, kept)))
                }
                Record::Rename { from, to, .. } => {
                    (to, self.with_target(to, |_, to| self.with_target(from, |_, from| self.recorder.rename(to, from))))
                }
                Record::Modify { path, old } => (
                    path,
                    self.with_target(path, |_, it| self.restore_in_place(it, old, line).map(|id| restored.push(id))),
                ),
                _ => continue,
            };
            outcome.map_err(|error| (path.clone(), error))?;
            if let Some((log, offset)) = self.log_to_mark.zip(line.offset) {
                log.set_status(offset, Status::Void).map_err(|error| (path.clone(), error))?;
            }
        }
        Ok(())
    }

    /// Moves the log's time. After a crash, a file that changed later than the log counts as another program's work.
    fn note_progress(&self) {
        self.log_to_mark.iter().for_each(|log| log.set_rolling_back());
    }

    fn with_target<T>(&self, path: &Path, act: impl FnOnce(&Root, &Target) -> io::Result<T>) -> io::Result<T> {
        let (root, inner) = root_of(self.mounts, path)?;
        act(&root, &root.target_to_change(inner)?)
    }

    /// Passes `bytes` to `write` in chunks, each with its offset.
    fn copy_out(&self, bytes: &StoredBytes, mut write: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut chunk = Vec::new();
        for offset in (0..bytes.len).step_by(COPY_CHUNK_BYTES as usize) {
            chunk.resize((bytes.len - offset).min(COPY_CHUNK_BYTES) as usize, 0);
            bytes.read_into(&self.entry.folder, offset, &mut chunk)?;
            self.note_progress();
            write(offset, &chunk)?;
        }
        Ok(())
    }

    fn bring_back(&self, root: &Root, target: &Target, old: &Attributes, kept: &KeptFile) -> io::Result<()> {
        let (dir, path, create) =
            (&target.checked.dir, &target.checked.path, Intent::Create { target, is_folder: false });
        let is_unchanged = |name: &&String| {
            let meta = self.entry.folder.join(name).symlink_metadata();
            meta.is_ok_and(|meta| Attributes::of(&Metadata::from_just_metadata(meta)).looks_like(old))
        };
        let link = kept.link.as_ref().filter(is_unchanged);
        if let Some(name) = link.filter(|_| !self.is_entry_kept || old.kind != FileKind::File) {
            let entry = Dir::open_ambient_dir(&self.entry.folder, ambient_authority())?;
            match self.recorder.record(Intent::Link(target), || entry.hard_link(name, dir, path)) {
                Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
                outcome => return outcome,
            }
        }
        match (old.kind, link, &kept.copy) {
            (FileKind::Folder, ..) => {
                self.recorder.make_folder(target)?;
                let folder = open(target, false)?;
                set_owner_and_xattrs(&folder, kept);
                self.recorder.set_metadata(&folder, || set_mode_and_times(&folder, old))
            }
            (FileKind::Symlink, _, Some(bytes)) => {
                let mut link_target = Vec::new();
                self.copy_out(bytes, |_, chunk| link_target.write_all(chunk))?;
                self.recorder.record(create, || dir.symlink_contents(OsString::from_vec(link_target), path))
            }
            (_, link, copy) => {
                let inner = target.host_path.strip_prefix(root.source()).map_err(io::Error::other)?;
                let temporary = TemporaryFile::create_in(root, inner.parent().unwrap_or(inner))?;
                match (link, copy) {
                    (Some(name), _) => {
                        let mut linked = File::open(self.entry.folder.join(name))?;
                        io::copy(&mut linked, &mut &temporary.file)?;
                        set_owner_and_xattrs(&temporary.file, &KeptFile::with_attributes_of(&linked)?);
                    }
                    (None, Some(bytes)) => {
                        self.copy_out(bytes, |offset, chunk| temporary.file.write_all_at(chunk, offset))?;
                        set_owner_and_xattrs(&temporary.file, kept);
                    }
                    (None, None) => return Err(io::Error::other("the undo journal no longer has it")),
                }
                set_mode_and_times(&temporary.file, old)?;
                self.note_progress();
                temporary.rename_to(target, self.recorder)
            }
        }
    }

    /// Reverts the [`Record::Modify`] in `line`, and returns the file's inode.
    fn restore_in_place(&self, target: &Target, old: &Attributes, line: &Line) -> io::Result<FileId> {
        let now = Attributes::of(&target.checked.dir.symlink_metadata(&target.checked.path)?);
        let old_bytes = self.entry.old_bytes(line);
        let has_new_content = !old.is_folder() && (!old_bytes.is_empty() || now.size != old.size);
        let file = match open(target, has_new_content) {
            // The change that is being reverted took away the server's access to the file.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let mode = cap_std::fs::Permissions::from_std(Permissions::from_mode(now.mode | 0o600));
                let allow = || target.checked.dir.set_permissions(&target.checked.path, mode);
                self.recorder.record(Intent::SetMode(target), allow)?;
                open(target, has_new_content)?
            }
            opened => opened?,
        };
        if has_new_content {
            let database_header = sqlite::read_header(&file);
            // The size comes first, as cutting a file frees room on a full disk.
            self.recorder.set_len(&file, old.size)?;
            for (start, bytes) in old_bytes {
                self.copy_out(bytes, |offset, chunk| self.write(&file, start + offset, chunk))?;
            }
            // Open connections to an SQLite database drop their caches only if its counters move forward.
            if let Some((before, restored)) = database_header.zip(sqlite::read_header(&file))
                && let Some(header) = sqlite::with_counters_past(restored, &before)
            {
                self.write(&file, 0, &header)?;
            }
        }
        self.recorder.set_metadata(&file, || set_mode_and_times(&file, old))?;
        Ok(id_of(&file.metadata()?))
    }

    fn write(&self, file: &File, start: u64, bytes: &[u8]) -> io::Result<()> {
        let intent = Intent::Modify { file, start, end: start + bytes.len() as u64 };
        self.recorder.record(intent, || file.write_all_at(bytes, start))
    }
}
