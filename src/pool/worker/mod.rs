//! The server's handle on one guest process. A [`Worker`]'s type parameter is its role, which decides the requests that
//! it serves beyond the broker's.
//!
//! | Role | Guests | Also serves |
//! |---|---|---|
//! | [`ImageMaker`], [`Helper`] | the image maker; the compiler and the base template | nothing |
//! | `CodeRunner` | sessions, checkpoints and templates | installs and subprocesses |
//! | [`recorder::Recorder`] | the resolver, and a template during its imports | the same, and it records the installs |
//! | `ChildRole` | subprocesses | the same, and requests to the parent |

pub mod child;
mod code_runner;
pub mod imaging;
pub mod recorder;
mod roles;
mod serving;

pub use code_runner::{CodeWorker, Services};
pub use roles::{Helper, ImageMaker};
pub use serving::{RequestHandler, Worker};
