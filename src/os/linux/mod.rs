pub mod confine;
mod filters;
pub mod monitor;
pub mod shell;
mod shell_filter;
mod warden;

pub const CAN_FORK: bool = true;
