mod chmod_proxy;
pub mod confine;
mod filters;
pub mod monitor;
mod notify;
pub mod shell;
mod shell_filter;
mod socket_owner;
mod title;

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};
pub use socket_owner::socket_owner;
use tempfile::NamedTempFile;
pub use title::Title;

pub const CAN_FORK: bool = true;
pub const KNOWS_SOCKET_OWNERS: bool = true;

/// A file without a name: a descriptor to write it, and one that can only read. Here it needs no disk.
pub fn memory_file(_on_disk: impl FnOnce() -> io::Result<NamedTempFile>) -> io::Result<(File, File)> {
    let file = File::from(memfd_create("image", MemfdFlags::CLOEXEC)?);
    let read_only = open_again(&file, File::options().read(true))?;
    Ok((file, read_only))
}

/// The same file, whatever has become of its name, with an offset and locks of its own.
pub fn open_again(file: &File, options: &OpenOptions) -> io::Result<File> {
    options.open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
