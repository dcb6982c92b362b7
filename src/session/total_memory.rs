//! Holds all guests together to `--max-total-memory`, before the kernel would end the whole container.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::job::Bedtime;
use super::runner::Facilities;
use crate::process::{Grower, Tally};

/// How fast a guest may take memory, in bytes a second. It sets how soon to look again.
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long calls are held up for one session to go to sleep.
const SLEEPING_PATIENCE: Duration = Duration::from_secs(5);

/// The least that a call must have taken to be undone, when all guests have `total`. Below the limit small calls still
/// run, so that whoever filled the memory harms no neighbour, and even above it one that only frees memory does.
fn least_to_undo(total: u64, limit: u64) -> u64 {
    match total {
        _ if total <= limit => 32 << 20,
        _ if total <= limit + limit / 10 => 8 << 20,
        _ => 1 << 20,
    }
}

pub async fn keep_within(limit: u64, facilities: Arc<Facilities>) {
    let (high_water, roster) = (limit - limit / 10, &facilities.roster);
    let mut census = facilities.pool.nursery.census();
    loop {
        let count = move || (census.take(high_water), census);
        let Ok((Tally { total, mut growers }, counted)) = spawn_blocking(count).await else { return };
        census = counted;
        roster.is_out_of_memory.store(total > limit, Relaxed);
        if total > high_water {
            growers.retain(|grower| grower.growth >= least_to_undo(total, limit));
            if let Some(sleeper) = roster.sleeper() {
                let _held_up: Vec<_> = growers.iter().map(Grower::hold_up).collect();
                let _ = timeout(SLEEPING_PATIENCE, sleeper.sleep(Bedtime::Unused)).await;
                sleep(SHORTEST_PAUSE).await;
                continue;
            }
            growers.iter().max_by_key(|grower| grower.growth).into_iter().for_each(Grower::condemn);
        }
        let time_to_fill = high_water.saturating_sub(total) as f64 / FASTEST_GROWTH;
        sleep(Duration::from_secs_f64(time_to_fill).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}
