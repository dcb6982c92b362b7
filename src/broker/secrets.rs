//! The server's own files, which no mount may expose.

use std::path::{Component, Path, PathBuf};

use anyhow::bail;

use crate::cache::Cache;

const MOST_LINKS: usize = 40;

pub struct Secrets(Vec<Secret>);

struct Secret {
    what: &'static str,
    /// Whether reading it is harmless, and only changing it is not.
    readable: bool,
    /// Where it really is, after each symbolic link on the way there. Changing a link would replace it.
    places: Vec<PathBuf>,
}

impl Secrets {
    pub fn new(token_file: Option<&Path>, cache: &Cache) -> Self {
        let mut secrets = Self(Vec::new());
        secrets.add("the server's memory and environment", false, Some(Path::new("/proc")));
        secrets.add("the token file", false, token_file);
        secrets.add("the cache", true, cache.dir().ok());
        secrets.add("this program", true, std::env::current_exe().ok().as_deref());
        secrets
    }

    pub fn add(&mut self, what: &'static str, readable: bool, path: Option<&Path>) {
        self.0.extend(path.map(|path| Secret { what, readable, places: trace(path) }));
    }

    /// `folder` must be as [`resolve`] returns it.
    pub fn check(&self, folder: &Path, writable: bool) -> anyhow::Result<()> {
        for Secret { what, readable, places } in self.0.iter().filter(|secret| writable || !secret.readable) {
            let within = places.last().filter(|real| folder.starts_with(real));
            if let Some(place) = places.iter().find(|place| place.starts_with(folder)).or(within) {
                let mend =
                    if *readable { "mount it with :ro, mount a smaller folder" } else { "mount a smaller folder" };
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
