//! The chmod proxy, which changes files' modes and times on behalf of a confined shell, in its writable folders only.
//! shell.rs creates it, and an unconfined thread of the shell's parent runs it.
//!
//! Landlock does not guard these system calls, so a shell could `chmod` any file of the user's, and refusing them all
//! would break `touch`, `tar` and `git`. The proxy opens the file, checks where it is, and changes the file that it
//! opened.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::Errno;

use super::notify::{self, Verdict};

pub const SYS_FCHMODAT2: libc::c_long = 452;
/// The system calls that shell_filter.rs sends to the proxy.
pub const PROXIED_CALLS: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_utimensat,
];

pub struct ChmodProxy {
    listener: OwnedFd,
    writable: Vec<PathBuf>,
}

impl ChmodProxy {
    pub(super) fn new(listener: OwnedFd, writable: Vec<PathBuf>) -> Self {
        Self { listener, writable }
    }

    /// Carries out the shell's [`PROXIED_CALLS`]. Blocks for as long as a confined process lives.
    pub fn serve(self) {
        notify::serve(&self.listener, |call| match self.perform(call) {
            Ok(()) => Verdict::Done,
            Err(error) => Verdict::Fail(error.raw_os_error().unwrap_or(libc::EPERM)),
        });
    }

    /// Carries out one system call, or fails with `EACCES` if its file is outside the writable folders.
    fn perform(&self, call: &libc::seccomp_notif) -> io::Result<()> {
        let [first, second, third, fourth, ..] = call.data.args;
        let number = libc::c_long::from(call.data.nr);
        let (folder, name, value, flags) = match number {
            libc::SYS_fchmod => (first as i32, 0, second, 0),
            libc::SYS_fchmodat => (first as i32, second, third, 0),
            SYS_FCHMODAT2 | libc::SYS_utimensat => (first as i32, second, third, fourth as i32),
            _ => (libc::AT_FDCWD, first, second, 0),
        };
        let caller = PathBuf::from(format!("/proc/{}", call.pid));
        let memory = File::open(caller.join("mem"))?;
        let name = read_path(&memory, name)?;
        let mut path = caller.join(if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") });
        let mut open_flags = OFlags::PATH | OFlags::CLOEXEC;
        if !name.as_os_str().is_empty() {
            path = name.strip_prefix("/proc/self").map_or_else(|_| path.join(&name), |own| caller.join(own));
            open_flags.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
        }
        let file = rustix::fs::open(path, open_flags, Mode::empty())?;
        let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
        let real_path = Path::new(&opened).read_link()?;
        if !self.writable.iter().any(|folder| real_path.starts_with(folder)) {
            return Err(Errno::ACCESS.into());
        }
        Ok(match number {
            libc::SYS_utimensat => rustix::fs::utimensat(CWD, opened, &read_times(&memory, value)?, AtFlags::empty()),
            // The mask drops the set-user-id and set-group-id bits.
            _ => rustix::fs::chmod(opened, Mode::from_raw_mode(value as u32 & 0o1777)),
        }?)
    }
}

/// Reads a C string from the caller's memory. A null `address` gives the empty path.
fn read_path(memory: &File, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    if address != 0 {
        memory.read_at(&mut bytes, address)?;
    }
    let path = CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?;
    Ok(OsStr::from_bytes(path.to_bytes()).into())
}

/// Reads the two times of `utimensat` from the caller's memory. A null `address` means the current time.
fn read_times(memory: &File, address: u64) -> io::Result<Timestamps> {
    let mut words = [0, UTIME_NOW, 0, UTIME_NOW].map(i64::to_ne_bytes);
    if address != 0 {
        memory.read_exact_at(words.as_flattened_mut(), address)?;
    }
    let time =
        |at: usize| Timespec { tv_sec: i64::from_ne_bytes(words[at]), tv_nsec: i64::from_ne_bytes(words[at + 1]) };
    Ok(Timestamps { last_access: time(0), last_modification: time(2) })
}
