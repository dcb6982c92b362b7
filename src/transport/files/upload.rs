//! `PUT /files/PATH`. The file is replaced only once all of the body is there.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use serde_json::json;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::time::timeout;

use super::{Files, PIECE, Place, STALL, Target, bad_request, failure, is_upload};
use crate::blocking::blocking;
use crate::broker::Refusal;

/// How long the body of a refused upload is still taken.
const DISCARDING: Duration = Duration::from_secs(30);

/// Reads on after a refusal: most clients send all of a body first, and one that is cut off never sees the reason.
pub fn discard(request: &Parts, body: Body) {
    // A client that asks before it sends is spared the sending.
    if is_upload(request) && !request.headers.contains_key(header::EXPECT) {
        drain(body.into_data_stream());
    }
}

fn drain(mut body: BodyDataStream) {
    tokio::spawn(timeout(DISCARDING, async move { while let Some(Ok(_)) = body.next().await {} }));
}

pub async fn put(State(files): State<Arc<Files>>, request: Request) -> Response {
    let (mut request, body) = request.into_parts();
    let mut upload = Upload { announced: body.size_hint().lower(), body: body.into_data_stream(), has_begun: false };
    let outcome = async {
        check_headers(&request).map_err(bad_request)?;
        let target = files.target(&mut request).await?;
        upload.store(&files, &target).await.map_err(|refusal| failure("write", &target.path, refusal))
    };
    outcome.await.unwrap_or_else(|refusal| {
        if upload.has_begun || !request.headers.contains_key(header::EXPECT) {
            drain(upload.body);
        }
        refusal
    })
}

/// With any of these the body is not the whole file, and would silently be stored as if it were.
fn check_headers(request: &Parts) -> Result<(), &'static str> {
    let text = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default().to_ascii_lowercase());
    if text(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("multipart/form-data")) {
        return Err("send the file itself as the body, as `curl -T FILE` does, and not a form");
    }
    if text(header::CONTENT_RANGE).is_some() || text(header::CONTENT_ENCODING).is_some_and(|kind| kind != "identity") {
        return Err("send the whole file as it is, without Content-Range or Content-Encoding");
    }
    Ok(())
}

struct Upload {
    body: BodyDataStream,
    /// Its `Content-Length`, or 0.
    announced: u64,
    has_begun: bool,
}

impl Upload {
    async fn store(&mut self, files: &Files, target: &Target) -> Result<Response, Refusal> {
        let max_memory = files.toolbox.limits.max_memory;
        let limit = match target.place {
            Place::Session(_) if max_memory < files.max_upload => Limit(max_memory, "--max-memory; use a mount"),
            _ => Limit(files.max_upload, "--max-upload"),
        };
        limit.check(self.announced)?;
        match &target.place {
            Place::Mount(mount, inner) => {
                let (mount, inner) = (mount.clone(), inner.clone());
                let replacement = blocking(move || Ok::<_, Refusal>(mount.replace(&inner)?)).await?;
                let size = self.write_to(&replacement.file, &limit).await?;
                let status = if replacement.is_new() { StatusCode::CREATED } else { StatusCode::OK };
                blocking(move || replacement.finish()).await?;
                Ok((status, Json(json!({"path": target.path, "bytes": size}))).into_response())
            }
            Place::Session(address) => {
                let transfer_file = files.toolbox.transfer_file().await?;
                let size = self.write_to(&transfer_file.file, &limit).await?;
                let path = target.path[1..].into();
                let session =
                    files.toolbox.put_in_session(&target.caller, address, path, (transfer_file, size)).await?;
                Ok(Json(json!({"session": session, "bytes": size})).into_response())
            }
        }
    }

    /// Returns the size.
    async fn write_to(&mut self, file: &File, limit: &Limit) -> Result<u64, Refusal> {
        let (mut file, mut size) = (BufWriter::with_capacity(PIECE, tokio::fs::File::from_std(file.try_clone()?)), 0);
        let stalled = |_| Refusal::new("ETIMEDOUT", format!("nothing arrived for {} s", STALL.as_secs()));
        self.has_begun = true;
        while let Some(piece) = timeout(STALL, self.body.next()).await.map_err(stalled)? {
            let piece = piece.map_err(|_| Refusal::new("EINVAL", "the upload was cut short"))?;
            size += piece.len() as u64;
            limit.check(size)?;
            file.write_all(&piece).await?;
        }
        file.flush().await?;
        Ok(size)
    }
}

/// A number of bytes, and the flag that sets it.
struct Limit(u64, &'static str);

impl Limit {
    fn check(&self, size: u64) -> Result<(), Refusal> {
        let Self(most, flag) = self;
        if size > *most {
            Err(Refusal::new("EFBIG", format!("it is over the limit of {most} bytes ({flag})")))
        } else {
            Ok(())
        }
    }
}
