//! Sessions: who may reach which, the life of a call, limits, checkpoints and saving.

mod actor;
mod address;
mod archive;
mod backlog;
mod call;
mod explain;
mod follower;
mod interpreter;
mod introduction;
mod job;
mod live;
mod prelude;
mod printed;
mod quota;
mod registry;
mod roster;
mod runner;
mod saver;
mod supervision;
mod timeline;
mod total_memory;
mod transcript;
mod unheard;
mod untold;

pub use actor::{Attachment, SHELL_STATUS, Session, Visit};
pub use address::{Address, Caller, ConnectionId, Owner, Scope, Workspace};
pub use call::{Audience, Call, Stop};
pub use follower::Follower;
pub use interpreter::Interpreter;
pub use introduction::Introduction;
pub use job::NoSuchSession;
pub use registry::{Registry, Whereabouts};
pub use timeline::Timeline;
pub use transcript::{Fault, Outcome, Transcript};
pub use unheard::Unheard;
