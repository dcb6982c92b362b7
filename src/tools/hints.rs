//! What a client is told of a tool's effects, by which it decides when to ask the user first.

use rmcp::model::ToolAnnotations;

use crate::broker::Broker;
use crate::config::TerminalMode;

#[derive(Clone, Copy)]
pub enum Effect {
    Reads,
    /// It changes a session, and takes nothing from it.
    Adds,
    /// It can replace a file, or discard a session's state.
    Overwrites,
    /// It does whatever the flags let code do.
    RunsPython,
    RunsCommands,
}

impl Effect {
    /// What code does to its own session does not count as destructive, nor installing a package as an open world.
    pub fn annotations(self, title: &str, broker: &Broker) -> ToolAnnotations {
        let terminal = broker.launcher.as_ref().map(|launcher| launcher.mode());
        let has_host_shell = terminal == Some(TerminalMode::Host);
        let is_open_world = match self {
            Self::Reads | Self::Adds | Self::Overwrites => false,
            Self::RunsPython => has_host_shell || broker.network.is_on() || !broker.inner.is_empty(),
            Self::RunsCommands => has_host_shell,
        };
        let is_destructive = match self {
            Self::Reads | Self::Adds => false,
            Self::Overwrites => true,
            Self::RunsPython => is_open_world || broker.mounts.any_is_writable(),
            Self::RunsCommands => is_open_world || (terminal.is_some() && broker.mounts.any_is_writable()),
        };
        let annotations = ToolAnnotations::with_title(title).read_only(matches!(self, Self::Reads));
        annotations.destructive(is_destructive).open_world(is_open_world)
    }
}
