//! The cache's images of interpreters that have made imports, and how much each is used.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::consultation::Consultation;
use super::recipe::Recipe;
use crate::broker::blocking;
use crate::cache::{Cache, key};
use crate::image::Image;

/// Sessions choose what is imported, and must not be able to push all else out of the cache.
const MOST_IMAGES: usize = 16;
/// A use counts half as much after this long.
const HALF_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Uses that are closer together than this count as one.
const USE_INTERVAL: Duration = Duration::from_secs(60);
/// The end of the name of the small entry that is kept beside each image.
const CARD: &str = ".card";

/// A clean image, and how it came about.
pub struct Stock {
    pub recipe: Recipe,
    pub image: Arc<Image>,
    pub consultations: Vec<Consultation>,
}

/// Lets an image be found and ranked without being read.
#[derive(Serialize, Deserialize)]
struct Card {
    recipe: Recipe,
    /// A key of the zone and the variables.
    settings: String,
    /// How many uses it was worth at `counted`. Its making counts as one.
    uses: f64,
    counted: SystemTime,
    is_unused: bool,
}

impl Card {
    /// Libraries note the local zone and the variables as they are imported.
    fn name(recipe: &Recipe, settings: &str) -> String {
        key(serde_json::json!([recipe, settings]).to_string())
    }

    fn age(&self) -> Duration {
        self.counted.elapsed().unwrap_or_default()
    }

    fn worth(&self) -> f64 {
        self.uses * 0.5_f64.powf(self.age().div_duration_f64(HALF_LIFE))
    }

    fn write(&self, cache: &Cache) -> io::Result<()> {
        cache.write(&entry(&Self::name(&self.recipe, &self.settings), CARD), &serde_json::to_vec(self)?)
    }
}

fn entry(name: &str, ending: &str) -> String {
    format!("{}/{name}{ending}", Image::folder())
}

/// The most used comes first. Blocks.
fn read_cards(cache: &Cache) -> Vec<Card> {
    let files = cache.list(&Image::folder());
    let names = files.iter().filter_map(|file| file.strip_suffix(CARD)).filter(|name| files.iter().any(|f| f == name));
    let mut cards: Vec<Card> = names.filter_map(|name| read_card(cache, name)).collect();
    cards.sort_by(|a, b| b.worth().total_cmp(&a.worth()));
    cards
}

fn read_card(cache: &Cache, name: &str) -> Option<Card> {
    let card: Card = serde_json::from_slice(&cache.read(&entry(name, CARD))?).ok()?;
    (Card::name(&card.recipe, &card.settings) == name).then_some(card)
}

type WeakStock = (Weak<Image>, Vec<Consultation>);

pub struct Stockroom {
    cache: Cache,
    settings: String,
    /// Those that are in memory, so that all who restore one share its pages. It is locked while one is loaded.
    loaded: Mutex<HashMap<Recipe, WeakStock>>,
}

impl Stockroom {
    pub fn new(cache: Cache, settings: String) -> Self {
        Self { cache, settings, loaded: Mutex::default() }
    }

    /// The most used comes first.
    pub async fn recipes(&self) -> Vec<Recipe> {
        let cache = self.cache.clone();
        let cards = blocking(move || io::Result::Ok(read_cards(&cache))).await.unwrap_or_default();
        cards.into_iter().filter(|card| card.settings == self.settings).map(|card| card.recipe).collect()
    }

    /// None if it is missing, damaged or foreign.
    pub async fn load(&self, recipe: &Recipe) -> Option<Stock> {
        let mut loaded = self.loaded.lock().await;
        loaded.retain(|_, (image, _)| image.strong_count() > 0);
        let in_memory = loaded.get(recipe).and_then(|(image, told)| Some((image.upgrade()?, told.clone())));
        let (image, consultations) = match in_memory {
            Some(found) => found,
            None => {
                let (cache, name) = (self.cache.clone(), Card::name(recipe, &self.settings));
                let (image, told) = blocking(move || io::Result::Ok(Image::load(&cache, &name))).await.ok()??;
                (Arc::new(image), told)
            }
        };
        loaded.insert(recipe.clone(), (Arc::downgrade(&image), consultations.clone()));
        Some(Stock { recipe: recipe.clone(), image, consultations })
    }

    pub async fn store(&self, stock: &Arc<Stock>) -> io::Result<()> {
        let in_memory = (Arc::downgrade(&stock.image), stock.consultations.clone());
        self.loaded.lock().await.insert(stock.recipe.clone(), in_memory);
        let (cache, stock, settings) = (self.cache.clone(), stock.clone(), self.settings.clone());
        blocking(move || {
            let name = Card::name(&stock.recipe, &settings);
            stock.image.store(&cache, &name, &stock.consultations)?;
            let others = read_cards(&cache).into_iter().map(|card| Card::name(&card.recipe, &card.settings));
            for least_used in others.filter(|other| *other != name).skip(MOST_IMAGES - 1) {
                [CARD, ""].into_iter().for_each(|ending| cache.remove(&entry(&least_used, ending)));
            }
            let new =
                Card { recipe: stock.recipe.clone(), settings, uses: 1.0, counted: SystemTime::now(), is_unused: true };
            read_card(&cache, &name).unwrap_or(new).write(&cache)
        })
        .await
    }

    /// Notes, in the background, that a session has started from the image or from its template.
    pub fn count_use(&self, recipe: &Recipe) {
        let (cache, name) = (self.cache.clone(), Card::name(recipe, &self.settings));
        tokio::task::spawn_blocking(move || {
            let card = read_card(&cache, &name).filter(|card| card.is_unused || card.age() > USE_INTERVAL)?;
            cache.open(&entry(&name, "")).ok()?;
            Card { uses: card.worth() + 1.0, counted: SystemTime::now(), is_unused: false, ..card }.write(&cache).ok()
        });
    }
}
