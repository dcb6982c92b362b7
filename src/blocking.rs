//! Moves work that may wait on a disk off the server's one async thread. Any part of the server may call it.

/// Runs `work` on Tokio's blocking pool. A panic in `work` becomes an I/O error.
pub async fn blocking<T: Send + 'static, E: From<std::io::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?
}
