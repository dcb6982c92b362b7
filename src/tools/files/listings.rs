//! The names in folders that a client is paging through with `resources/list`, so that each is read once.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::broker::Mount;

/// After this long, a folder is read again.
const FRESH: Duration = Duration::from_secs(60);
const MAX_FOLDERS: usize = 64;
const MAX_NAMES: usize = 1_000_000;

type Names = Arc<[Box<str>]>;

/// Each by its path on the host, with the time at which it was first kept. The oldest comes first.
#[derive(Default)]
pub struct Listings(Mutex<VecDeque<(PathBuf, Instant, Names)>>);

impl Listings {
    /// Only a page that `goes_on` within the folder gets the names that were kept. Blocks.
    pub fn of(&self, mount: &Mount, folder: &str, goes_on: bool) -> Option<Names> {
        let path = mount.source.join(folder);
        let kept = {
            let mut all = self.0.lock();
            all.retain(|(other, since, _)| since.elapsed() < FRESH && (goes_on || *other != path));
            all.iter().find(|(other, ..)| *other == path).map(|(.., names)| names.clone())
        };
        kept.or_else(|| Some(mount.names(folder).ok()?.into()))
    }

    /// For a folder in which a page has ended.
    pub fn keep(&self, mount: &Mount, folder: &str, names: Names) {
        let (path, mut all) = (mount.source.join(folder), self.0.lock());
        if all.iter().all(|(other, ..)| *other != path) {
            all.push_back((path, Instant::now(), names));
        }
        while all.len() > MAX_FOLDERS || all.iter().map(|(.., names)| names.len()).sum::<usize>() > MAX_NAMES {
            all.pop_front();
        }
    }
}
