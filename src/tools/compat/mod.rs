//! The tools of the servers that this one replaces, each over the same sessions. See docs/migrating.md.

pub mod code_execution;
pub mod e2b;
pub mod eryx;
pub mod pyodide;
pub mod scraper;
pub mod scrollback;
mod waits;

use crate::session::{Address, Sandbox, Transcript};

/// Stops the start if a variable of theirs is malformed.
pub fn check_environment() -> anyhow::Result<()> {
    waits::Waits::from_environment().map(drop)
}

/// Where a tool with no `session` argument keeps its state. It could not take a handle back, so a request with no
/// connection gets its owner's session of this name.
fn default_session() -> Address {
    Address::Name("0".into())
}

/// The list of written files is no part of these servers' results, which programs parse.
fn drop_file_note(transcript: &mut Transcript) {
    transcript.notes.retain(|note| !note.starts_with("Files written: "));
}

/// The end of a description: what code can reach on this server.
fn surroundings(sandbox: &Sandbox) -> String {
    let (mounts, network) = (sandbox.broker.mounts.summary(), sandbox.broker.network.summary());
    format!(
        "It is Python 3.14 in a sandbox (Pyodide), with top-level await and no subprocesses. \
         numpy, pandas, matplotlib, requests, bs4 and many more load when imported.\n\
         Folders shared with the user: {mounts}.\nNetwork: {network}."
    )
}
