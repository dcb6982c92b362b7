//! Downloads over HTTP, through the system's proxies and certificates. The rest of this folder uses it to fetch from
//! the package source (where the wheels of Pyodide's lock file are) and from the index (such as PyPI).

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::{Client, Response, StatusCode, header};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::OnceCell;
use url::Url;

use crate::blocking::blocking;

const MAX_DOWNLOAD_BYTES: u64 = 512 << 20;
/// How long a host that timed out is not tried again.
const OUTAGE_DURATION: Duration = Duration::from_secs(30);
/// The pause before each retry of a download that failed with a transient error.
const RETRY_PAUSES_MS: [u64; 4] = [100, 500, 1000, 2000];

/// The downloads in progress for one caller: each file's bytes so far, and its size.
pub type Downloads = Arc<Mutex<BTreeMap<String, (u64, Option<u64>)>>>;

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    /// The source answered that it has no such file.
    #[error("{0}")]
    Missing(String),
    /// The source gave no usable answer. Another source may have the file.
    #[error("{0}")]
    Unreachable(String),
    /// The connection broke, or the source is in trouble. [`retrying`] tries again.
    #[error("{0}")]
    Transient(String),
    /// The download's content was wrong, or could not be stored.
    #[error("{0:#}")]
    Fatal(#[from] anyhow::Error),
}

pub struct Downloader {
    pub offline: bool,
    client: OnceCell<Client>,
    /// URLs with a user and password. The credentials go only to the same origin, and never to a guest.
    credentials: Vec<Url>,
    /// By origin, when a request last timed out, and the error's text.
    outages: Mutex<HashMap<url::Origin, (Instant, String)>>,
}

impl Downloader {
    pub fn new(offline: bool) -> Self {
        Self { offline, client: OnceCell::new(), credentials: Vec::new(), outages: Mutex::default() }
    }

    /// Parses a source's URL, keeps any credentials in it for later requests, and returns the URL without them.
    pub fn register(&mut self, text: &str) -> anyhow::Result<Url> {
        let url = Url::parse(&format!("{}/", text.trim().trim_end_matches('/')));
        let mut url =
            url.ok().filter(|url| matches!(url.scheme(), "http" | "https")).context("give an http or https URL")?;
        if !url.username().is_empty() || url.password().is_some() {
            self.credentials.push(url.clone());
            let _ = (url.set_username(""), url.set_password(None));
        }
        Ok(url)
    }

    /// Returns the HTTP client. It is made at first use, because loading the certificates takes longer than the
    /// server's whole start.
    async fn client(&self) -> anyhow::Result<&Client> {
        let build = || {
            crate::crypto::install();
            let builder = Client::builder().user_agent(concat!("pyodide-mcp/", env!("CARGO_PKG_VERSION")));
            builder.connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(60)).build()
        };
        let build = move || build().map_err(|error| anyhow!("cannot download: {}", root_cause(error)));
        self.client.get_or_try_init(|| blocking(build)).await
    }

    /// Sends one GET request, and returns the response if its status is a success.
    pub async fn get(&self, url: &Url, accept: &str) -> Result<Response, DownloadError> {
        if self.offline {
            return Err(DownloadError::Unreachable(
                "it is not in the cache, and the server is --offline; add it with `pyodide-mcp fetch`".into(),
            ));
        }
        if let Some((_, reason)) =
            self.outages.lock().get(&url.origin()).filter(|(since, _)| since.elapsed() < OUTAGE_DURATION)
        {
            return Err(DownloadError::Unreachable(reason.clone()));
        }
        let mut request = self.client().await?.get(url.clone()).header(header::ACCEPT, accept);
        // The package source and the index may be on one host, with a login each.
        let logins = self.credentials.iter().filter(|known| known.origin() == url.origin());
        if let Some(known) = logins.max_by_key(|known| url.path().starts_with(known.path())) {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy();
            request = request.basic_auth(decode(known.username()), known.password().map(decode));
        }
        let origin = url.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| {
            let (timed_out, was_disconnected) = (error.is_timeout(), was_disconnected(&error));
            let reason = format!("cannot reach {origin}: {}", root_cause(error));
            if timed_out {
                self.outages.lock().insert(url.origin(), (Instant::now(), reason.clone()));
            }
            if was_disconnected && !timed_out {
                DownloadError::Transient(reason)
            } else {
                DownloadError::Unreachable(reason)
            }
        })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status if matches!(status.as_u16(), 404 | 410) => {
                Err(DownloadError::Missing(format!("{origin} does not have it")))
            }
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(DownloadError::Transient(format!("{origin} answered {status}")))
            }
            status => Err(DownloadError::Unreachable(format!("{origin} answered {status}"))),
        }
    }
}

/// Repeats `attempt` while it fails with a transient error. After the last retry, the source counts as unreachable.
pub async fn retrying<T, F: Future<Output = Result<T, DownloadError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, DownloadError> {
    let mut pauses = RETRY_PAUSES_MS.into_iter();
    loop {
        let reason = match attempt().await {
            Err(DownloadError::Transient(reason)) => reason,
            outcome => return outcome,
        };
        match pauses.next() {
            Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
            None => {
                return Err(DownloadError::Unreachable(format!("{reason}, in {} tries", RETRY_PAUSES_MS.len() + 1)));
            }
        }
    }
}

/// Whether the other side was reached and then hung up. Retrying does not help with an unknown name, a closed port or a
/// bad certificate.
fn was_disconnected(error: &reqwest::Error) -> bool {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let was_reset = causes
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|cause| matches!(cause.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof));
    was_reset || (error.is_request() && !error.is_connect())
}

/// Returns the innermost cause of `error`, which is the informative one.
fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

/// Writes the response's body to `into`, and shows the progress in `downloads` under `name`.
pub async fn write_body(
    mut response: Response,
    name: &str,
    into: &mut (impl AsyncWrite + Unpin),
    downloads: &Downloads,
) -> Result<(), DownloadError> {
    let (mut done, total) = (0, response.content_length());
    let cut_short = |error: reqwest::Error| {
        let timed_out = error.is_timeout();
        let reason = format!("the download of {name} was cut short: {}", root_cause(error));
        if timed_out { DownloadError::Unreachable(reason) } else { DownloadError::Transient(reason) }
    };
    let copy = async {
        while let Some(chunk) = response.chunk().await.map_err(cut_short)? {
            done += chunk.len() as u64;
            if done > MAX_DOWNLOAD_BYTES {
                return Err(anyhow!("it is larger than {} MiB", MAX_DOWNLOAD_BYTES >> 20).into());
            }
            into.write_all(&chunk).await.context("cannot write to the cache")?;
            downloads.lock().insert(name.into(), (done, total));
        }
        Ok(into.flush().await.context("cannot write to the cache")?)
    };
    let outcome = copy.await;
    downloads.lock().remove(name);
    outcome
}
