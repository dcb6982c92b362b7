//! Fetching from the package source and the index, through the system's proxies and certificates.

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

const MAX_DOWNLOAD: u64 = 512 << 20;
/// How long a host that could not be reached is not tried again.
const OUTAGE: Duration = Duration::from_secs(30);
/// The pause before each further try of a download that failed in a way that may pass.
const PAUSES_MS: [u64; 4] = [100, 500, 1000, 2000];

/// The downloads in progress for one caller: each file's bytes so far, and its size.
pub type Downloads = Arc<Mutex<BTreeMap<String, (u64, Option<u64>)>>>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The source answered that it has no such file.
    #[error("{0}")]
    Missing(String),
    /// The source gave no answer. Another may have the file.
    #[error("{0}")]
    Unreachable(String),
    /// The connection broke, or the source is in trouble. [`retrying`] tries again.
    #[error("{0}")]
    Passing(String),
    /// What came was wrong, or could not be stored.
    #[error("{0:#}")]
    Broken(#[from] anyhow::Error),
}

pub struct Downloader {
    pub offline: bool,
    client: OnceCell<Client>,
    /// URLs with a user and password, which go only to the same origin and never to a guest.
    credentials: Vec<Url>,
    outages: Mutex<HashMap<url::Origin, (Instant, String)>>,
}

impl Downloader {
    pub fn new(offline: bool) -> Self {
        Self { offline, client: OnceCell::new(), credentials: Vec::new(), outages: Mutex::default() }
    }

    /// Parses a source's URL, and takes its credentials out.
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

    /// Made at first use, because loading the certificates takes longer than the whole start.
    async fn client(&self) -> anyhow::Result<&Client> {
        let build = || {
            crate::crypto::install();
            let builder = Client::builder().user_agent(concat!("pyodide-mcp/", env!("CARGO_PKG_VERSION")));
            builder.connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(60)).build()
        };
        let build = move || build().map_err(|error| anyhow!("cannot download: {}", explain(error)));
        self.client.get_or_try_init(|| blocking(build)).await
    }

    pub async fn get(&self, url: &Url, accept: &str) -> Result<Response, Failure> {
        if self.offline {
            return Err(Failure::Unreachable(
                "it is not in the cache, and the server is --offline; add it with `pyodide-mcp fetch`".into(),
            ));
        }
        if let Some((_, reason)) = self.outages.lock().get(&url.origin()).filter(|(since, _)| since.elapsed() < OUTAGE)
        {
            return Err(Failure::Unreachable(reason.clone()));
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
            let (is_slow, is_broken_off) = (error.is_timeout(), is_broken_off(&error));
            let reason = format!("cannot reach {origin}: {}", explain(error));
            if is_slow {
                self.outages.lock().insert(url.origin(), (Instant::now(), reason.clone()));
            }
            if is_broken_off && !is_slow { Failure::Passing(reason) } else { Failure::Unreachable(reason) }
        })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status if matches!(status.as_u16(), 404 | 410) => {
                Err(Failure::Missing(format!("{origin} does not have it")))
            }
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Failure::Passing(format!("{origin} answered {status}")))
            }
            status => Err(Failure::Unreachable(format!("{origin} answered {status}"))),
        }
    }
}

/// Makes `attempt` again while it fails in a way that may pass. If that lasts, the source counts as unreachable.
pub async fn retrying<T, F: Future<Output = Result<T, Failure>>>(attempt: impl Fn() -> F) -> Result<T, Failure> {
    let mut pauses = PAUSES_MS.into_iter();
    loop {
        let reason = match attempt().await {
            Err(Failure::Passing(reason)) => reason,
            outcome => return outcome,
        };
        match pauses.next() {
            Some(pause) => tokio::time::sleep(Duration::from_millis(pause)).await,
            None => return Err(Failure::Unreachable(format!("{reason}, in {} tries", PAUSES_MS.len() + 1))),
        }
    }
}

/// Whether the other side was there and hung up. An unknown name, a closed port or a bad certificate will not pass.
fn is_broken_off(error: &reqwest::Error) -> bool {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let was_reset = causes
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|cause| matches!(cause.kind(), ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof));
    was_reset || (error.is_request() && !error.is_connect())
}

/// The innermost cause, which is the one that says something.
fn explain(error: reqwest::Error) -> String {
    anyhow::Error::from(error.without_url()).root_cause().to_string()
}

pub async fn save(
    mut response: Response,
    name: &str,
    into: &mut (impl AsyncWrite + Unpin),
    downloads: &Downloads,
) -> Result<(), Failure> {
    let (mut done, total) = (0, response.content_length());
    let cut_short = |error: reqwest::Error| {
        let is_slow = error.is_timeout();
        let reason = format!("the download of {name} was cut short: {}", explain(error));
        if is_slow { Failure::Unreachable(reason) } else { Failure::Passing(reason) }
    };
    let copy = async {
        while let Some(chunk) = response.chunk().await.map_err(cut_short)? {
            done += chunk.len() as u64;
            if done > MAX_DOWNLOAD {
                return Err(anyhow!("it is larger than {} MiB", MAX_DOWNLOAD >> 20).into());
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
