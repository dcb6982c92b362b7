//! The files of mounts that one guest has open.
//!
//! A copy of a guest has its files and not its locks. Its Python may still believe in those, and would write over what
//! others have done since. So in a copy, a file that was locked is *stale*: it can be closed, and little else.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::files::OpenFile;
use super::locks::Locks;
use super::{Answer, Broker, Descriptors, Mount, Refusal, Served, Work, answering, blocking};
use crate::wire::{HandleAction, Lock, LockKind, PathAction};

/// SQLite keeps these beside a database. A stale connection would take another's for its own.
const COMPANIONS: &[&str] = &["-journal", "-wal", "-shm"];
const MOST_NAMED: usize = 5;

pub struct Handles {
    pub(super) files: HashMap<u32, Arc<OpenFile>>,
    pub(super) stale: HashSet<u32>,
    locks: Arc<Mutex<Locks>>,
    /// Files are opened one at a time, so that their number is known.
    opening: Arc<Semaphore>,
}

impl Handles {
    pub fn new() -> Self {
        Self { files: HashMap::new(), stale: HashSet::new(), locks: Arc::default(), opening: Semaphore::new(1).into() }
    }

    /// The copy shares the open files, so closing one in a call that is undone is undone too.
    pub fn copy(&self) -> Self {
        let locks = self.locks.lock();
        let locked: Vec<_> = self.files.values().filter(|file| locks.has(file)).collect();
        let goes_stale = |file: &OpenFile| {
            let (point, path) = (&file.opened.point, &file.opened.path);
            locked.iter().any(|locked| locked.id == file.id || is_companion(point, path, locked))
        };
        let newly_stale = self.files.iter().filter(|(_, file)| goes_stale(file)).map(|(handle, _)| *handle);
        let stale = self.stale.iter().copied().chain(newly_stale).collect();
        Self { files: self.files.clone(), stale, ..Self::new() }
    }

    /// For the first reply of a copy.
    pub fn note_on_stale(&self) -> Option<String> {
        let stale = self.stale.iter().filter_map(|handle| self.files.get(handle));
        let mut paths: Vec<_> = stale.map(|file| format!("{}/{:.200}", file.opened.point, file.opened.path)).collect();
        paths.sort();
        paths.dedup();
        paths.truncate(MOST_NAMED);
        (!paths.is_empty()).then(|| {
            format!(
                "The session's file locks were released, so these must be closed and opened again before they are used, \
                 and any SQLite transaction on them is lost: {}.",
                paths.join(", ")
            )
        })
    }

    pub fn on_path(
        &self,
        descriptors: &Descriptors,
        mount: Arc<Mount>,
        path: String,
        action: PathAction,
    ) -> Result<Work, Refusal> {
        let changes = !action.only_looks();
        let mut stale = self.stale.iter().filter_map(|handle| self.files.get(handle));
        if changes && stale.any(|file| is_companion(&mount.point, &path, file)) {
            return Err(stale_refusal());
        }
        let PathAction::Open { read, write, append } = action else {
            return Ok(answering(blocking(move || Ok(mount.act(&path, action)?))));
        };
        let turn =
            self.opening.clone().try_acquire_owned().map_err(|_| Refusal::new("EBUSY", "a file is being opened"))?;
        let descriptor = descriptors.take(self.files.len())?;
        let open = blocking(move || Ok(Served::File(mount.open(&path, read, write, append, descriptor)?)));
        Ok(open.inspect(move |_| drop(turn)).boxed())
    }

    pub fn on_file(
        &mut self,
        broker: Arc<Broker>,
        handle: u32,
        action: HandleAction,
        blob: Bytes,
    ) -> Result<Work, Refusal> {
        let file = self.files.get(&handle).cloned().ok_or(Refusal::new("EBADF", "no such handle"))?;
        match action {
            HandleAction::Close => drop((self.files.remove(&handle), self.stale.remove(&handle))),
            _ if !self.stale.contains(&handle) => {}
            HandleAction::Stat => {}
            HandleAction::Lock(Lock { kind: LockKind::Unlocked, .. }) | HandleAction::LockWhole(LockKind::Unlocked) => {
            }
            _ => return Err(stale_refusal()),
        }
        // The locks must end with the guest, and not with the last of its requests.
        let locks = Arc::downgrade(&self.locks);
        Ok(answering(blocking(move || {
            let (descriptors, done) = (&broker.descriptors, |()| Answer::default());
            let locks = || locks.upgrade().ok_or(Refusal::new("EBADF", "the interpreter has ended"));
            Ok(match action {
                HandleAction::Lock(lock) => locks()?.lock().set(&file, lock, descriptors).map(done)?,
                HandleAction::LockWhole(kind) => {
                    locks()?.lock().set_whole(handle, &file, kind, descriptors).map(done)?
                }
                HandleAction::TestLock(lock) => {
                    Answer::value(serde_json::json!(locks()?.lock().test(&file, lock, descriptors)?))
                }
                HandleAction::Close => {
                    locks()?.lock().close(handle, &file);
                    Answer::default()
                }
                _ => file.act(action, &blob)?,
            })
        })))
    }
}

fn is_companion(point: &str, path: &str, of: &OpenFile) -> bool {
    point == of.opened.point && path.strip_prefix(&of.opened.path).is_some_and(|rest| COMPANIONS.contains(&rest))
}

fn stale_refusal() -> Refusal {
    Refusal::new("ESTALE", "its lock was released when the session was restored or copied")
}
