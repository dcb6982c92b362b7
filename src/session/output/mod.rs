//! What calls print and show, gathered within bounds until a reply takes it.

pub mod full_output;
pub mod note;
pub mod printed;
pub mod progress;
pub mod requeued;
pub mod timeline;
pub mod transcript;
