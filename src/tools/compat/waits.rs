//! The four time limits after which the tools in `code_execution.rs` reply while a command runs: for the first output,
//! between outputs, after a question, and in total. Each ends the wait for a command, and never the command.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::CodeExecutionConfig;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The state of a command that has printed something.
pub struct CommandProgress {
    pub last_output: Instant,
    /// Whether the command seems to wait for an answer to a question.
    pub is_asking: bool,
}

/// Waits until `ended`, or until a time limit runs out. Returns the marker with which the reply names that limit, if
/// the limit has one.
pub async fn wait(
    config: &CodeExecutionConfig,
    ended: impl Future<Output = ()>,
    mut progress: impl FnMut() -> Option<CommandProgress>,
) -> Option<&'static str> {
    let start = Instant::now();
    let mut ended = std::pin::pin!(ended);
    while tokio::time::timeout(POLL_INTERVAL, &mut ended).await.is_err() {
        match progress().map(|progress| (progress.last_output.elapsed(), progress.is_asking)) {
            _ if start.elapsed() >= config.max_wait => return Some("[MAX EXECUTION TIMEOUT REACHED]"),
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
