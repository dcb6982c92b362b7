//! Templates: clean interpreters (ones that have run no user's code) that have already made common imports, so that a
//! new session need not wait for those imports.
//!
//! `selection.rs` chooses a template for a session, and `builder.rs` makes the missing ones. `template_cache.rs` holds
//! them in memory, and `image_cache.rs` holds their images on disk.

pub mod builder;
pub mod image_cache;
mod import_set;
pub mod selection;
mod template_cache;
