//! The work that clean interpreters (those that have run no user's code) do so that a session can install and import
//! packages. [`installer::Installer`] is the entry point.

pub mod compiler;
pub mod installer;
pub mod leading_imports;
pub mod preloaded;
pub mod resolver;
