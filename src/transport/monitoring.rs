//! The routes for operators: `/healthz` for load balancers and `/metrics` for Prometheus. `http.rs` serves them.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use crate::metrics::METRICS;
use crate::session::Registry;

pub fn routes(registry: Arc<Registry>) -> Router {
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics)).with_state(registry)
}

async fn health(State(registry): State<Arc<Registry>>) -> impl IntoResponse {
    if registry.calls.is_closed() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if registry.cannot_start_python() {
        (StatusCode::SERVICE_UNAVAILABLE, "Python does not start\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(registry): State<Arc<Registry>>) -> impl IntoResponse {
    METRICS.sessions.set(registry.count() as i64);
    METRICS.calls_in_progress.set(registry.calls.len() as i64);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], METRICS.render())
}
