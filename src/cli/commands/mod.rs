//! One file for each subcommand.

pub mod config;
pub mod doctor;
pub mod fetch;
pub mod run;
pub mod serve;
pub mod sessions;
