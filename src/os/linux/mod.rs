pub mod confine;
mod filters;
pub mod monitor;
mod notify;
pub mod shell;
mod shell_filter;
mod title;
mod warden;

pub use title::Title;

pub const CAN_FORK: bool = true;
