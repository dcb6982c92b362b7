//! Templates: clean interpreters that have already made common imports, so that a new session need not wait for them.

pub mod builder;
pub mod image_cache;
mod import_set;
pub mod selection;
mod template_cache;
