//! The `instructions` that the server sends when a client connects. Some clients choose by this text which servers'
//! tools to load.

use super::Toolbox;
use super::files::links::FILES_ROUTE;
use super::origin::Origin;
use crate::session::Caller;

/// Advises a new session for each task, as a client may send all its conversations over one connection. The text begins
/// with a space.
pub fn advice_on_sessions(caller: &Caller) -> &'static str {
    match caller.has_default_session() {
        true => " Other conversations may share the default session, so name a new `session` for each new task.",
        false => " Use a new `session` for each new task.",
    }
}

pub fn for_client(toolbox: &Toolbox, origin: &Origin) -> String {
    let mut text = format!(
        "Runs Python in a sandbox, with numpy, pandas, matplotlib and more. Use it to calculate, analyse data, draw \
         charts, test code, and read or make files such as CSV, Excel and PDF. Folders shared with the user: {}.{}",
        toolbox.broker.mounts.summary(),
        advice_on_sessions(&origin.caller)
    );
    if let Some(url) = &origin.public_url {
        text += &format!(
            " A reply gives a link to each file that the code wrote: pass the link on, whole, and not the content. \
             The user can upload a file with an HTTP PUT to {url}{FILES_ROUTE}/ followed by its path."
        );
    }
    text
}
