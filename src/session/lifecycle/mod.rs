//! A session's life: its queue of jobs, the runner (the task that does the jobs), and its states between awake and
//! asleep. The registry makes each session and starts its runner.

pub mod job;
pub mod queue;
pub mod runner;
pub mod session;
pub mod state;
pub mod state_note;
pub mod stored_output;
