//! One guest's locks on the files of mounts. They are the kernel's, so they hold against other guests and host programs.
//!
//! Each is taken through a descriptor of its own, as a checkpoint shares the guest's others. So they all end with the
//! guest. Every method may block.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::fs::{FlockOperation, flock};

use super::files::OpenFile;
use crate::broker::descriptors::{Descriptor, Descriptors};
use crate::broker::host_paths::FileId;
use crate::os;
use crate::wire::{Lock, LockKind};

/// For one file. The kernel holds memory for each.
const MAX_RANGES: usize = 1024;

#[derive(Default)]
pub struct Locks(HashMap<Holder, Held>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    /// For the locks of `fcntl`.
    Guest(FileId),
    /// For that of `flock`.
    Handle(u32),
}

struct Held {
    file: File,
    id: FileId,
    /// What is locked. An entry with none is removed.
    ranges: Vec<Range<u64>>,
    _descriptor: Descriptor,
}

fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

impl Locks {
    pub fn set(&mut self, file: &OpenFile, lock: Lock, descriptors: &Descriptors) -> io::Result<()> {
        let is_allowed = match lock.kind {
            LockKind::Shared => file.opened.read,
            LockKind::Exclusive => file.opened.write,
            LockKind::Unlocked => true,
        };
        if !is_allowed {
            return Err(errno(libc::EBADF));
        }
        self.through(Holder::Guest(file.id), file, descriptors, |held| {
            let range = lock.start..if lock.len == 0 { u64::MAX } else { lock.start.saturating_add(lock.len) };
            let parts = |old: &Range<u64>| [old.start..old.end.min(range.start), old.start.max(range.end)..old.end];
            let mut ranges: Vec<_> = held.ranges.iter().flat_map(parts).filter(|part| !part.is_empty()).collect();
            ranges.extend((lock.kind != LockKind::Unlocked).then_some(range));
            if ranges.len() > MAX_RANGES {
                return Err(errno(libc::ENOLCK));
            }
            control(&held.file, libc::F_OFD_SETLK, lock)?;
            held.ranges = ranges;
            Ok(())
        })
    }

    /// Someone else's lock that is in the way of `lock`.
    pub fn test(&mut self, file: &OpenFile, lock: Lock, descriptors: &Descriptors) -> io::Result<Option<Lock>> {
        let other = self
            .through(Holder::Guest(file.id), file, descriptors, |held| control(&held.file, libc::F_OFD_GETLK, lock))?;
        Ok(Some(other).filter(|other| other.kind != LockKind::Unlocked))
    }

    pub fn set_whole(
        &mut self,
        handle: u32,
        file: &OpenFile,
        kind: LockKind,
        descriptors: &Descriptors,
    ) -> io::Result<()> {
        self.through(Holder::Handle(handle), file, descriptors, |held| {
            // The kernel gives up the old lock before it tries for the new.
            held.ranges.clear();
            let operation = match kind {
                LockKind::Shared => FlockOperation::NonBlockingLockShared,
                LockKind::Exclusive => FlockOperation::NonBlockingLockExclusive,
                LockKind::Unlocked => return Ok(()),
            };
            flock(&held.file, operation)?;
            held.ranges.push(0..u64::MAX);
            Ok(())
        })
    }

    pub fn close(&mut self, handle: u32, file: &OpenFile) {
        self.0.retain(|holder, _| *holder != Holder::Handle(handle) && *holder != Holder::Guest(file.id));
    }

    pub fn has(&self, file: &OpenFile) -> bool {
        self.0.values().any(|held| held.id == file.id)
    }

    fn through<T>(
        &mut self,
        holder: Holder,
        file: &OpenFile,
        descriptors: &Descriptors,
        act: impl FnOnce(&mut Held) -> io::Result<T>,
    ) -> io::Result<T> {
        let count = self.0.len();
        let held = match self.0.entry(holder) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let _descriptor = descriptors.take(count).map_err(|_| errno(libc::ENOLCK))?;
                entry.insert(Held { file: file.open_for_locking()?, id: file.id, ranges: Vec::new(), _descriptor })
            }
        };
        let outcome = act(held);
        if held.ranges.is_empty() {
            self.0.remove(&holder);
        }
        outcome
    }
}

impl Drop for Held {
    /// Closing alone could be late: a child that is being started has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = control(&self.file, libc::F_OFD_SETLK, Lock { kind: LockKind::Unlocked, start: 0, len: 0 });
        let _ = flock(&self.file, FlockOperation::Unlock);
    }
}

impl OpenFile {
    /// With all the rights that its mount gives, since a lock through another handle of the file may need them.
    fn open_for_locking(&self) -> io::Result<File> {
        let open = |read, write| os::open_again(&self.file, File::options().read(read).write(write));
        open(true, self.changeable).or_else(|_| open(self.opened.read, self.opened.write))
    }
}

/// Returns the lock as the kernel leaves it.
fn control(file: &File, command: i32, lock: Lock) -> io::Result<Lock> {
    const KINDS: [(LockKind, i16); 3] = [
        (LockKind::Shared, libc::F_RDLCK as _),
        (LockKind::Exclusive, libc::F_WRLCK as _),
        (LockKind::Unlocked, libc::F_UNLCK as _),
    ];
    let offset = |number: u64| i64::try_from(number).map_err(|_| errno(libc::EINVAL));
    // SAFETY: all of its fields are integers.
    let mut raw: libc::flock = unsafe { std::mem::zeroed() };
    raw.l_type = KINDS.iter().find(|(kind, _)| *kind == lock.kind).map_or(0, |(_, number)| *number);
    (raw.l_start, raw.l_len) = (offset(lock.start)?, offset(lock.len)?);
    // SAFETY: the descriptor is open, and both commands take a pointer to such a struct.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut raw) } == -1 {
        return Err(io::Error::last_os_error());
    }
    let kind = KINDS.iter().find(|(_, number)| *number == raw.l_type).map_or(LockKind::Unlocked, |(kind, _)| *kind);
    Ok(Lock { kind, start: raw.l_start as u64, len: raw.l_len as u64 })
}
