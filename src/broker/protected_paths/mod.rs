//! The server's own files, which no mount or sandboxed shell may expose.

pub mod hidden;

use std::path::{Path, PathBuf};

use anyhow::bail;

use super::host_paths::{is_within, trace};
use hidden::HiddenPaths;

#[derive(Default)]
pub struct ProtectedPaths {
    protected_paths: Vec<ProtectedPath>,
    /// The places that the user did not choose. A mount may hold these, and guests then do not see them.
    pub(super) hidden_in_mounts: HiddenPaths,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protection {
    Hidden,
    /// Reading it is harmless, and only changing it is not.
    ReadOnly,
}

struct ProtectedPath {
    what: &'static str,
    protection: Protection,
    /// Each symbolic link on the way to it, since changing a link would replace it, and last where it really is.
    places: Vec<PathBuf>,
}

impl ProtectedPaths {
    pub fn add(&mut self, what: &'static str, protection: Protection, path: Option<&Path>) {
        self.protected_paths.extend(path.map(|path| ProtectedPath { what, protection, places: trace(path) }));
    }

    /// Lets a mount hold `path`, and any secret in it, by hiding it from guests.
    pub fn hide_in_mounts(&mut self, path: &Path) {
        self.hidden_in_mounts.add(path);
    }

    /// Fails if a shell that is given `folder` could reach a secret. `folder` must be as [`resolve`] returns it.
    pub fn check(&self, folder: &Path, writable: bool) -> anyhow::Result<()> {
        self.check_except(folder, writable, &HiddenPaths::default())
    }

    /// The same check for a mount, which keeps guests from the `hidden` paths.
    pub(super) fn check_except(&self, folder: &Path, writable: bool, hidden: &HiddenPaths) -> anyhow::Result<()> {
        let at_risk = self.protected_paths.iter().filter(|secret| writable || secret.protection == Protection::Hidden);
        let at_risk = at_risk.filter(|secret| !secret.places.last().is_some_and(|real| hidden.holds(real)));
        for ProtectedPath { what, protection, places } in at_risk {
            let within = places.last().filter(|real| is_within(folder, real));
            if let Some(place) = places.iter().find(|place| is_within(place, folder)).or(within) {
                let mend = match protection {
                    Protection::ReadOnly => "mount it with :ro, mount a smaller folder",
                    Protection::Hidden => "mount a smaller folder",
                };
                bail!("it would expose {what} ({}); {mend}, or move one of the two", place.display());
            }
        }
        Ok(())
    }
}
