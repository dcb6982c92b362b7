//! Makes a tool's MCP annotations for `tools/list`. They tell a client the tool's effects, by which the client decides
//! when to ask the user first.

use rmcp::model::ToolAnnotations;

use crate::broker::Broker;
use crate::config::TerminalMode;

/// The most that a tool can do.
#[derive(Clone, Copy)]
pub enum Effect {
    Reads,
    /// The tool changes a session, and removes nothing from it.
    Adds,
    /// The tool can replace a file, or discard a session's state.
    Overwrites,
    /// The tool does whatever the server's flags let Python code do.
    RunsPython,
    RunsCommands,
}

impl Effect {
    /// What code does to its own session does not count as destructive, and installing a package does not count as
    /// reaching an open world.
    pub fn annotations(self, title: &str, broker: &Broker) -> ToolAnnotations {
        let terminal = broker.launcher.as_ref().map(|launcher| launcher.mode());
        let has_host_shell = terminal == Some(TerminalMode::Host);
        let is_open_world = match self {
            Self::Reads | Self::Adds | Self::Overwrites => false,
            Self::RunsPython => has_host_shell || broker.network.is_on() || !broker.mcp_servers.is_empty(),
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
