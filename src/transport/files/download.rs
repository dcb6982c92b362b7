//! `GET /files/PATH`: streams a file from a mount (a host folder that code can see) or from a session. What code wrote
//! may be hostile, so the file goes out as an attachment that no browser will run or show.

use std::fs::File;
use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;

use super::{CHUNK_BYTES, FileLocation, FileService, STALL_TIMEOUT, TargetFile, error_response};
use crate::blocking::blocking;
use crate::broker::Refusal;

pub async fn get(State(service): State<Arc<FileService>>, mut request: Parts) -> Result<Response, Response> {
    let target = service.target(&mut request).await?;
    let (file, size) =
        open(&service, &target).await.map_err(|refusal| error_response("read", &target.path, refusal))?;
    let headers = [
        (header::CONTENT_LENGTH, size.to_string()),
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_DISPOSITION, disposition(target.path.rsplit('/').next().unwrap_or_default())),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox".into()),
        (header::CACHE_CONTROL, "private, no-store".into()),
    ];
    let (sender, mut chunks) = mpsc::channel(1);
    // Sending is a task of its own, so that it can time out: a client that stops reading must not keep the file open,
    // or use up one of its owner's transfers.
    tokio::spawn(async move {
        let _target = target;
        send(file, size, sender).await;
    });
    Ok((headers, Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context)))).into_response())
}

/// Returns the open file and its size. A session's file is first copied to a temporary file.
async fn open(service: &FileService, target: &TargetFile) -> Result<(File, u64), Refusal> {
    let with_size = |file: File| Ok(file.metadata().map(|meta| (file, meta.len()))?);
    match &target.location {
        FileLocation::Mount(mount, path_in_mount, _) => {
            let (mount, path_in_mount) = (mount.clone(), path_in_mount.clone());
            blocking(move || with_size(mount.open_to_read(&path_in_mount)?)).await
        }
        FileLocation::Session(address) => {
            let transfer_file =
                service.toolbox.copy_from_session(&target.caller, address, target.path[1..].into()).await?;
            blocking(move || with_size(transfer_file.file.try_clone()?)).await
        }
    }
}

/// Sends the file in chunks. If sending ends early, the client sees that the body is shorter than its `Content-Length`.
async fn send(file: File, size: u64, sender: mpsc::Sender<io::Result<Bytes>>) {
    let mut chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(size), CHUNK_BYTES);
    while let Some(chunk) = chunks.next().await {
        if sender.send_timeout(chunk, STALL_TIMEOUT).await.is_err() {
            return;
        }
    }
}

/// Returns the `Content-Disposition` of RFC 6266, with an ASCII name for clients that read no other.
fn disposition(name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " .,_-+()".contains(letter);
    let plain: String = name.chars().map(|letter| if is_plain(letter) { letter } else { '_' }).collect();
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}
