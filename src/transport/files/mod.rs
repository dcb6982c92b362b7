//! `PUT` and `GET /files/PATH`: streamed uploads and downloads. `transport/http.rs` serves these routes. This file
//! finds the file that a request means, and limits the transfers of each owner (whoever holds one token).
//!
//! A path is either in a mount (a host folder that code can see) or in a session's own in-memory file system.

mod download;
mod upload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri};
use axum::response::Response;
use axum::routing::get;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::auth::guard::refuse;
use super::extractors::{RequestedSession, query_parameter};
use super::mcp::streamable::StreamableEndpoint;
use crate::broker::{Descriptor, Mount, Refusal};
use crate::session::{Address, Caller, Owner};
use crate::tools::{BadLink, FILES_ROUTE, Toolbox, check_file_name};
pub use upload::discard;

/// How long a client may go without sending or reading anything.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How many transfers one owner may have in progress.
const MAX_OWNER_TRANSFERS: usize = 32;
const CHUNK_BYTES: usize = 256 << 10;

/// The state that the two routes share.
struct FileService {
    toolbox: Arc<Toolbox>,
    endpoint: Arc<StreamableEndpoint>,
    max_upload: u64,
    /// How many transfers each owner has in progress. An owner with none has no entry.
    transfers: Mutex<HashMap<Owner, usize>>,
}

/// The file that a request is about.
struct TargetFile {
    caller: Caller,
    /// The absolute path, as code sees it.
    path: String,
    location: FileLocation,
    _permit: TransferPermit,
}

enum FileLocation {
    /// A mount, the path within that mount, and the session among whose steps an upload counts.
    Mount(Arc<Mount>, String, Address),
    /// The file system of the session at this address.
    Session(Address),
}

/// Counts as one of its owner's transfers until it is dropped.
struct TransferPermit {
    service: Arc<FileService>,
    owner: Owner,
    _descriptor: Descriptor,
}

pub fn routes(toolbox: Arc<Toolbox>, endpoint: Arc<StreamableEndpoint>, max_upload: u64) -> Router {
    let service = Arc::new(FileService { toolbox, endpoint, max_upload, transfers: Mutex::default() });
    Router::new().route(&format!("{FILES_ROUTE}/{{*path}}"), get(download::get).put(upload::put)).with_state(service)
}

/// Returns whether `uri` is `/files/PATH`.
pub fn is_route(uri: &Uri) -> bool {
    uri.path().strip_prefix(FILES_ROUTE).is_some_and(|rest| rest.len() > 1 && rest.starts_with('/'))
}

/// Returns whether a request claims to be a signed link. Such a request needs no token, and the download route checks
/// the signature.
pub fn is_link(method: &Method, uri: &Uri) -> bool {
    let has_link_parameters =
        || ["signature", "expires", "owner"].iter().any(|name| query_parameter(uri, name).is_some());
    matches!(*method, Method::GET | Method::HEAD) && is_route(uri) && has_link_parameters()
}

/// Returns whether a request is an upload, whose body the route streams for itself.
pub fn is_upload(request: &Parts) -> bool {
    request.method == Method::PUT && is_route(&request.uri)
}

