//! The server's Prometheus metrics. Any part may update `METRICS`, and `transport/monitoring.rs` serves them at
//! `/metrics`. No label holds anything that a client chose.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// The help texts in `render` say what each field measures.
pub struct Metrics {
    pub calls: Family<Labels<2>, Counter>,
    pub durations: Family<Labels<1>, Histogram>,
    pub calls_in_progress: Gauge,
    pub sessions: Gauge,
    pub losses: Family<Labels<1>, Counter>,
    pub saves: Family<Labels<1>, Counter>,
    pub resumes: Family<Labels<1>, Counter>,
    pub refusals: Family<[(&'static str, u16); 1], Counter>,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    calls: Family::default(),
    durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 11))),
    calls_in_progress: Gauge::default(),
    sessions: Gauge::default(),
    losses: Family::default(),
    saves: Family::default(),
    resumes: Family::default(),
    refusals: Family::default(),
});

impl Metrics {
    /// Returns all metrics in the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut registry = Registry::with_prefix("pyodide_mcp");
        registry.register("calls", "Tool calls that have ended", self.calls.clone());
        registry.register("call_duration_seconds", "From a call's arrival to its reply", self.durations.clone());
        registry.register("calls_in_progress", "Tool calls that await their reply", self.calls_in_progress.clone());
        registry.register("sessions", "Sessions that are awake", self.sessions.clone());
        registry.register("worker_losses", "Workers that died or had to be killed", self.losses.clone());
        registry.register("saves", "Attempts to save a session", self.saves.clone());
        registry.register("resumes", "Attempts to resume a saved session", self.resumes.clone());
        registry.register("http_refusals", "HTTP requests that were refused", self.refusals.clone());
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
