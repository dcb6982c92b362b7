//! The work that clean interpreters do so that a session can install and import packages.

pub mod compiler;
pub mod installer;
pub mod leading_imports;
pub mod preloaded;
pub mod resolver;
