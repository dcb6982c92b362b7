//! Why a request failed, in a form that the guest can turn into an `OSError`.

use std::io::{self, ErrorKind};

#[derive(Debug)]
pub struct Refusal {
    /// The name of an errno. The numbers differ between the host and the guest.
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        let code = match (error.raw_os_error(), error.kind()) {
            (Some(libc::EPERM), _) => "EPERM",
            (Some(libc::EBADF), _) => "EBADF",
            (Some(libc::ELOOP), _) => "ELOOP",
            (Some(libc::EMFILE | libc::ENFILE), _) => "EMFILE",
            (Some(libc::ENOLCK), _) => "ENOLCK",
            (_, ErrorKind::WouldBlock) => "EAGAIN",
            (_, ErrorKind::NotFound) => "ENOENT",
            (_, ErrorKind::PermissionDenied) => "EACCES",
            (_, ErrorKind::AlreadyExists) => "EEXIST",
            (_, ErrorKind::NotADirectory) => "ENOTDIR",
            (_, ErrorKind::IsADirectory) => "EISDIR",
            (_, ErrorKind::DirectoryNotEmpty) => "ENOTEMPTY",
            (_, ErrorKind::ReadOnlyFilesystem) => "EROFS",
            (_, ErrorKind::StorageFull) => "ENOSPC",
            (_, ErrorKind::QuotaExceeded) => "EDQUOT",
            (_, ErrorKind::FileTooLarge) => "EFBIG",
            (_, ErrorKind::InvalidFilename) => "ENAMETOOLONG",
            (_, ErrorKind::InvalidInput) => "EINVAL",
            (_, ErrorKind::CrossesDevices) => "EXDEV",
            (_, ErrorKind::ResourceBusy) => "EBUSY",
            (_, ErrorKind::ConnectionRefused) => "ECONNREFUSED",
            (_, ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::NotConnected) => "ECONNRESET",
            (_, ErrorKind::BrokenPipe) => "EPIPE",
            (_, ErrorKind::TimedOut) => "ETIMEDOUT",
            (_, ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => "EHOSTUNREACH",
            _ => "EIO",
        };
        Self::new(code, error.to_string())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::new("EIO", format!("{error:#}"))
    }
}
