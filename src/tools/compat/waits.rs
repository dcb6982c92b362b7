//! code-execution-mcp's four waits. Each ends the wait for a command, and never the command.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::CodeExecutionConfig;

const POLL: Duration = Duration::from_millis(50);

/// How a command that has printed something stands.
pub struct Progress {
    pub last_output: Instant,
    pub is_asking: bool,
}

/// Waits until `ended`, or until a wait runs out. Returns that wait's marker, if it has one.
pub async fn wait(
    config: &CodeExecutionConfig,
    ended: impl Future<Output = ()>,
    mut progress: impl FnMut() -> Option<Progress>,
) -> Option<&'static str> {
    let start = Instant::now();
    let mut ended = std::pin::pin!(ended);
    while tokio::time::timeout(POLL, &mut ended).await.is_err() {
        match progress().map(|progress| (progress.last_output.elapsed(), progress.is_asking)) {
            _ if start.elapsed() >= config.longest_wait => return Some("[MAX EXECUTION TIMEOUT REACHED]"),
            None if start.elapsed() >= config.first_output_wait => return Some("[FIRST OUTPUT TIMEOUT]"),
            Some((silence, true)) if silence >= config.dialog_wait.min(config.between_output_wait) => {
                return Some("[DIALOG DETECTED - Interactive input may be required]");
            }
            Some((silence, false)) if silence >= config.between_output_wait => break,
            _ => {}
        }
    }
    None
}
