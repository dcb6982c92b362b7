//! Sessions: who may reach which, the life of a call, limits and checkpoints.

mod actor;
mod address;
mod archive;
mod call;
mod interpreter;
mod printed;
mod quota;
mod registry;
mod supervision;
mod transcript;

use std::path::Path;
use std::sync::Arc;

pub use crate::capped::Capped;
pub use crate::tools::compat::scrollback::Console;
pub use actor::Session;
pub use address::{Address, Caller, ConnectionId, Owner, random_id};
pub use call::{Call, Stop};
pub use interpreter::Interpreter;
pub use registry::Registry;
pub use transcript::{Outcome, Transcript};

use crate::broker::{Broker, Browsers, InnerServers, Mounts, Secrets};
use crate::cache::Cache;
use crate::cli::SandboxOptions;
use crate::pool::Nursery;

/// What all sessions have in common.
pub struct Sandbox {
    pub options: SandboxOptions,
    pub cache: Cache,
    pub nursery: Arc<Nursery>,
    pub broker: Arc<Broker>,
}

impl Sandbox {
    pub fn new(options: SandboxOptions, token_file: Option<&Path>) -> anyhow::Result<Arc<Self>> {
        let cache = Cache::new(options.cache_dir());
        let mut secrets = Secrets::new(token_file, &cache);
        Console::protect_logs(&mut secrets);
        let inner = InnerServers::load(&options.reach, &mut secrets)?;
        let browsers = Browsers::load(&options, &mut secrets)?;
        let mounts = Mounts::new(&options, &secrets)?;
        let nursery = Nursery::new(&options, cache.clone(), mounts.iter().map(|mount| mount.point.clone()).collect())?;
        let broker = Broker::new(&options, cache.clone(), mounts, inner, browsers, nursery.clone())?;
        Ok(Arc::new(Self { options, cache, nursery, broker }))
    }
}
