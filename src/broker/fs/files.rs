//! Operations on the files of a mount. All of them block, and cap-std keeps each beneath the mount.

use std::fs::{File, FileTimes};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, UNIX_EPOCH};

use cap_std::fs::{Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::listings::dirents;
use super::mounts::Mount;
use super::root::Root;
use crate::broker::answer::Answer;
use crate::broker::descriptors::Descriptor;
use crate::broker::host_paths::{FileId, id_of};
use crate::broker::refusal::Refusal;
use crate::wire::{FolderEntries, HandleAction, PathAction, SetAttributes};

/// The most that one read returns.
const MAX_READ: usize = 4 << 20;
/// A guest can look at no more than these in the moment for which it keeps a listing.
const MAX_SUBFOLDERS: usize = 48;
/// How every SQLite database begins.
const SQLITE_HEADER: &[u8] = b"SQLite format 3\0";

pub struct OpenFile {
    pub(super) file: File,
    pub(super) id: FileId,
    /// Whether its mount is writable. The kernel allows some changes even through a read-only descriptor.
    pub(super) changeable: bool,
    pub(super) opened: Opened,
    /// How many writes have been made through this descriptor, by the guest that opened it and by all its copies.
    pub(super) writes: AtomicU64,
    root: Arc<Root>,
    _descriptor: Descriptor,
}

/// How a file was opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct Opened {
    /// The mount's, in the guest.
    pub point: String,
    /// Within the mount.
    pub path: String,
    pub read: bool,
    pub write: bool,
    pub append: bool,
}

pub enum Content {
    /// Some of a file's bytes, and the size of the whole.
    File(Vec<u8>, u64),
    Folder(FolderEntries),
}

fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

fn describe(meta: &Metadata) -> Value {
    // A double holds today's time to a microsecond, and not to a nanosecond.
    let millis = |seconds: i64, nanos: i64| (seconds as f64 * 1e6 + (nanos / 1000) as f64) / 1e3;
    json!({
        "mode": meta.mode(), "size": meta.len(), "ino": meta.ino() & ((1 << 53) - 1), "nlink": meta.nlink(),
        "atime": millis(meta.atime(), meta.atime_nsec()),
        "mtime": millis(meta.mtime(), meta.mtime_nsec()),
        "ctime": millis(meta.ctime(), meta.ctime_nsec()),
    })
}

pub fn read_at(file: &File, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len);
    while bytes.len() < len {
        let at = offset.saturating_add(bytes.len() as u64);
        if rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), at)? == 0 {
            break;
        }
    }
    bytes.truncate(len);
    Ok(bytes)
}

/// See [`PathAction::Trace`].
fn trace(root: &Root, path: &str) -> Value {
    let mut folders = 0;
    for (end, _) in path.match_indices('/') {
        match root.symlink_metadata(&path[..end]) {
            Ok(meta) if meta.is_dir() => folders += 1,
            found => return step_of_trace(folders, found),
        }
    }
    step_of_trace(folders, root.symlink_metadata(path))
}

/// See [`PathAction::TraceAndList`].
fn trace_and_list(root: &Root, path: &str) -> Answer {
    let (mut value, mut subfolders) = (trace(root, path), serde_json::Map::new());
    let is_folder = value["folders"] == path.matches('/').count()
        && value["stat"]["mode"].as_u64().is_some_and(|mode| FileType::from_raw_mode(mode as _) == FileType::Directory);
    let Some(entries) = is_folder.then(|| root.read_dir(path).ok()).flatten() else {
        return Answer::value(value);
    };
    let entries = entries.inspect(|entry| {
        if subfolders.len() < MAX_SUBFOLDERS
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && let (Ok(name), Ok(meta)) = (entry.file_name().into_string(), entry.metadata())
        {
            subfolders.insert(name, describe(&meta));
        }
    });
    let blob = dirents(entries).unwrap_or_default().into();
    value["subfolders"] = subfolders.into();
    Answer { value, blob }
}

fn step_of_trace(folders: usize, found: io::Result<Metadata>) -> Value {
    match found {
        Ok(meta) => json!({"folders": folders, "stat": describe(&meta)}),
        Err(error) => json!({"folders": folders, "code": Refusal::from(error).code}),
    }
}

