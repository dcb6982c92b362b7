//! All that a guest can reach beyond its own memory, and the policy on it.

pub mod browser;
pub mod files;
mod fonts;
mod inner;
mod mounts;
pub mod network;
pub mod packages;
mod refusal;
mod secrets;
pub mod terminal;

use std::sync::Arc;

pub use crate::cli::ReachOptions;
use crate::pool::Templates;
pub use crate::pool::Worker;
pub use browser::{Browsers, HOW_TO_GET_CHROMIUM};
use bytes::Bytes;
pub use files::Content;
pub use fonts::find_font;
pub use inner::InnerServers;
pub use mounts::{Mount, Mounts};
use network::Network;
pub use packages::{Downloads, Packages};
pub use refusal::Refusal;
pub use secrets::Secrets;
use serde_json::Value;

use crate::cache::Cache;
use crate::cli::SandboxOptions;
use crate::pool::Nursery;

pub struct Broker {
    pub mounts: Mounts,
    pub packages: Packages,
    pub network: Network,
    pub inner: InnerServers,
    pub templates: Templates,
    pub browsers: Browsers,
    pub nursery: Arc<Nursery>,
}

#[derive(Default)]
pub struct Answer {
    pub value: Value,
    pub blob: Bytes,
}

impl Answer {
    pub fn value(value: impl Into<Value>) -> Self {
        Self { value: value.into(), blob: Bytes::new() }
    }

    pub fn blob(blob: impl Into<Bytes>) -> Self {
        let blob = blob.into();
        Self { value: blob.len().into(), blob }
    }
}

impl Broker {
    pub fn new(
        options: &SandboxOptions,
        cache: Cache,
        mounts: Mounts,
        inner: InnerServers,
        browsers: Browsers,
        nursery: Arc<Nursery>,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            mounts,
            packages: Packages::new(options, cache)?,
            network: Network::new(&options.reach)?,
            inner,
            templates: Templates::new(&options.preload)?,
            browsers,
            nursery,
        }))
    }

    /// An interpreter that has run no user's code.
    pub async fn worker(self: &Arc<Self>) -> anyhow::Result<Worker> {
        Ok(Worker::new(self.nursery.worker().await?, self.clone()))
    }
}

/// Runs work that may wait on a disk off the server's one thread.
pub async fn blocking<T: Send + 'static, E: From<std::io::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?
}
