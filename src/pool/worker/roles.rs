//! The roles of guests that get only the broker's services, and so can neither install packages nor start processes.

use std::sync::Arc;

use super::serving::{RequestHandler, Worker};
use crate::image::Image;
use crate::wire::Role;

/// Starts Python from nothing, so that the base image can be made of it.
pub struct ImageMaker;

/// A Python that has run no user's code: the compiler, the base template, or a guest that has no other role yet.
pub struct Helper {
    /// The image that the interpreter is restored from.
    pub base: Arc<Image>,
}

impl RequestHandler for ImageMaker {}

impl RequestHandler for Helper {}

impl Worker<Helper> {
    pub async fn fork(&mut self, title: Role) -> anyhow::Result<Self> {
        self.fork_as(title, Helper { base: self.role.base.clone() }).await
    }
}