fn disk_usage(file: &File) -> io::Result<Answer> {
    let disk = rustix::fs::fstatvfs(file)?;
    let [total, free, available] =
        [disk.f_blocks, disk.f_bfree, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    Ok(Answer::value(json!({"total": total, "free": free, "available": available})))
}

fn change(root: &Root, file: &File, SetAttributes { size, mode, atime, mtime }: SetAttributes) -> io::Result<Answer> {
    mode.map_or(Ok(()), |_| root.check_may_change_mode(file))?;
    size.map_or(Ok(()), |size| file.set_len(size))?;
    // No setuid, setgid or sticky bit.
    mode.map_or(Ok(()), |mode| file.set_permissions(PermissionsExt::from_mode(mode & 0o777)))?;
    let time = |millis: f64| {
        let span = Duration::from_micros((millis.abs() * 1e3).round() as u64);
        if millis < 0.0 { UNIX_EPOCH.checked_sub(span) } else { UNIX_EPOCH.checked_add(span) }
            .ok_or(errno(libc::EINVAL))
    };
    let times = atime.map(time).transpose()?.into_iter().fold(FileTimes::new(), FileTimes::set_accessed);
    file.set_times(mtime.map(time).transpose()?.into_iter().fold(times, FileTimes::set_modified))?;
    Ok(Answer::default())
}

impl Mount {
    pub fn open(
        &self,
        path: &str,
        read: bool,
        write: bool,
        append: bool,
        descriptor: Descriptor,
    ) -> io::Result<OpenFile> {
        let root = self.root(write || append)?;
        let file = root.open_file(path, OpenOptions::new().read(read).write(write).append(append))?;
        let (id, changeable) = (id_of(&file.metadata()?), self.writable);
        let opened = Opened { point: self.point.clone(), path: path.into(), read, write, append };
        Ok(OpenFile { file, id, changeable, opened, writes: 0.into(), root, _descriptor: descriptor })
    }

    /// For any action but opening.
    pub fn act(&self, path: &str, action: PathAction) -> io::Result<Answer> {
        use PathAction::*;
        let root = match (self.root(!action.is_read_only()), &action) {
            // Until its first write, the data folder is shown as empty.
            (Err(error), List | Entries) if error.kind() == ErrorKind::NotFound && path.is_empty() => {
                return Ok(Answer::value(json!([])));
            }
            // It will be made on the disk of the nearest folder that exists.
            (Err(error), DiskUsage) if error.kind() == ErrorKind::NotFound && path.is_empty() => {
                return disk_usage(&File::open(self.source.ancestors().find(|folder| folder.exists()).ok_or(error)?)?);
            }
            (root, _) => root?,
        };
        let done = |()| Answer::default();
        Ok(match action {
            Stat => Answer::value(describe(&root.symlink_metadata(path)?)),
            Trace => Answer::value(trace(&root, path)),
            TraceAndList => trace_and_list(&root, path),
            Entries => Answer::blob(dirents(root.read_dir(path)?)?),
            List => {
                let names = root.read_dir(path)?.filter_map(|entry| entry.file_name().into_string().ok());
                Answer::value(names.collect::<Vec<_>>())
            }
            ReadLink => Answer::value(self.link_target(&root, path)?),
            DiskUsage => disk_usage(&root.open_file(path, OpenOptions::new().read(true))?)?,
            Open { .. } => return Err(errno(libc::EINVAL)),
            Create { mode } => {
                let file = root
                    .entry_to_change(path)?
                    .open(OpenOptions::new().write(true).create_new(true).mode(mode & 0o777))?;
                Answer::value(describe(&Metadata::from_file(&file)?))
            }
            MakeFolder => root.entry_to_change(path).and_then(|entry| entry.dir.create_dir(entry.path)).map(done)?,
            Remove => root.entry_to_move(path).and_then(|entry| entry.dir.remove_file(entry.path)).map(done)?,
            RemoveFolder if Path::new(path).file_name().is_none() => return Err(errno(libc::EBUSY)),
            RemoveFolder => root.entry_to_move(path).and_then(|entry| entry.dir.remove_dir(entry.path)).map(done)?,
            Rename { to } => {
                let (from, to) = (root.entry_to_move(path)?, root.entry_to_move(to)?);
                from.dir.rename(from.path, &to.dir, to.path).map(done)?
            }
            SetAttributes(wanted) => {
                let resizes = wanted.size.is_some();
                change(&root, &root.open_file(path, OpenOptions::new().read(!resizes).write(resizes))?, wanted)?
            }
        })
    }

    /// A link's target as the guest should see it. One that leaves the mount is not revealed.
    fn link_target(&self, root: &Root, path: &str) -> io::Result<String> {
        let target = root.entry(path).and_then(|link| link.dir.read_link_contents(link.path))?;
        if let Ok(inside) = target.strip_prefix(&self.source) {
            return Ok(Path::new(&self.point).join(inside).to_string_lossy().into());
        }
        match root.metadata(path) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(error),
            _ => Ok(target.to_string_lossy().into()),
        }
    }

    /// Whether `open` is still at the path by which it was opened.
    pub(super) fn has(&self, open: &OpenFile) -> bool {
        let at_path = self.root(false).and_then(|root| root.metadata(&open.opened.path));
        at_path.is_ok_and(|meta| (meta.dev(), meta.ino()) == open.id)
    }

    /// A folder's files and folders, or up to `limit` bytes of a file from `offset`.
    pub fn read(&self, path: &str, offset: u64, limit: usize) -> io::Result<Content> {
        let root = match self.root(false) {
            Err(error) if error.kind() == ErrorKind::NotFound && path.is_empty() => {
                return Ok(Content::Folder(Vec::new()));
            }
            root => root?,
        };
        let path = root.follow(path);
        let file = root.open_file(&path, OpenOptions::new().read(true))?;
        let meta = file.metadata()?;
        if meta.is_file() {
            let len = meta.len().saturating_sub(offset).min(limit as u64);
            return Ok(Content::File(read_at(&file, offset, len as usize)?, meta.len()));
        }
        let entries = root.read_dir(&path)?.filter_map(|entry| {
            let mut meta = entry.metadata().ok()?;
            if meta.is_symlink() {
                meta = root.metadata(root.follow(path.join(entry.file_name()))).ok()?;
            }
            let name = entry.file_name().into_string().ok().filter(|_| meta.is_file() || meta.is_dir())?;
            Some((name, (!meta.is_dir()).then_some(meta.len())))
        });
        Ok(Content::Folder(entries.collect()))
    }

    /// A regular file, to be read from start to end.
    pub fn open_to_read(&self, path: &str) -> io::Result<File> {
        let root = self.root(false)?;
        let file = root.open_file(root.follow(path), OpenOptions::new().read(true))?;
        if file.metadata()?.is_dir() { Err(errno(libc::EISDIR)) } else { Ok(file) }
    }
}

