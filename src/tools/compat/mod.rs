//! The tools of the servers that this one replaces, each over the same sessions. See docs/migrating.md.

pub mod code_execution;
pub mod e2b;
pub mod eryx;
pub mod pyodide;
pub mod scraper;
mod scrollback;
mod waits;

use super::Toolbox;
use crate::assets::PYTHON_VERSION;
use crate::session::{Address, Transcript};

/// Where a tool with no `session` argument keeps its state. It could not take a handle back, so a request with no
/// connection gets its owner's session of this name.
fn default_session() -> Address {
    Address::Name("0".into())
}

/// The list of written files is no part of these servers' results, which programs parse.
fn drop_file_note(transcript: &mut Transcript) {
    transcript.notes.retain(|note| !note.lists_files());
}

/// The end of a description: what code can reach on this server.
fn surroundings(toolbox: &Toolbox) -> String {
    let (mounts, network) = (toolbox.broker.mounts.summary(), toolbox.broker.network.summary());
    format!(
        "It is Python {PYTHON_VERSION} in a sandbox (Pyodide), with top-level await and no program but Python. \
         numpy, pandas, matplotlib, requests, bs4 and many more load when imported.\n\
         Folders shared with the user: {mounts}.\nNetwork: {network}."
    )
}
