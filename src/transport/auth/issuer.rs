//! The OAuth provider's signing keys, fetched through its metadata and kept fresh as they rotate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use parking_lot::Mutex;
use reqwest::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::guard::is_loopback;
use crate::blocking::blocking;

/// A key that the provider withdraws is trusted for this much longer.
const REFRESH: Duration = Duration::from_secs(300);
/// If the provider cannot be reached, its last keys serve for this long.
const MAX_TRUST: Duration = Duration::from_secs(24 * 3600);
/// Anyone can send a token with an unknown key, and must not be able to flood the provider by that.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_DOCUMENT: usize = 1 << 20;

pub struct Issuer {
    /// As the user wrote it.
    configured: String,
    client: OnceCell<Client>,
    keys: Mutex<Option<Arc<Keys>>>,
    /// When the keys were last asked for anew.
    wanted: watch::Sender<Instant>,
    /// When the last attempt to fetch them began, and why it failed if it did.
    attempt: watch::Sender<Option<(Instant, Option<String>)>>,
}

pub struct Keys {
    /// As the provider spells it, and so as its tokens do.
    pub issuer: String,
    /// Each with its id.
    pub keys: Vec<(Option<String>, DecodingKey)>,
    fetched: Instant,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct KeySet {
    /// One of a kind that is unknown here must not spoil the others.
    keys: Vec<serde_json::Value>,
}

/// Whether nobody on the way can alter what comes from `url`.
pub fn is_private_line(url: &Url) -> bool {
    url.scheme() == "https" || url.host().is_some_and(|host| is_loopback(&host))
}

impl Issuer {
    pub fn start(configured: String) -> Arc<Self> {
        let (client, keys, attempt) = Default::default();
        let issuer = Arc::new(Self { configured, client, keys, wanted: watch::Sender::new(Instant::now()), attempt });
        tokio::spawn(issuer.clone().keep_fetching());
        issuer
    }

    pub fn name(&self) -> String {
        self.known_keys().map_or_else(|| self.configured.clone(), |keys| keys.issuer.clone())
    }

    pub fn known_keys(&self) -> Option<Arc<Keys>> {
        self.keys.lock().clone().filter(|keys| keys.fetched.elapsed() < MAX_TRUST)
    }

    /// The keys as the provider has them now.
    pub async fn fresh_keys(&self) -> anyhow::Result<Arc<Keys>> {
        let (asked, mut attempts) = (Instant::now(), self.attempt.subscribe());
        self.wanted.send_replace(asked);
        let attempt = attempts.wait_for(|attempt| attempt.as_ref().is_some_and(|(began, _)| *began >= asked)).await?;
        match attempt.clone().and_then(|(_, failure)| failure) {
            Some(failure) => Err(anyhow!(failure)),
            None => self.known_keys().context("it has no keys"),
        }
    }

    async fn keep_fetching(self: Arc<Self>) {
        let (mut wanted, mut was_failing) = (self.wanted.subscribe(), false);
        loop {
            let began = Instant::now();
            let fetched = timeout(PATIENCE, self.fetch()).await.context("it does not answer").flatten();
            let failure = fetched.as_ref().err().map(|error| format!("{error:#}"));
            if let (Some(failure), false) = (&failure, was_failing) {
                tracing::warn!("cannot get the keys of --oauth-issuer {}: {failure}", self.configured);
            }
            if let Ok(keys) = fetched {
                *self.keys.lock() = Some(keys.into());
            }
            was_failing = failure.is_some();
            self.attempt.send_replace(Some((began, failure)));
            sleep(LEAST_PAUSE).await;
            let _ = timeout(REFRESH, wanted.wait_for(|asked| *asked > began)).await.map(drop);
        }
    }

    async fn fetch(&self) -> anyhow::Result<Keys> {
        let Metadata { issuer, jwks_uri } = self.metadata().await?;
        ensure!(
            issuer.trim_end_matches('/') == self.configured.trim_end_matches('/'),
            "its metadata names another issuer, {issuer:.200}"
        );
        let jwks_uri =
            Url::parse(&jwks_uri).ok().filter(is_private_line).context("its jwks_uri is no https address")?;
        let usable = |key| {
            let jwk: Jwk = serde_json::from_value(key).ok()?;
            // With a shared secret that is published, anyone could sign.
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            (jwk.common.public_key_use != Some(PublicKeyUse::Encryption)).then_some((jwk.common.key_id, key))
        };
        let keys: Vec<_> = self.get::<KeySet>(jwks_uri.as_str()).await?.keys.into_iter().filter_map(usable).collect();
        ensure!(!keys.is_empty(), "it publishes no signing key of RSA, P-256, P-384 or Ed25519");
        Ok(Keys { issuer, keys, fetched: Instant::now() })
    }

    /// From where OpenID Connect has it, or else from where RFC 8414 does.
    async fn metadata(&self) -> anyhow::Result<Metadata> {
        let url = Url::parse(&self.configured)?;
        let (origin, path) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        match self.get(&format!("{origin}{path}/.well-known/openid-configuration")).await {
            Err(error) => {
                self.get(&format!("{origin}/.well-known/oauth-authorization-server{path}")).await.or(Err(error))
            }
            found => found,
        }
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> anyhow::Result<T> {
        let build = || {
            crate::crypto::install();
            // A redirect could lead to an address without TLS.
            let builder = Client::builder().redirect(reqwest::redirect::Policy::none());
            anyhow::Ok(builder.user_agent(concat!("pyodide-mcp/", env!("CARGO_PKG_VERSION"))).build()?)
        };
        let mut response = self.client.get_or_try_init(|| blocking(build)).await?.get(url).send().await?;
        ensure!(response.status().is_success(), "{url} answers {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_DOCUMENT, "{url} is over 1 MiB");
        }
        serde_json::from_slice(&body).with_context(|| format!("{url} is not the JSON that it should be"))
    }
}