impl OpenFile {
    /// SQLite expects others to write its files, and reads them again under a lock before it writes.
    pub(super) fn is_database(&self) -> bool {
        read_at(&self.file, 0, SQLITE_HEADER.len()).is_ok_and(|start| start == SQLITE_HEADER)
    }

    /// For the actions that concern the file alone, and not the guest's locks.
    pub fn act(&self, action: HandleAction, blob: &[u8]) -> io::Result<Answer> {
        if let HandleAction::Write { .. } | HandleAction::SetAttributes(_) = action {
            self.root.check_in_place()?;
        }
        match action {
            HandleAction::Stat => Ok(Answer::value(describe(&Metadata::from_file(&self.file)?))),
            HandleAction::Read { offset, len } => Ok(Answer::blob(read_at(&self.file, offset, len.min(MAX_READ))?)),
            HandleAction::Write { offset } => Ok(Answer::value(self.file.write_at(blob, offset)?)),
            HandleAction::SetAttributes(_) if !self.changeable => Err(errno(libc::EROFS)),
            HandleAction::SetAttributes(wanted) => change(&self.root, &self.file, wanted),
            HandleAction::Sync => self.file.sync_data().map(|()| Answer::default()),
            HandleAction::Lock(_) | HandleAction::TestLock(_) | HandleAction::LockWhole(_) | HandleAction::Close => {
                Err(errno(libc::EINVAL))
            }
        }
    }
}
