//! All that a guest can reach beyond its own memory, and the policy on it.

mod access;
mod browser;
mod descriptors;
mod fonts;
mod fs;
mod inner;
mod network;
pub mod packages;
mod parcel;
mod refusal;
mod secrets;
pub mod terminal;

use std::sync::Arc;

pub use access::{Access, Served, Work, answering};
pub use browser::{Browsers, HOW_TO_GET_CHROMIUM};
use bytes::Bytes;
pub use descriptors::{Descriptor, Descriptors};
pub use fonts::Fonts;
pub use fs::{Content, Mount, MountTable, Mounts, SavedFiles, WriteMode};
pub use inner::InnerServers;
pub use network::Network;
pub use packages::{Downloads, Packages};
pub use parcel::Parcel;
pub use refusal::Refusal;
pub use secrets::{Protection, Secrets};
use serde_json::Value;

/// What all guests share. Each reaches it through an [`Access`] of its own.
pub struct Broker {
    pub mounts: MountTable,
    pub descriptors: Arc<Descriptors>,
    pub packages: Packages,
    pub network: Arc<Network>,
    pub inner: InnerServers,
    pub browsers: Browsers,
    pub fonts: Fonts,
    /// None if the terminal is off.
    pub launcher: Option<Arc<terminal::Launcher>>,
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

/// Runs work that may wait on a disk off the server's one thread.
pub async fn blocking<T: Send + 'static, E: From<std::io::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?
}
