//! `PUT` and `GET /files/PATH`: files in and out, streamed.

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
use super::choice::{ChosenSession, parameter};
use super::mcp::streamable::Endpoint;
use crate::broker::{Descriptor, Mount, Refusal};
use crate::session::{Address, Caller, Owner};
use crate::tools::{BadLink, FILES_ROUTE, Toolbox, check_file_name};
pub use upload::discard;

/// How long a client may send or take nothing.
const STALL: Duration = Duration::from_secs(60);
/// Of one owner at once.
const MAX_TRANSFERS: usize = 32;
const PIECE: usize = 256 << 10;

struct Files {
    toolbox: Arc<Toolbox>,
    endpoint: Arc<Endpoint>,
    max_upload: u64,
    /// How many each owner has in progress, if any.
    transfers: Mutex<HashMap<Owner, usize>>,
}

/// The file that a request is about.
struct Target {
    caller: Caller,
    /// Absolute.
    path: String,
    place: Place,
    _transfer: Transfer,
}

enum Place {
    /// With the path within it.
    Mount(Arc<Mount>, String),
    Session(Address),
}

/// Counts against its owner's limit for as long as it is kept.
struct Transfer {
    files: Arc<Files>,
    owner: Owner,
    _descriptor: Descriptor,
}

pub fn routes(toolbox: Arc<Toolbox>, endpoint: Arc<Endpoint>, max_upload: u64) -> Router {
    let files = Arc::new(Files { toolbox, endpoint, max_upload, transfers: Mutex::default() });
    Router::new().route(&format!("{FILES_ROUTE}/{{*path}}"), get(download::get).put(upload::put)).with_state(files)
}

pub fn is_route(uri: &Uri) -> bool {
    uri.path().strip_prefix(FILES_ROUTE).is_some_and(|rest| rest.len() > 1 && rest.starts_with('/'))
}

/// Whether a request claims to be a signed link. It then needs no token, and its route checks the claim.
pub fn is_link(method: &Method, uri: &Uri) -> bool {
    let has_links_fields = || ["signature", "expires", "owner"].iter().any(|name| parameter(uri, name).is_some());
    matches!(*method, Method::GET | Method::HEAD) && is_route(uri) && has_links_fields()
}

/// Whether its route reads the body for itself.
pub fn is_upload(request: &Parts) -> bool {
    request.method == Method::PUT && is_route(&request.uri)
}

/// `doing` is "read" or "write".
fn failure(doing: &str, path: &str, Refusal { code, message }: Refusal) -> Response {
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
    refuse(status, format!("cannot {doing} {path:.300}: {message}"))
}

fn bad_request(reason: impl ToString) -> Response {
    refuse(StatusCode::BAD_REQUEST, reason.to_string())
}

impl Files {
    async fn target(self: &Arc<Self>, request: &mut Parts) -> Result<Target, Response> {
        let path = percent_decode_str(&request.uri.path()[FILES_ROUTE.len()..]).decode_utf8();
        let path = path.map_err(|_| bad_request("a file's name must be UTF-8"))?.into_owned();
        check_file_name(&path).map_err(bad_request)?;
        if path.ends_with('/') {
            return Err(bad_request("the path ends in /; add the file's name"));
        }
        let (caller, address) = match request.extensions.get::<Owner>() {
            Some(_) => self.as_asked(request).await?,
            None => self.as_signed(&path, &request.uri).await?,
        };
        let place = match self.toolbox.mounts_of(&caller).locate(&path) {
            Some((mount, inner)) => Place::Mount(mount, inner),
            None if caller.has_default_session() || address != Address::Absent => Place::Session(address),
            None => {
                let mounts = self.toolbox.broker.mounts.points().join(", ");
                let message = format!(
                    "{path:.300} is in no mount ({mounts}); for a session's own file, add ?session= or ?workspace="
                );
                return Err(refuse(StatusCode::NOT_FOUND, message));
            }
        };
        Ok(Target { _transfer: self.begin(caller.owner)?, caller, path, place })
    }

    async fn as_asked(&self, request: &mut Parts) -> Result<(Caller, Address), Response> {
        let ChosenSession { caller, address } = ChosenSession::from_request_parts(request, &()).await?;
        if caller.connection.is_some() {
            return Ok((caller, address));
        }
        Ok((self.endpoint.caller(caller.owner, &request.headers, caller.workspace)?, address))
    }

    async fn as_signed(&self, path: &str, uri: &Uri) -> Result<(Caller, Address), Response> {
        self.toolbox.links.check(path, uri.query().unwrap_or_default()).await.map_err(|fault| {
            let status = match fault {
                BadLink::Altered | BadLink::Expired => StatusCode::FORBIDDEN,
                BadLink::Unchecked(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            refuse(status, fault.to_string())
        })
    }

    fn begin(self: &Arc<Self>, owner: Owner) -> Result<Transfer, Response> {
        let too_many = |message: String| refuse(StatusCode::TOO_MANY_REQUESTS, message);
        let mut transfers = self.transfers.lock();
        let in_progress = transfers.get(&owner).copied().unwrap_or(0);
        if in_progress >= MAX_TRANSFERS {
            return Err(too_many(format!("one user may transfer {MAX_TRANSFERS} files at once; let some finish")));
        }
        self.toolbox.registry.count_call(owner).map_err(|error| too_many(error.to_string()))?;
        let descriptor =
            self.toolbox.broker.descriptors.take(in_progress).map_err(|refusal| too_many(refusal.message))?;
        transfers.insert(owner, in_progress + 1);
        Ok(Transfer { files: self.clone(), owner, _descriptor: descriptor })
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        let mut transfers = self.files.transfers.lock();
        if let Some(others @ 1..) = transfers.remove(&self.owner).map(|count| count - 1) {
            transfers.insert(self.owner, others);
        }
    }
}
