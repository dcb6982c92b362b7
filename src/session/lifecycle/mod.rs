//! A session's queue of jobs, the task that does them, and the states between awake and asleep.

pub mod job;
pub mod queue;
pub mod runner;
pub mod session;
pub mod state;
pub mod state_note;
pub mod stored_output;
