//! The files of mounts that one guest has open.
//!
//! A guest's Python goes on from what it knew of a file at the end of its last call, also in a copy of the guest (a
//! checkpoint, a fork or a resumed save). A handle is *stale* when that knowledge is wrong, in one of two ways:
//!
//! - It has *lost its lock*, as locks are not copied. It can then be closed, and little else.
//! - It is *outdated*: something else has changed the file, so the handle's offset and buffers no longer fit. It can
//!   still be read, and not written.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::files::OpenFile;
use super::files::Opened;
use super::journal::recorder::Recorder;
use super::locks::Locks;
use super::mounts::Mount;
use super::sqlite;
use super::stamp::{Difference, Stamp};
use crate::blocking::blocking;
use crate::broker::answer::Answer;
use crate::broker::descriptors::Descriptors;
use crate::broker::host_paths::FileId;
use crate::broker::refusal::Refusal;
use crate::wire::{HandleAction, Lock, LockKind, SetAttributes};

const MAX_NAMED: usize = 5;

pub struct Handles {
    pub open: HashMap<u32, Handle>,
    locks: Arc<Mutex<Locks>>,
    /// Files are opened one at a time, so that their number is known.
    opening: Arc<Semaphore>,
}

#[derive(Clone)]
pub struct Handle {
    pub file: Arc<OpenFile>,
    pub has_lost_lock: bool,
    pub is_outdated: bool,
    /// The file's state at the end of the guest's last call. None once the guest has written to it again.
    pub stamp: Option<Stamp>,
    /// How many of [`OpenFile::writes`] this guest knows of. A stamp alone could miss a write, as file times are
    /// coarse.
    writes_seen: u64,
    /// Whether the file was an SQLite database at the end of the last call.
    is_database: bool,
}

impl Handle {
    pub fn new(file: OpenFile) -> Self {
        Self {
            file: file.into(),
            has_lost_lock: false,
            is_outdated: false,
            stamp: None,
            writes_seen: 0,
            is_database: false,
        }
    }

    /// Whether another copy of the guest has written through the same descriptor.
    fn has_missed_writes(&self) -> bool {
        self.file.writes.load(Relaxed) != self.writes_seen
    }

    /// Takes note of a change that the guest did not make. A log may have several writers. Blocks.
    pub fn note_outside_change(&mut self, difference: Difference) {
        let Opened { write, append, .. } = self.file.opened;
        match difference {
            Difference::TextAppended if append => {}
            Difference::None if append || !self.has_missed_writes() => {}
            _ => self.is_outdated |= write && !self.file.is_database(),
        }
        self.writes_seen = self.file.writes.load(Relaxed);
    }

    /// Blocks.
    fn record_stamp(&mut self) {
        (self.stamp, self.is_database) = (Stamp::of(&self.file.file).ok(), self.file.is_database());
        // Another copy may have written during the call.
        self.note_outside_change(Difference::None);
    }

    /// Blocks.
    fn compare_with_stamp(&mut self) {
        let difference = self.stamp.as_ref().map_or(Ok(Difference::None), |stamp| stamp.difference_of(&self.file.file));
        self.note_outside_change(difference.unwrap_or(Difference::Changed));
    }
}

impl Handles {
    pub fn new() -> Self {
        Self { open: HashMap::new(), locks: Arc::default(), opening: Semaphore::new(1).into() }
    }

    /// Copies the handles for a copy of the guest. Both share the open files, so closing one in a call that is undone
    /// is undone too.
    pub fn copy(&self) -> Self {
        let locks = self.locks.lock();
        let locked: Vec<_> = self.open.values().map(|handle| &handle.file).filter(|file| locks.has(file)).collect();
        let mut open = self.open.clone();
        for Handle { file, has_lost_lock, .. } in open.values_mut() {
            let (point, path) = (&file.opened.point, &file.opened.path);
            *has_lost_lock |= locked.iter().any(|locked| locked.id == file.id || is_companion(point, path, locked));
        }
        Self { open, ..Self::new() }
    }

    /// At the end of a call: records the state of each file.
    pub async fn record_stamps(&mut self) {
        self.update_each(Handle::record_stamp).await;
    }

    /// Before a call, and after a rollback: finds the files that have changed since. Returns whether any handle has
    /// become outdated.
    pub async fn compare_with_stamps(&mut self) -> bool {
        let outdated = |handles: &Self| handles.open.values().filter(|handle| handle.is_outdated).count();
        let before = outdated(self);
        self.update_each(Handle::compare_with_stamp).await;
        outdated(self) > before
    }

    /// Tells the handles of a checkpoint's copy that an undo or a rollback has taken back the writes to these files.
    pub fn forget_writes_to(&mut self, restored: &[FileId]) {
        for handle in self.open.values_mut().filter(|handle| restored.contains(&handle.file.id)) {
            handle.writes_seen = handle.file.writes.load(Relaxed);
        }
    }

    /// Lets `recorder` keep this guest's locks for a rollback.
    pub fn register_locks(&self, recorder: &Recorder) {
        recorder.register_locks(&self.locks);
    }

    /// The paths of the databases on which the guest has a lock, as code sees them.
    pub fn locked_databases(&self) -> BTreeSet<String> {
        let databases = self.open.values().filter(|handle| handle.is_database).map(|handle| &handle.file);
        let locked = databases.filter(|file| self.locks.lock().has(file));
        locked.map(|file| format!("{}/{:.200}", file.opened.point, file.opened.path)).take(MAX_NAMED).collect()
    }

    async fn update_each(&mut self, update: fn(&mut Handle)) {
        if self.open.is_empty() {
            return;
        }
        let mut open = self.open.clone();
        let updating = tokio::task::spawn_blocking(move || {
            open.values_mut().for_each(update);
            open
        });
        // It fails only when the server is ending.
        if let Ok(open) = updating.await {
            self.open = open;
        }
    }

