//! What a saved session rests on and shares with others: the clean image that it started from, and the guest bundle
//! that made that. The store keeps both, as the next server may have neither.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{Nursery, Templates};
use crate::broker::blocking;
use crate::cache::Cache;
use crate::image::{Baler, Bundle, Edition, Image, StoredImage};
use crate::store::{Blob, Deposit, Shelf, Store};

#[derive(Clone, Serialize, Deserialize)]
pub struct Foundation {
    /// See [`Image::id`].
    id: String,
    /// The JSON of a [`StoredImage`].
    image: Blob,
    /// The paths of that image's bales.
    bales: Vec<String>,
    bundle: Blob,
    edition: Edition,
}

impl Foundation {
    /// Two builds could make the same image.
    pub fn is_of(&self, base: &Image) -> bool {
        self.id == base.id() && self.edition == base.edition()
    }

    pub fn paths(&self) -> Vec<String> {
        [&self.image.path, &self.bundle.path].into_iter().chain(&self.bales).cloned().collect()
    }
}

pub struct Foundations {
    nursery: Arc<Nursery>,
    templates: Arc<Templates>,
    cache: Cache,
    /// Those that this server has written, by id. It is locked while one is, so that it is written once.
    written: Mutex<HashMap<String, Foundation>>,
    /// The images that were read from the store and are in use, by id. It is locked while one is read.
    loaded: Mutex<HashMap<String, Weak<Image>>>,
}

impl Foundations {
    const MOST_REMEMBERED: usize = 64;

    pub fn new(nursery: Arc<Nursery>, templates: Arc<Templates>, cache: Cache) -> Self {
        Self { nursery, templates, cache, written: Mutex::default(), loaded: Mutex::default() }
    }

    /// Makes sure that the store has `base` and its bundle.
    pub async fn lay(&self, base: &Image, deposit: &Arc<Deposit>) -> anyhow::Result<Foundation> {
        let (id, mut written) = (base.id(), self.written.lock().await);
        if let Some(foundation) = written.get(&id).filter(|foundation| foundation.is_of(base))
            && deposit.has_common(&foundation.paths()).await?
        {
            return Ok(foundation.clone());
        }
        let put_bundle = async {
            let bundle = match base.foreign_bundle() {
                Some(bundle) => bundle.clone(),
                None => blocking(Bundle::of_this_build).await?.into(),
            };
            anyhow::Ok((deposit.put(Shelf::Shared, bundle.zip.clone()).await?, bundle.edition.clone()))
        };
        let mut baler = Baler::for_clean_image(deposit.clone());
        let ((bundle, edition), stored) = tokio::try_join!(put_bundle, baler.add_image(base))?;
        let image = deposit.put(Shelf::Shared, serde_json::to_vec(&stored)?.into()).await?;
        let foundation = Foundation { id: id.clone(), image, bales: stored.paths().collect(), bundle, edition };
        if written.len() >= Self::MOST_REMEMBERED {
            written.clear();
        }
        written.insert(id, foundation.clone());
        Ok(foundation)
    }

    /// The image of `foundation`: one that is in memory, or else the store's.
    pub async fn base(&self, foundation: &Foundation, store: &Store) -> anyhow::Result<Arc<Image>> {
        let is_ours = foundation.edition == Edition::of_this_build();
        if is_ours {
            if let Some(image) = self.templates.image_with_id(&foundation.id) {
                return Ok(image);
            }
            let (plain, _) = self.nursery.base_image().await?;
            if plain.id() == foundation.id {
                return Ok(plain);
            }
        }
        let mut loaded = self.loaded.lock().await;
        loaded.retain(|_, image| image.strong_count() > 0);
        let name = format!("{} {}", foundation.id, foundation.bundle.sha256);
        if let Some(image) = loaded.get(&name).and_then(Weak::upgrade) {
            return Ok(image);
        }
        let bundle = match is_ours {
            true => None,
            false => Some(Bundle { edition: foundation.edition.clone(), zip: store.fetch(&foundation.bundle).await? }),
        };
        let mut stored: StoredImage = serde_json::from_slice(&store.fetch(&foundation.image).await?)?;
        let image = Arc::new(stored.load(store, Image::clean_of(bundle.map(Arc::new), &self.cache)?).await?);
        loaded.insert(name, Arc::downgrade(&image));
        Ok(image)
    }
}
