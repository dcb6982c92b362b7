pub mod confine;
mod filters;
pub mod shell;
mod shell_filter;
pub mod supervise;
mod warden;

pub const CAN_FORK: bool = true;
