//! code-execution-mcp's four waits. Each ends the wait for a command, and never the command.

use std::time::Duration;

use anyhow::Context;
use tokio::time::Instant;

use crate::cli::variable;

const POLL: Duration = Duration::from_millis(50);

pub struct Waits {
    first_output: Duration,
    between_output: Duration,
    dialog: Duration,
    in_all: Duration,
}

/// How a command that has printed something stands.
pub struct Progress {
    pub last_output: Instant,
    pub is_asking: bool,
}

fn seconds(name: &str, default: u64) -> anyhow::Result<Duration> {
    let Some(text) = variable(name) else { return Ok(Duration::from_secs(default)) };
    let wait = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    wait.filter(|wait| !wait.is_zero()).with_context(|| format!("{name}={text}: give a number of seconds above 0"))
}

impl Waits {
    pub fn from_environment() -> anyhow::Result<Self> {
        Ok(Self {
            first_output: seconds("CODE_EXEC_FIRST_OUTPUT_TIMEOUT", 30)?,
            between_output: seconds("CODE_EXEC_BETWEEN_OUTPUT_TIMEOUT", 15)?,
            dialog: seconds("CODE_EXEC_DIALOG_TIMEOUT", 5)?,
            in_all: seconds("CODE_EXEC_MAX_EXEC_TIMEOUT", 180)?,
        })
    }

    /// Waits until `ended`, or until a wait runs out. Returns that wait's marker, if it has one.
    pub async fn wait(
        &self,
        ended: impl Future<Output = ()>,
        mut progress: impl FnMut() -> Option<Progress>,
    ) -> Option<&'static str> {
        let start = Instant::now();
        let mut ended = std::pin::pin!(ended);
        while tokio::time::timeout(POLL, &mut ended).await.is_err() {
            match progress().map(|progress| (progress.last_output.elapsed(), progress.is_asking)) {
                _ if start.elapsed() >= self.in_all => return Some("[MAX EXECUTION TIMEOUT REACHED]"),
                None if start.elapsed() >= self.first_output => return Some("[FIRST OUTPUT TIMEOUT]"),
                Some((silence, true)) if silence >= self.dialog.min(self.between_output) => {
                    return Some("[DIALOG DETECTED - Interactive input may be required]");
                }
                Some((silence, false)) if silence >= self.between_output => break,
                _ => {}
            }
        }
        None
    }
}
