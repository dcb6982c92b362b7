//! Clean interpreters: where sessions get theirs, and the work that clean ones do for all sessions.

mod compiler;
mod installer;
mod nursery;
mod preloaded;
mod recipe;
mod resolver;
mod shelf;
mod templates;
mod worker;

use std::sync::Arc;

pub use installer::Installer;
pub use nursery::Nursery;
use preloaded::Preloaded;
pub use templates::Templates;
pub use worker::Worker;

use crate::broker::Broker;
use crate::cache::Cache;
use crate::config::PoolConfig;

/// Each of these refers only to those before it.
pub struct Pool {
    pub nursery: Arc<Nursery>,
    pub installer: Arc<Installer>,
    pub templates: Templates,
}

impl Pool {
    pub fn new(config: &PoolConfig, cache: Cache, broker: Arc<Broker>) -> anyhow::Result<Self> {
        let preloaded = Preloaded::new(&config.preload)?;
        let mount_points = broker.mounts.iter().map(|mount| mount.point.clone()).collect();
        let nursery = Nursery::new(config.clone(), cache.clone(), mount_points)?;
        let installer = Arc::new(Installer::new(nursery.clone(), broker, cache, preloaded.clone()));
        let templates = Templates::new(nursery.clone(), installer.clone(), preloaded);
        Ok(Self { nursery, installer, templates })
    }
}
