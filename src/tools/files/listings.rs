//! Caches the names in the folders that a client is paging through with `resources/list`, so that `resources.rs` reads
//! each folder once.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::broker::Mount;

/// After this long, a folder is read again.
const MAX_AGE: Duration = Duration::from_secs(60);
const MAX_FOLDERS: usize = 64;
const MAX_NAMES: usize = 1_000_000;

type Names = Arc<[Box<str>]>;

/// The cached folders, oldest first: each folder's path on the host, the time at which it was cached, and its names.
#[derive(Default)]
pub struct ListingCache(Mutex<VecDeque<(PathBuf, Instant, Names)>>);

impl ListingCache {
    /// Returns the names in `folder`, or `None` if it cannot be read. Only a page that continues within the folder gets
    /// cached names. This function blocks.
    pub fn names_in(&self, mount: &Mount, folder: &str, continues_in_folder: bool) -> Option<Names> {
        let path = mount.source.join(folder);
        let cached = {
            let mut folders = self.0.lock();
            folders.retain(|(other, since, _)| since.elapsed() < MAX_AGE && (continues_in_folder || *other != path));
            folders.iter().find(|(other, ..)| *other == path).map(|(.., names)| names.clone())
        };
        cached.or_else(|| Some(mount.names(folder).ok()?.into()))
    }

    /// Caches the names of a folder in which a page has ended.
    pub fn insert(&self, mount: &Mount, folder: &str, names: Names) {
        let (path, mut folders) = (mount.source.join(folder), self.0.lock());
        if folders.iter().all(|(other, ..)| *other != path) {
            folders.push_back((path, Instant::now(), names));
        }
        while folders.len() > MAX_FOLDERS || folders.iter().map(|(.., names)| names.len()).sum::<usize>() > MAX_NAMES {
            folders.pop_front();
        }
    }
}
