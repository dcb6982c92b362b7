//! The subcommands that `cli::main` runs, one in each file.

pub mod config;
pub mod doctor;
pub mod fetch;
pub mod run;
pub mod serve;
pub mod sessions;
pub mod undo;
