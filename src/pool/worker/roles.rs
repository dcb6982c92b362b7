//! The two roles of a [`Worker`] whose guest gets only the broker's services, and so can neither install packages nor
//! start processes. `factory.rs` makes workers in these roles.

use std::sync::Arc;

use super::serving::{RequestHandler, Worker};
use crate::image::Image;
use crate::wire::Role;

/// The role of the guest that starts Python from nothing, so that the base image can be made of it.
pub struct ImageMaker;

/// The role of a Python that has run no user's code: the compiler, the base template, or a guest that has no other role
/// yet.
pub struct BrokerOnly {
    /// The image that the interpreter is restored from.
    pub base: Arc<Image>,
}

impl RequestHandler for ImageMaker {}

impl RequestHandler for BrokerOnly {}

impl Worker<BrokerOnly> {
    /// Forks the guest. `title` is what the copy is called in `ps`.
    pub async fn fork(&mut self, title: Role) -> anyhow::Result<Self> {
        self.fork_as(title, BrokerOnly { base: self.role.base.clone() }).await
    }
}