    /// Names the stale handles.
    pub fn notes_on_stale(&self) -> Vec<String> {
        let note = |words: &str, is_meant: fn(&&Handle) -> bool| {
            let opened = self.open.values().filter(is_meant).map(|handle| &handle.file.opened);
            let paths: BTreeSet<_> = opened.map(|opened| format!("{}/{:.200}", opened.point, opened.path)).collect();
            let named: Vec<_> = paths.into_iter().take(MAX_NAMED).collect();
            (!named.is_empty()).then(|| format!("{words}: {}.", named.join(", ")))
        };
        let without_lock = note(
            "The session's file locks were released, so these must be closed and opened again before they are used, \
             and any SQLite transaction on them is lost",
            |handle| handle.has_lost_lock,
        );
        let outdated = note(
            "These open files have been changed by something else, or by a call that was undone, so writing to them raises \
             OSError until they are opened again",
            |handle| handle.is_outdated && !handle.has_lost_lock,
        );
        without_lock.into_iter().chain(outdated).collect()
    }

    /// Refuses a change to the `-journal`, `-wal` or `-shm` file of a database on which this guest has lost its lock.
    pub fn check_may_change(&self, mount: &Mount, path: &str) -> Result<(), Refusal> {
        let mut without_lock = self.open.values().filter(|handle| handle.has_lost_lock);
        match without_lock.any(|handle| is_companion(&mount.point, path, &handle.file)) {
            true => Err(lost_lock()),
            false => Ok(()),
        }
    }

    /// Opens a file. The caller gives it a handle.
    pub fn open_file(
        &self,
        descriptors: &Descriptors,
        mount: Arc<Mount>,
        Opened { path, read, write, append, .. }: Opened,
    ) -> Result<impl Future<Output = Result<OpenFile, Refusal>> + use<>, Refusal> {
        let turn =
            self.opening.clone().try_acquire_owned().map_err(|_| Refusal::new("EBUSY", "a file is being opened"))?;
        let descriptor = descriptors.take(self.open.len())?;
        let open = blocking(move || Ok(mount.open(&path, read, write, append, descriptor)?));
        Ok(open.inspect(move |_| drop(turn)))
    }

    /// Begins to serve a request about the open file with this handle number.
    pub fn on_file(
        &mut self,
        descriptors: Arc<Descriptors>,
        recorder: Arc<Recorder>,
        number: u32,
        action: HandleAction,
        blob: Bytes,
    ) -> Result<impl Future<Output = Result<Answer, Refusal>> + use<>, Refusal> {
        let handle = self.open.get_mut(&number).ok_or(Refusal::new("EBADF", "no such handle"))?;
        let (file, mut has_missed_writes) = (handle.file.clone(), false);
        match action {
            HandleAction::Close | HandleAction::CloseInError => drop(self.open.remove(&number)),
            HandleAction::Stat => {}
            HandleAction::Lock(Lock { kind: LockKind::Unlocked, .. }) | HandleAction::LockWhole(LockKind::Unlocked) => {
            }
            _ if handle.has_lost_lock => return Err(lost_lock()),
            HandleAction::Write { .. } | HandleAction::SetAttributes(SetAttributes { size: Some(_), .. }) => match () {
                () if handle.is_outdated => return Err(outdated()),
                () if handle.has_missed_writes() && !file.opened.append => has_missed_writes = true,
                () => (handle.writes_seen, handle.stamp) = (file.writes.fetch_add(1, Relaxed) + 1, None),
            },
            _ => {}
        }
        // The locks must end with the guest, and not with the last of its requests.
        let locks = Arc::downgrade(&self.locks);
        Ok(blocking(move || {
            let (descriptors, done) = (&*descriptors, |()| Answer::default());
            let locks = || locks.upgrade().ok_or(Refusal::new("EBADF", "the interpreter has ended"));
            Ok(match action {
                HandleAction::Lock(lock) => locks()?.lock().set(&file, lock, descriptors).map(done)?,
                HandleAction::LockWhole(kind) => {
                    locks()?.lock().set_whole(number, &file, kind, descriptors).map(done)?
                }
                HandleAction::TestLock(lock) => {
                    Answer::value(serde_json::json!(locks()?.lock().test(&file, lock, descriptors)?))
                }
                HandleAction::Close | HandleAction::CloseInError => {
                    if file.opened.write && matches!(action, HandleAction::Close) {
                        recorder.note_finished(file.id);
                    }
                    locks()?.lock().close(number, &file);
                    Answer::default()
                }
                _ if has_missed_writes && !file.is_database() => return Err(outdated()),
                HandleAction::Stat => file.stat()?,
                HandleAction::Read { offset, len } => file.read(offset, len)?,
                HandleAction::Write { offset } => Answer::value(file.write(offset, &blob, &recorder)?),
                HandleAction::SetAttributes(wanted) => file.set_attributes(wanted, &recorder).map(done)?,
                HandleAction::Sync => file.file.sync_data().map(done)?,
            })
        }))
    }
}

/// Whether the file at `path` of the mount at `point` is the `-journal`, `-wal` or `-shm` file of the database `of`.
fn is_companion(point: &str, path: &str, of: &OpenFile) -> bool {
    point == of.opened.point
        && path.strip_prefix(&of.opened.path).is_some_and(|rest| sqlite::COMPANION_SUFFIXES.contains(&rest))
}

fn lost_lock() -> Refusal {
    Refusal::new("ESTALE", "its lock was released when the session was restored or copied")
}

fn outdated() -> Refusal {
    Refusal::new("ESTALE", "something else has changed the file since it was opened")
}