/// Turns a failed file operation into an HTTP error. `verb` is "read" or "write".
fn error_response(verb: &str, path: &str, Refusal { code, message }: Refusal) -> Response {
    let status = match code {
        "ENOENT" => StatusCode::NOT_FOUND,
        "EACCES" | "EPERM" | "EROFS" | "ELOOP" => StatusCode::FORBIDDEN,
        "EISDIR" | "ENOTDIR" | "EEXIST" => StatusCode::CONFLICT,
        "EINVAL" | "ENAMETOOLONG" => StatusCode::BAD_REQUEST,
        "ETIMEDOUT" => StatusCode::REQUEST_TIMEOUT,
        "EFBIG" => StatusCode::PAYLOAD_TOO_LARGE,
        "ENOSPC" | "EDQUOT" => StatusCode::INSUFFICIENT_STORAGE,
        "EBUSY" | "EMFILE" => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    refuse(status, format!("cannot {verb} {path:.300}: {message}"))
}

fn bad_request(reason: impl ToString) -> Response {
    refuse(StatusCode::BAD_REQUEST, reason.to_string())
}

impl FileService {
    /// Finds the file that `request` means, and counts the transfer against its owner's limits.
    async fn target(self: &Arc<Self>, request: &mut Parts) -> Result<TargetFile, Response> {
        let path = percent_decode_str(&request.uri.path()[FILES_ROUTE.len()..]).decode_utf8();
        let path = path.map_err(|_| bad_request("a file's name must be UTF-8"))?.into_owned();
        check_file_name(&path).map_err(bad_request)?;
        if path.ends_with('/') {
            return Err(bad_request("the path ends in /; add the file's name"));
        }
        let (caller, address) = match request.extensions.get::<Owner>() {
            Some(_) => self.session_of_request(request).await?,
            None => self.session_of_link(&path, &request.uri).await?,
        };
        let location = match self.toolbox.mounts_of(&caller).locate(&path) {
            Some((mount, path_in_mount)) => FileLocation::Mount(mount, path_in_mount, address),
            None if caller.has_default_session() || address != Address::Absent => FileLocation::Session(address),
            None => {
                let mounts = self.toolbox.broker.mounts.points().join(", ");
                let message = format!(
                    "{path:.300} is in no mount ({mounts}); for a session's own file, add ?session= or ?workspace="
                );
                return Err(refuse(StatusCode::NOT_FOUND, message));
            }
        };
        Ok(TargetFile { _permit: self.begin_transfer(caller.owner)?, caller, path, location })
    }

    /// Returns the caller and the session that an authenticated request names.
    async fn session_of_request(&self, request: &mut Parts) -> Result<(Caller, Address), Response> {
        let RequestedSession { caller, address } = RequestedSession::from_request_parts(request, &()).await?;
        if caller.connection.is_some() {
            return Ok((caller, address));
        }
        Ok((self.endpoint.caller(caller.owner, &request.headers, caller.workspace)?, address))
    }

    /// Checks a signed link, and returns the caller and the session that the link was made for.
    async fn session_of_link(&self, path: &str, uri: &Uri) -> Result<(Caller, Address), Response> {
        self.toolbox.links.check(path, uri.query().unwrap_or_default()).await.map_err(|error| {
            let status = match error {
                BadLink::Altered | BadLink::Expired => StatusCode::FORBIDDEN,
                BadLink::Unchecked(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            refuse(status, error.to_string())
        })
    }

    fn begin_transfer(self: &Arc<Self>, owner: Owner) -> Result<TransferPermit, Response> {
        let too_many = |message: String| refuse(StatusCode::TOO_MANY_REQUESTS, message);
        let mut transfers = self.transfers.lock();
        let in_progress = transfers.get(&owner).copied().unwrap_or(0);
        if in_progress >= MAX_OWNER_TRANSFERS {
            return Err(too_many(format!(
                "one user may transfer {MAX_OWNER_TRANSFERS} files at once; let some finish"
            )));
        }
        self.toolbox.registry.count_call(owner).map_err(|error| too_many(error.to_string()))?;
        let descriptor =
            self.toolbox.broker.descriptors.take(in_progress).map_err(|refusal| too_many(refusal.message))?;
        transfers.insert(owner, in_progress + 1);
        Ok(TransferPermit { service: self.clone(), owner, _descriptor: descriptor })
    }
}

impl Drop for TransferPermit {
    fn drop(&mut self) {
        let mut transfers = self.service.transfers.lock();
        if let Some(others @ 1..) = transfers.remove(&self.owner).map(|count| count - 1) {
            transfers.insert(self.owner, others);
        }
    }
}
