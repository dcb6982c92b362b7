//! Stores and loads the two things that a saved session shares with others: its base image (the clean image that the
//! session started from), and the guest bundle (the JavaScript, Python and Pyodide) that made that image. The store
//! keeps both, as the next server may have neither. `saves.rs` is the caller.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use lru::LruCache;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::segment_writer::SegmentWriter;
use super::store::{Blob, BlobScope, SaveTransaction, Store};
use super::stored_image::StoredImage;
use crate::blocking::blocking;
use crate::cache::Cache;
use crate::image::{Bundle, Edition, Image};
use crate::pool::{Templates, WorkerFactory};

/// Says where a base image and its bundle are in the store. A manifest holds this under the name `foundation`.
#[derive(Clone, Serialize, Deserialize)]
pub struct BaseImageRef {
    /// See [`Image::id`].
    id: String,
    /// The JSON of a [`StoredImage`].
    image: Blob,
    /// The paths of the base image's segments (its blobs of chunks).
    #[serde(rename = "bales")]
    segments: Vec<String>,
    /// The zip file of the guest bundle.
    bundle: Blob,
    /// Identifies the build that the bundle is from.
    edition: Edition,
}

impl BaseImageRef {
    /// Returns whether `self` refers to `base`. The editions are compared too, as two builds could make the same image.
    pub fn is_of(&self, base: &Image) -> bool {
        self.id == base.id() && self.edition == base.edition()
    }

    /// Returns the paths of all the blobs that `self` refers to.
    pub fn paths(&self) -> Vec<String> {
        [&self.image.path, &self.bundle.path].into_iter().chain(&self.segments).cloned().collect()
    }
}

/// Writes base images to the store and reads them back, and remembers both so as not to repeat the work.
pub struct BaseImages {
    factory: Arc<WorkerFactory>,
    templates: Arc<Templates>,
    cache: Cache,
    /// The base images that this server has written, by id. The lock is held during a write, so that each image is
    /// written once.
    written: Mutex<LruCache<String, BaseImageRef>>,
    /// The base images that were read from the store and are in use, by id and bundle hash. The lock is held during a
    /// read.
    loaded: Mutex<HashMap<String, Weak<Image>>>,
}

impl BaseImages {
    const MAX_REMEMBERED_IMAGES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

    pub fn new(factory: Arc<WorkerFactory>, templates: Arc<Templates>, cache: Cache) -> Self {
        Self {
            factory,
            templates,
            cache,
            written: LruCache::new(Self::MAX_REMEMBERED_IMAGES).into(),
            loaded: Mutex::default(),
        }
    }

    /// Makes sure that the store has `base` and its bundle.
    pub async fn ensure_stored(
        &self,
        base: &Image,
        transaction: &Arc<SaveTransaction>,
    ) -> anyhow::Result<BaseImageRef> {
        let (id, mut written) = (base.id(), self.written.lock().await);
        if let Some(base_image) = written.get(&id).filter(|base_image| base_image.is_of(base))
            && transaction.has_common(&base_image.paths()).await?
        {
            return Ok(base_image.clone());
        }
        let put_bundle = async {
            let bundle = match base.foreign_bundle() {
                Some(bundle) => bundle.clone(),
                None => blocking(Bundle::of_this_build).await?.into(),
            };
            anyhow::Ok((transaction.put(BlobScope::Shared, bundle.zip.clone()).await?, bundle.edition.clone()))
        };
        let mut writer = SegmentWriter::for_base_image(transaction.clone());
        let ((bundle, edition), stored) = tokio::try_join!(put_bundle, writer.add_image(base))?;
        let image = transaction.put(BlobScope::Shared, serde_json::to_vec(&stored)?.into()).await?;
        let base_image = BaseImageRef { id: id.clone(), image, segments: stored.paths().collect(), bundle, edition };
        written.put(id, base_image.clone());
        Ok(base_image)
    }

    /// Returns the image that `base_image` refers to: from memory if this server has the image, and otherwise from the
    /// store.
    pub async fn load(&self, base_image: &BaseImageRef, store: &Store) -> anyhow::Result<Arc<Image>> {
        let is_of_this_build = base_image.edition == Edition::of_this_build();
        if is_of_this_build {
            if let Some(image) = self.templates.image_with_id(&base_image.id) {
                return Ok(image);
            }
            let (default_image, _) = self.factory.base_image().await?;
            if default_image.id() == base_image.id {
                return Ok(default_image);
            }
        }
        let mut loaded = self.loaded.lock().await;
        loaded.retain(|_, image| image.strong_count() > 0);
        let cache_key = format!("{} {}", base_image.id, base_image.bundle.sha256);
        if let Some(image) = loaded.get(&cache_key).and_then(Weak::upgrade) {
            return Ok(image);
        }
        let bundle = match is_of_this_build {
            true => None,
            false => Some(Bundle { edition: base_image.edition.clone(), zip: store.fetch(&base_image.bundle).await? }),
        };
        let mut stored: StoredImage = serde_json::from_slice(&store.fetch(&base_image.image).await?)?;
        let image = Arc::new(stored.load(store, Image::clean_of(bundle.map(Arc::new), &self.cache)?).await?);
        loaded.insert(cache_key, Arc::downgrade(&image));
        Ok(image)
    }
}
