//! The server's own files, which no mount or sandboxed shell may expose. They are registered at start-up, and each
//! mount and each folder that a sandboxed shell may reach is then checked against them.

pub mod hidden;

use std::path::{Path, PathBuf};

use anyhow::bail;

use super::host_paths::{is_within, trace};
use hidden::HiddenPaths;

#[derive(Default)]
pub struct ProtectedPaths {
    protected_paths: Vec<ProtectedPath>,
    /// The paths whose location the user did not choose. A mount may contain these paths, and guests then do not see
    /// them.
    pub(super) hidden_in_mounts: HiddenPaths,
}

/// What guests and shells must not do with a protected path.
#[derive(Clone, Copy, PartialEq)]
pub enum Protection {
    /// The path may be neither read nor changed.
    Hidden,
    /// Reading the path is harmless, but it may not be changed.
    ReadOnly,
}

struct ProtectedPath {
    /// How error messages refer to the path.
    description: &'static str,
    protection: Protection,
    /// Each symbolic link on the way to the path, since changing a link would replace the path, and last the real path.
    links_and_target: Vec<PathBuf>,
}

impl ProtectedPaths {
    /// Protects `path`, if there is one. Error messages call it `description`.
    pub fn add(&mut self, description: &'static str, protection: Protection, path: Option<&Path>) {
        self.protected_paths.extend(path.map(|path| ProtectedPath {
            description,
            protection,
            links_and_target: trace(path),
        }));
    }

    /// Lets a mount contain `path`, and any protected path inside it, by hiding `path` from guests.
    pub fn hide_in_mounts(&mut self, path: &Path) {
        self.hidden_in_mounts.add(path);
    }

    /// Fails if a shell that is given `folder` could reach a protected path. `folder` must be as
    /// [`resolve`](super::host_paths::resolve) returns it.
    pub fn check(&self, folder: &Path, writable: bool) -> anyhow::Result<()> {
        self.check_except(folder, writable, &HiddenPaths::default())
    }

    /// Like [`Self::check`], but skips what lies within `hidden`, since a mount keeps guests from those paths.
    pub(super) fn check_except(&self, folder: &Path, writable: bool, hidden: &HiddenPaths) -> anyhow::Result<()> {
        let at_risk =
            self.protected_paths.iter().filter(|protected| writable || protected.protection == Protection::Hidden);
        let at_risk =
            at_risk.filter(|protected| !protected.links_and_target.last().is_some_and(|real| hidden.holds(real)));
        for ProtectedPath { description, protection, links_and_target } in at_risk {
            let within = links_and_target.last().filter(|real| is_within(folder, real));
            if let Some(path) = links_and_target.iter().find(|path| is_within(path, folder)).or(within) {
                let remedy = match protection {
                    Protection::ReadOnly => "mount it with :ro, mount a smaller folder",
                    Protection::Hidden => "mount a smaller folder",
                };
                bail!("it would expose {description} ({}); {remedy}, or move one of the two", path.display());
            }
        }
        Ok(())
    }
}
