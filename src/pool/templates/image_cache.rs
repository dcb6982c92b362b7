//! The disk cache of images (interpreters as data) that have made imports but run no user's code, with a count of how
//! much each is used. `builder.rs` stores images here, and `selection.rs` loads them.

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

/// The limit on cached images. Sessions choose what is imported, and must not be able to push all else out of the
/// cache.
const MAX_IMAGES: usize = 16;
/// A use counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Uses that are closer together than this count as one.
const USE_INTERVAL: Duration = Duration::from_secs(60);
/// Added to an image's file name to give the name of its [`ImageMeta`].
const META_SUFFIX: &str = ".card";

/// An image, the imports that it has made, and the queries about packages that those imports led to.
pub struct CachedImage {
    pub import_set: ImportSet,
    pub image: Arc<Image>,
    pub queries: Vec<RecordedQuery>,
}

/// A small file beside each image, which lets the image be found and ranked without being read.
#[derive(Serialize, Deserialize)]
struct ImageMeta {
    import_set: ImportSet,
    /// A hash of the time zone and the environment variables.
    settings: String,
    /// The image's decayed count of uses at the time `counted`. Making the image counts as one use.
    uses: f64,
    counted: SystemTime,
    /// Whether no session has started from the image yet.
    is_unused: bool,
}

impl ImageMeta {
    /// Returns the image's file name. The name depends on `settings` because libraries read the time zone and the
    /// environment variables as they are imported.
    fn name(import_set: &ImportSet, settings: &str) -> String {
        key(serde_json::json!([import_set, settings]).to_string())
    }

    fn age(&self) -> Duration {
        self.counted.elapsed().unwrap_or_default()
    }

    /// The count of uses, decayed to the present by [`HALF_LIFE`].
    fn decayed_uses(&self) -> f64 {
        self.uses * 0.5_f64.powf(self.age().div_duration_f64(HALF_LIFE))
    }

    fn write(&self, cache: &Cache) -> io::Result<()> {
        cache.write(&cache_name(&Self::name(&self.import_set, &self.settings), META_SUFFIX), &serde_json::to_vec(self)?)
    }
}

/// Returns the cache's name for the image `name`, or with a `suffix`, for a file beside it.
fn cache_name(name: &str, suffix: &str) -> String {
    format!("{}/{name}{suffix}", Image::folder())
}

/// Reads the metadata of every cached image, the most used first. Blocks.
fn read_all_meta(cache: &Cache) -> Vec<ImageMeta> {
    let files = cache.list(&Image::folder());
    let names =
        files.iter().filter_map(|file| file.strip_suffix(META_SUFFIX)).filter(|name| files.iter().any(|f| f == name));
    let mut all_meta: Vec<ImageMeta> = names.filter_map(|name| read_meta(cache, name)).collect();
    all_meta.sort_by(|a, b| b.decayed_uses().total_cmp(&a.decayed_uses()));
    all_meta
}

fn read_meta(cache: &Cache, name: &str) -> Option<ImageMeta> {
    let meta: ImageMeta = serde_json::from_slice(&cache.read(&cache_name(name, META_SUFFIX))?).ok()?;
    (ImageMeta::name(&meta.import_set, &meta.settings) == name).then_some(meta)
}

type LoadedImage = (Weak<Image>, Vec<RecordedQuery>);

pub struct ImageCache {
    cache: Cache,
    /// This server's value for [`ImageMeta::settings`].
    settings: String,
    /// The images that are in memory, so that all guests that restore one share its pages. The lock is held while an
    /// image is loaded.
    loaded: Mutex<HashMap<ImportSet, LoadedImage>>,
}

impl ImageCache {
    pub fn new(cache: Cache, settings: String) -> Self {
        Self { cache, settings, loaded: Mutex::default() }
    }

    /// Lists the import sets that have an image for this server's settings, the most used first.
    pub async fn import_sets(&self) -> Vec<ImportSet> {
        let cache = self.cache.clone();
        let all_meta = blocking(move || io::Result::Ok(read_all_meta(&cache))).await.unwrap_or_default();
        all_meta.into_iter().filter(|meta| meta.settings == self.settings).map(|meta| meta.import_set).collect()
    }

    /// Returns `None` if the image is missing, damaged or another build's.
    pub async fn load(&self, import_set: &ImportSet) -> Option<CachedImage> {
        let mut loaded = self.loaded.lock().await;
        loaded.retain(|_, (image, _)| image.strong_count() > 0);
        let in_memory = loaded.get(import_set).and_then(|(image, queries)| Some((image.upgrade()?, queries.clone())));
        let (image, queries) = match in_memory {
            Some(found) => found,
            None => {
                let (cache, name) = (self.cache.clone(), ImageMeta::name(import_set, &self.settings));
                let (image, queries) = blocking(move || io::Result::Ok(Image::load(&cache, &name))).await.ok()??;
                (Arc::new(image), queries)
            }
        };
        loaded.insert(import_set.clone(), (Arc::downgrade(&image), queries.clone()));
        Some(CachedImage { import_set: import_set.clone(), image, queries })
    }

    /// Writes an image to the cache, and removes the least used images beyond [`MAX_IMAGES`].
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
                [META_SUFFIX, ""].into_iter().for_each(|suffix| cache.remove(&cache_name(&least_used, suffix)));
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

    /// Records, in the background, that a session has started from the image or from its template.
    pub fn count_use(&self, import_set: &ImportSet) {
        let (cache, name) = (self.cache.clone(), ImageMeta::name(import_set, &self.settings));
        tokio::task::spawn_blocking(move || {
            let meta = read_meta(&cache, &name).filter(|meta| meta.is_unused || meta.age() > USE_INTERVAL)?;
            cache.open(&cache_name(&name, "")).ok()?;
            ImageMeta { uses: meta.decayed_uses() + 1.0, counted: SystemTime::now(), is_unused: false, ..meta }
                .write(&cache)
                .ok()
        });
    }
}
