//! `GET /files/PATH`. What code wrote is hostile, so it goes out as an attachment that no browser will run or show.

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

use super::{Files, PIECE, Place, STALL, Target, failure};
use crate::blocking::blocking;
use crate::broker::Refusal;

pub async fn get(State(files): State<Arc<Files>>, mut request: Parts) -> Result<Response, Response> {
    let target = files.target(&mut request).await?;
    let (file, size) = open(&files, &target).await.map_err(|refusal| failure("read", &target.path, refusal))?;
    let headers = [
        (header::CONTENT_LENGTH, size.to_string()),
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_DISPOSITION, disposition(target.path.rsplit('/').next().unwrap_or_default())),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox".into()),
        (header::CACHE_CONTROL, "private, no-store".into()),
    ];
    let (sender, mut pieces) = mpsc::channel(1);
    // A task of its own, so that a client which stops reading does not keep the file open or its owner's turn.
    tokio::spawn(async move {
        let _target = target;
        send(file, size, sender).await;
    });
    Ok((headers, Body::from_stream(stream::poll_fn(move |context| pieces.poll_recv(context)))).into_response())
}

async fn open(files: &Files, target: &Target) -> Result<(File, u64), Refusal> {
    let with_size = |file: File| Ok(file.metadata().map(|meta| (file, meta.len()))?);
    match &target.place {
        Place::Mount(mount, inner) => {
            let (mount, inner) = (mount.clone(), inner.clone());
            blocking(move || with_size(mount.open_to_read(&inner)?)).await
        }
        Place::Session(address) => {
            let transfer_file =
                files.toolbox.take_from_session(&target.caller, address, target.path[1..].into()).await?;
            blocking(move || with_size(transfer_file.file.try_clone()?)).await
        }
    }
}

/// If this ends early, the client sees that the body is shorter than its `Content-Length`.
async fn send(file: File, size: u64, sender: mpsc::Sender<io::Result<Bytes>>) {
    let mut pieces = ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(size), PIECE);
    while let Some(piece) = pieces.next().await {
        if sender.send_timeout(piece, STALL).await.is_err() {
            return;
        }
    }
}

/// RFC 6266, with a plain name for clients that read no other.
fn disposition(name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " .,_-+()".contains(letter);
    let plain: String = name.chars().map(|letter| if is_plain(letter) { letter } else { '_' }).collect();
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}
