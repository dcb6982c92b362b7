//! Gathers what calls print and show, within fixed bounds, until a reply takes it. `exec/` writes the output, and the
//! tools and the console read it.

pub mod full_output;
pub mod note;
pub mod progress;
pub mod requeued;
pub mod terminal_filter;
pub mod timeline;
pub mod transcript;
