//! The server's own files, which no mount or sandboxed shell may expose.

use std::path::{Component, Path, PathBuf};

use anyhow::bail;

use super::fs::{HiddenPaths, id_of};

const MOST_LINKS: usize = 40;

#[derive(Default)]
pub struct Secrets {
    secrets: Vec<Secret>,
    /// The places that the user did not choose. A mount may hold these, and guests then do not see them.
    pub(super) hidden_in_mounts: HiddenPaths,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protection {
    Hidden,
    /// Reading it is harmless, and only changing it is not.
    ReadOnly,
}

struct Secret {
    what: &'static str,
    protection: Protection,
    /// Each symbolic link on the way to it, since changing a link would replace it, and last where it really is.
    places: Vec<PathBuf>,
}

impl Secrets {
    pub fn add(&mut self, what: &'static str, protection: Protection, path: Option<&Path>) {
        self.secrets.extend(path.map(|path| Secret { what, protection, places: trace(path) }));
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
        let at_risk = self.secrets.iter().filter(|secret| writable || secret.protection == Protection::Hidden);
        let at_risk = at_risk.filter(|secret| !secret.places.last().is_some_and(|real| hidden.holds(real)));
        for Secret { what, protection, places } in at_risk {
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

/// Whether `path` is `folder` or lies in it, under any spelling. Only the last part of either may be a symbolic link.
pub(super) fn is_within(path: &Path, folder: &Path) -> bool {
    let id = |path: &Path| path.symlink_metadata().ok().map(|meta| id_of(&meta));
    path.starts_with(folder) || id(folder).is_some_and(|folder| path.ancestors().any(|above| id(above) == Some(folder)))
}

/// The absolute path with no symbolic links, whether or not it exists.
pub fn resolve(path: &Path) -> PathBuf {
    trace(path).pop().unwrap_or_default()
}

/// Each symbolic link that resolving `path` follows, and last the result.
pub(super) fn trace(path: &Path) -> Vec<PathBuf> {
    let (mut places, mut here) = (Vec::new(), PathBuf::new());
    let mut rest = std::path::absolute(path).unwrap_or_else(|_| path.into());
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { break };
        let mut after = components.as_path().to_owned();
        match next {
            Component::ParentDir => drop(here.pop()),
            Component::CurDir => {}
            _ => here.push(next),
        }
        if let Some(target) = here.read_link().ok().filter(|_| places.len() < MOST_LINKS) {
            places.push(here.clone());
            here.pop();
            after = target.join(after);
        }
        rest = after;
    }
    places.push(here);
    places
}
