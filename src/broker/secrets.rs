//! The server's own files, which no mount or sandboxed shell may expose.

use std::path::{Component, Path, PathBuf};

use anyhow::bail;

const MOST_LINKS: usize = 40;

#[derive(Default)]
pub struct Secrets(Vec<Secret>);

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
        self.0.extend(path.map(|path| Secret { what, protection, places: trace(path) }));
    }

    /// `folder` must be as [`resolve`] returns it.
    pub fn check(&self, folder: &Path, writable: bool) -> anyhow::Result<()> {
        let at_risk = self.0.iter().filter(|secret| writable || secret.protection == Protection::Hidden);
        for Secret { what, protection, places } in at_risk {
            let within = places.last().filter(|real| folder.starts_with(real));
            if let Some(place) = places.iter().find(|place| place.starts_with(folder)).or(within) {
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

/// The absolute path with no symbolic links, whether or not it exists.
pub fn resolve(path: &Path) -> PathBuf {
    trace(path).pop().unwrap_or_default()
}

/// Each symbolic link that resolving `path` follows, and last the result.
fn trace(path: &Path) -> Vec<PathBuf> {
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
