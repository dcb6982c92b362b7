//! Holds all guests together to `--max-total-memory`, before the kernel would end the whole container.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::process::{GrowingGuest, MemoryReading};
use crate::session::lifecycle::job::SleepReason;
use crate::session::lifecycle::runner::SharedContext;

/// How fast a guest may take memory, in bytes a second. It sets how soon to look again.
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// How long calls are held up for one session to go to sleep.
const SLEEPING_TIMEOUT: Duration = Duration::from_secs(5);

/// The least that a call must have taken to be undone, when all guests have `total`. Below the limit small calls still
/// run, so that whoever filled the memory harms no neighbour, and even above it one that only frees memory does.
fn least_to_undo(total: u64, limit: u64) -> u64 {
    match total {
        _ if total <= limit => 32 << 20,
        _ if total <= limit + limit / 10 => 8 << 20,
        _ => 1 << 20,
    }
}

pub async fn keep_within(limit: u64, shared: Arc<SharedContext>) {
    let (high_water, table) = (limit - limit / 10, &shared.table);
    let mut memory_monitor = shared.pool.factory.memory_monitor();
    loop {
        let count = move || (memory_monitor.take(high_water), memory_monitor);
        let Ok((MemoryReading { total, mut growing }, counted)) = spawn_blocking(count).await else { return };
        memory_monitor = counted;
        table.is_out_of_memory.store(total > limit, Relaxed);
        if total > high_water {
            growing.retain(|guest| guest.growth >= least_to_undo(total, limit));
            if let Some(sleeper) = table.sleeper() {
                let _held_up: Vec<_> = growing.iter().map(GrowingGuest::pause).collect();
                let _ = timeout(SLEEPING_TIMEOUT, sleeper.sleep(SleepReason::Unused)).await;
                sleep(SHORTEST_PAUSE).await;
                continue;
            }
            growing.iter().max_by_key(|guest| guest.growth).into_iter().for_each(GrowingGuest::oom_kill);
        }
        let time_to_fill = high_water.saturating_sub(total) as f64 / FASTEST_GROWTH;
        sleep(Duration::from_secs_f64(time_to_fill).clamp(SHORTEST_PAUSE, MAX_PAUSE)).await;
    }
}
