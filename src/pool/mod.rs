//! Clean interpreters: where sessions get theirs, and the work that clean ones do for all sessions.

mod builder;
mod checkpoint;
mod child;
mod children;
mod compiler;
mod consultation;
mod foundations;
mod frozen;
mod household;
mod imaging;
mod installer;
mod nursery;
mod opening;
mod preloaded;
mod recipe;
mod resolver;
mod saves;
mod shelf;
mod stockroom;
mod templates;
mod worker;

use std::sync::Arc;

pub use builder::Builder;
pub use checkpoint::{Checkpoint, Copier, Successor};
use foundations::Foundations;
pub use installer::Installer;
pub use nursery::Nursery;
pub use opening::Opening;
use preloaded::Preloaded;
pub use saves::{Draft, Manifest, Saves};
use stockroom::Stockroom;
pub use templates::Templates;
pub use worker::Worker;

use crate::broker::Broker;
use crate::cache::{Cache, key};
use crate::config::PoolConfig;

/// Each of these refers only to those before it.
pub struct Pool {
    pub nursery: Arc<Nursery>,
    pub installer: Arc<Installer>,
    pub templates: Arc<Templates>,
    pub builder: Builder,
    pub copier: Copier,
    pub saves: Saves,
}

impl Pool {
    pub fn new(config: &PoolConfig, cache: Cache, broker: Arc<Broker>) -> anyhow::Result<Self> {
        let preloaded = Preloaded::new(&config.preload)?;
        let shares_images = !broker.mounts.can_affect_imports();
        let settings = key(serde_json::json!([config.timezone, config.environment]).to_string());
        let stockroom = shares_images.then(|| Stockroom::new(cache.clone(), settings));
        let nursery = Nursery::new(config.clone(), cache.clone(), broker.clone())?;
        let installer = Arc::new(Installer::new(nursery.clone(), broker, cache.clone(), preloaded.clone()));
        let templates = Arc::new(Templates::new(installer.clone(), preloaded, stockroom));
        let copier = Copier::new(installer.clone(), cache.clone(), config.clone());
        let saves = Saves {
            installer: installer.clone(),
            templates: templates.clone(),
            foundations: Foundations::new(nursery.clone(), templates.clone(), cache.clone()),
            cache: cache.clone(),
            max_memory: config.max_memory,
        };
        let builder = Builder {
            nursery: nursery.clone(),
            templates: templates.clone(),
            cache,
            max_memory: config.max_memory,
            warms_up: config.warms_up,
        };
        Ok(Self { nursery, installer, templates, builder, copier, saves })
    }
}
