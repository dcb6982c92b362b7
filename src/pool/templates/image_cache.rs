//! The cache's images of interpreters that have made imports, and how much each is used.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::import_set::ImportSet;
use crate::blocking::blocking;
use crate::cache::{Cache, key};
use crate::image::Image;
use crate::pool::worker::recorder::RecordedQuery;

/// Sessions choose what is imported, and must not be able to push all else out of the cache.
const MAX_IMAGES: usize = 16;
/// A use counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Uses that are closer together than this count as one.
const USE_INTERVAL: Duration = Duration::from_secs(60);
/// The end of the name of the small entry that is kept beside each image.
const META_SUFFIX: &str = ".card";

/// A clean image, and how it came about.
pub struct CachedImage {
    pub import_set: ImportSet,
    pub image: Arc<Image>,
    pub queries: Vec<RecordedQuery>,
}

/// Lets an image be found and ranked without being read.
#[derive(Serialize, Deserialize)]
struct ImageMeta {
    import_set: ImportSet,
    /// A key of the zone and the variables.
    settings: String,
    /// How many uses it was worth at `counted`. Its making counts as one.
    uses: f64,
    counted: SystemTime,
    is_unused: bool,
}

impl ImageMeta {
    /// Libraries note the local zone and the variables as they are imported.
    fn name(import_set: &ImportSet, settings: &str) -> String {
        key(serde_json::json!([import_set, settings]).to_string())
    }

    fn age(&self) -> Duration {
        self.counted.elapsed().unwrap_or_default()
    }

    fn worth(&self) -> f64 {
        self.uses * 0.5_f64.powf(self.age().div_duration_f64(HALF_LIFE))
    }

    fn write(&self, cache: &Cache) -> io::Result<()> {
        cache.write(&entry(&Self::name(&self.import_set, &self.settings), META_SUFFIX), &serde_json::to_vec(self)?)
    }
}

fn entry(name: &str, ending: &str) -> String {
    format!("{}/{name}{ending}", Image::folder())
}

/// The most used comes first. Blocks.
fn read_all_meta(cache: &Cache) -> Vec<ImageMeta> {
    let files = cache.list(&Image::folder());
    let names =
        files.iter().filter_map(|file| file.strip_suffix(META_SUFFIX)).filter(|name| files.iter().any(|f| f == name));
    let mut cards: Vec<ImageMeta> = names.filter_map(|name| read_meta(cache, name)).collect();
    cards.sort_by(|a, b| b.worth().total_cmp(&a.worth()));
    cards
}

fn read_meta(cache: &Cache, name: &str) -> Option<ImageMeta> {
    let meta: ImageMeta = serde_json::from_slice(&cache.read(&entry(name, META_SUFFIX))?).ok()?;
    (ImageMeta::name(&meta.import_set, &meta.settings) == name).then_some(meta)
}

type LoadedImage = (Weak<Image>, Vec<RecordedQuery>);

pub struct ImageCache {
    cache: Cache,
    settings: String,
    /// Those that are in memory, so that all who restore one share its pages. It is locked while one is loaded.
    loaded: Mutex<HashMap<ImportSet, LoadedImage>>,
}

impl ImageCache {
    pub fn new(cache: Cache, settings: String) -> Self {
        Self { cache, settings, loaded: Mutex::default() }
    }

    /// The most used comes first.
    pub async fn import_sets(&self) -> Vec<ImportSet> {
        let cache = self.cache.clone();
        let cards = blocking(move || io::Result::Ok(read_all_meta(&cache))).await.unwrap_or_default();
        cards.into_iter().filter(|meta| meta.settings == self.settings).map(|meta| meta.import_set).collect()
    }

    /// None if it is missing, damaged or foreign.
    pub async fn load(&self, import_set: &ImportSet) -> Option<CachedImage> {
        let mut loaded = self.loaded.lock().await;
        loaded.retain(|_, (image, _)| image.strong_count() > 0);
        let in_memory = loaded.get(import_set).and_then(|(image, told)| Some((image.upgrade()?, told.clone())));
        let (image, queries) = match in_memory {
            Some(found) => found,
            None => {
                let (cache, name) = (self.cache.clone(), ImageMeta::name(import_set, &self.settings));
                let (image, told) = blocking(move || io::Result::Ok(Image::load(&cache, &name))).await.ok()??;
                (Arc::new(image), told)
            }
        };
        loaded.insert(import_set.clone(), (Arc::downgrade(&image), queries.clone()));
        Some(CachedImage { import_set: import_set.clone(), image, queries })
    }

    pub async fn store(&self, cached: &Arc<CachedImage>) -> io::Result<()> {
        let in_memory = (Arc::downgrade(&cached.image), cached.queries.clone());
        self.loaded.lock().await.insert(cached.import_set.clone(), in_memory);
        let (cache, cached, settings) = (self.cache.clone(), cached.clone(), self.settings.clone());
        blocking(move || {
            let name = ImageMeta::name(&cached.import_set, &settings);
            cached.image.store(&cache, &name, &cached.queries)?;
            let others =
                read_all_meta(&cache).into_iter().map(|meta| ImageMeta::name(&meta.import_set, &meta.settings));
            for least_used in others.filter(|other| *other != name).skip(MAX_IMAGES - 1) {
                [META_SUFFIX, ""].into_iter().for_each(|ending| cache.remove(&entry(&least_used, ending)));
            }
            let new = ImageMeta {
                import_set: cached.import_set.clone(),
                settings,
                uses: 1.0,
                counted: SystemTime::now(),
                is_unused: true,
            };
            read_meta(&cache, &name).unwrap_or(new).write(&cache)
        })
        .await
    }

    /// Notes, in the background, that a session has started from the image or from its template.
    pub fn count_use(&self, import_set: &ImportSet) {
        let (cache, name) = (self.cache.clone(), ImageMeta::name(import_set, &self.settings));
        tokio::task::spawn_blocking(move || {
            let meta = read_meta(&cache, &name).filter(|meta| meta.is_unused || meta.age() > USE_INTERVAL)?;
            cache.open(&entry(&name, "")).ok()?;
            ImageMeta { uses: meta.worth() + 1.0, counted: SystemTime::now(), is_unused: false, ..meta }
                .write(&cache)
                .ok()
        });
    }
}
