//! Reaches a file that the undo journal names by its path on the host, without leaving the writable mounts.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::OpenOptions;

use crate::broker::fs::mounts::Mounts;
use crate::broker::fs::root::{Root, Target};

/// The folder of the mount that has `path`, and the path within it.
pub fn root_of(mounts: &Mounts, path: &Path) -> io::Result<(Arc<Root>, PathBuf)> {
    let (mount, inner) = mounts.locate_host_path(path).ok_or(io::Error::other("its folder is not a writable mount"))?;
    Ok((mount.root(true)?, inner))
}

pub fn open(target: &Target, for_writing: bool) -> io::Result<File> {
    target.checked.open(OpenOptions::new().read(true).write(for_writing).follow(FollowSymlinks::No))
}
