//! Clean interpreters, and the work that they do for sessions.

mod compiler;
mod nursery;
mod recipe;
mod templates;
mod worker;

pub use compiler::Compiler;
pub use nursery::Nursery;
pub use templates::Templates;
pub use worker::Worker;
