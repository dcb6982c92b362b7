//! Sessions: who may reach which, the life of a call, limits and checkpoints.

mod actor;
mod address;
mod archive;
mod call;
mod explain;
mod interpreter;
mod live;
mod prelude;
mod printed;
mod quota;
mod registry;
mod supervision;
mod transcript;

pub use actor::{Attachment, Session};
pub use address::{Address, Caller, ConnectionId, Owner};
pub use call::{Audience, Call, Stop};
pub use interpreter::Interpreter;
pub use registry::Registry;
pub use transcript::{Fault, Outcome, Transcript};
