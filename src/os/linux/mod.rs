pub mod confine;
mod filters;
pub mod supervise;

pub const CAN_FORK: bool = true;
