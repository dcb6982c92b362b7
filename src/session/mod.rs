//! Sessions: who may reach which, the life of a call, limits and checkpoints.

mod actor;
mod address;
mod call;
mod capped;
mod interpreter;
mod quota;
mod registry;
mod supervision;
mod transcript;

use std::sync::Arc;

pub use actor::Session;
pub use address::{Address, Caller, ConnectionId, Owner, random_id};
pub use call::{Call, Stop};
pub use capped::Capped;
pub use interpreter::Interpreter;
pub use registry::Registry;
pub use transcript::{Outcome, Transcript};

use crate::cache::Cache;
use crate::cli::SandboxOptions;
use crate::guest::Nursery;

/// What all sessions have in common.
pub struct Sandbox {
    pub options: SandboxOptions,
    pub cache: Cache,
    pub nursery: Arc<Nursery>,
}

impl Sandbox {
    pub fn new(options: SandboxOptions) -> anyhow::Result<Arc<Self>> {
        let cache = Cache::new(options.cache_dir());
        let nursery = Nursery::new(&options, cache.clone())?;
        Ok(Arc::new(Self { options, cache, nursery }))
    }
}
