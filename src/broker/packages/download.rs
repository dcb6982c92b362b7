//! Fetching from the package source and the index, through the system's proxies and certificates.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::{Client, Response, header};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use url::Url;

const LARGEST_DOWNLOAD: u64 = 512 << 20;
/// How long a host that could not be reached is not tried again.
const OUTAGE: Duration = Duration::from_secs(30);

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
    /// What came was wrong, or could not be stored.
    #[error("{0:#}")]
    Broken(#[from] anyhow::Error),
}

pub struct Downloader {
    pub offline: bool,
    client: OnceLock<Result<Client, String>>,
    /// URLs with a user and password, which go only to the same origin and never to a guest.
    credentials: Vec<Url>,
    outages: Mutex<HashMap<url::Origin, (Instant, String)>>,
}

impl Downloader {
    pub fn new(offline: bool) -> Self {
        Self { offline, client: OnceLock::new(), credentials: Vec::new(), outages: Mutex::default() }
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
    fn client(&self) -> anyhow::Result<&Client> {
        let build = || {
            crate::crypto::install();
            let builder = Client::builder().user_agent(concat!("pyodide-mcp/", env!("CARGO_PKG_VERSION")));
            builder.connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(60)).build()
        };
        self.client
            .get_or_init(|| build().map_err(explain))
            .as_ref()
            .map_err(|error| anyhow!("cannot download: {error}"))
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
        let mut request = self.client()?.get(url.clone()).header(header::ACCEPT, accept);
        // The package source and the index may be on one host, with a login each.
        let logins = self.credentials.iter().filter(|known| known.origin() == url.origin());
        if let Some(known) = logins.max_by_key(|known| url.path().starts_with(known.path())) {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy();
            request = request.basic_auth(decode(known.username()), known.password().map(decode));
        }
        let origin = url.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| {
            let is_slow = error.is_timeout();
            let reason = format!("cannot reach {origin}: {}", explain(error));
            if is_slow {
                self.outages.lock().insert(url.origin(), (Instant::now(), reason.clone()));
            }
            Failure::Unreachable(reason)
        })?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status if matches!(status.as_u16(), 404 | 410) => {
                Err(Failure::Missing(format!("{origin} does not have it")))
            }
            status => Err(Failure::Unreachable(format!("{origin} answered {status}"))),
        }
    }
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
) -> anyhow::Result<()> {
    let (mut done, total) = (0, response.content_length());
    let copy = async {
        while let Some(chunk) =
            response.chunk().await.map_err(|error| anyhow!("the download was cut short: {}", explain(error)))?
        {
            done += chunk.len() as u64;
            ensure!(done <= LARGEST_DOWNLOAD, "it is larger than {} MiB", LARGEST_DOWNLOAD >> 20);
            into.write_all(&chunk).await.context("cannot write to the cache")?;
            downloads.lock().insert(name.into(), (done, total));
        }
        into.flush().await.context("cannot write to the cache")
    };
    let outcome = copy.await;
    downloads.lock().remove(name);
    outcome
}
