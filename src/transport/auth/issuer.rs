//! The OAuth provider's signing keys, with which `oauth.rs` checks access tokens. A background task finds the keys
//! through the provider's metadata, and fetches them again as they rotate.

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

/// How often the keys are fetched, and so how long a key that the provider withdraws is still trusted.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// How long the last keys stay in use while the provider cannot be reached.
const MAX_KEY_AGE: Duration = Duration::from_secs(24 * 3600);
/// Anyone can cause a fetch by sending a token with an unknown key, and must not be able to flood the provider.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

/// The OAuth provider that `--oauth-issuer` names.
pub struct Issuer {
    /// The provider's URL, as the user wrote it.
    configured_url: String,
    client: OnceCell<Client>,
    keys: Mutex<Option<Arc<SigningKeys>>>,
    /// When `fresh_keys` last asked for a fetch.
    fetch_requested: watch::Sender<Instant>,
    /// When the last fetch began, and its error if it failed.
    attempt: watch::Sender<Option<(Instant, Option<String>)>>,
}

pub struct SigningKeys {
    /// The provider's URL as the provider spells it, and so as its tokens do.
    pub issuer: String,
    /// Each key with its id (`kid`), if it has one.
    pub keys: Vec<(Option<String>, DecodingKey)>,
    fetched: Instant,
}

#[derive(Deserialize)]
struct ProviderMetadata {
    issuer: String,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct JwkSet {
    /// Left unparsed, so that a key of an unknown kind does not spoil the other keys.
    keys: Vec<serde_json::Value>,
}

/// Returns whether `url` is HTTPS or on this machine, so that nobody on the way can alter a response from it.
pub fn is_https_or_loopback(url: &Url) -> bool {
    url.scheme() == "https" || url.host().is_some_and(|host| is_loopback(&host))
}

impl Issuer {
    /// Starts the task that fetches the keys.
    pub fn start(configured_url: String) -> Arc<Self> {
        let (client, keys, attempt) = Default::default();
        let issuer = Arc::new(Self {
            configured_url,
            client,
            keys,
            fetch_requested: watch::Sender::new(Instant::now()),
            attempt,
        });
        tokio::spawn(issuer.clone().keep_fetching());
        issuer
    }

    /// Returns the provider's URL, in the provider's own spelling once that is known.
    pub fn name(&self) -> String {
        self.known_keys().map_or_else(|| self.configured_url.clone(), |keys| keys.issuer.clone())
    }

    /// Returns the keys of the last successful fetch, unless they are older than `MAX_KEY_AGE`.
    pub fn known_keys(&self) -> Option<Arc<SigningKeys>> {
        self.keys.lock().clone().filter(|keys| keys.fetched.elapsed() < MAX_KEY_AGE)
    }

    /// Asks for a fetch, waits for it, and returns the provider's current keys.
    pub async fn fresh_keys(&self) -> anyhow::Result<Arc<SigningKeys>> {
        let (requested_at, mut attempts) = (Instant::now(), self.attempt.subscribe());
        self.fetch_requested.send_replace(requested_at);
        let attempt =
            attempts.wait_for(|attempt| attempt.as_ref().is_some_and(|(began, _)| *began >= requested_at)).await?;
        match attempt.clone().and_then(|(_, failure)| failure) {
            Some(failure) => Err(anyhow!(failure)),
            None => self.known_keys().context("it has no keys"),
        }
    }

    async fn keep_fetching(self: Arc<Self>) {
        let (mut fetch_requested, mut was_failing) = (self.fetch_requested.subscribe(), false);
        loop {
            let began = Instant::now();
            let fetched = timeout(FETCH_TIMEOUT, self.fetch()).await.context("it does not answer").flatten();
            let failure = fetched.as_ref().err().map(|error| format!("{error:#}"));
            if let (Some(failure), false) = (&failure, was_failing) {
                tracing::warn!("cannot get the keys of --oauth-issuer {}: {failure}", self.configured_url);
            }
            if let Ok(keys) = fetched {
                *self.keys.lock() = Some(keys.into());
            }
            was_failing = failure.is_some();
            self.attempt.send_replace(Some((began, failure)));
            sleep(MIN_FETCH_INTERVAL).await;
            let _ = timeout(REFRESH_INTERVAL, fetch_requested.wait_for(|requested_at| *requested_at > began))
                .await
                .map(drop);
        }
    }

    async fn fetch(&self) -> anyhow::Result<SigningKeys> {
        let ProviderMetadata { issuer, jwks_uri } = self.metadata().await?;
        ensure!(
            issuer.trim_end_matches('/') == self.configured_url.trim_end_matches('/'),
            "its metadata names another issuer, {issuer:.200}"
        );
        let jwks_uri =
            Url::parse(&jwks_uri).ok().filter(is_https_or_loopback).context("its jwks_uri is no https address")?;
        let parse_signing_key = |key| {
            let jwk: Jwk = serde_json::from_value(key).ok()?;
            // With a shared secret that is published, anyone could sign.
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            (jwk.common.public_key_use != Some(PublicKeyUse::Encryption)).then_some((jwk.common.key_id, key))
        };
        let keys: Vec<_> =
            self.get::<JwkSet>(jwks_uri.as_str()).await?.keys.into_iter().filter_map(parse_signing_key).collect();
        ensure!(!keys.is_empty(), "it publishes no signing key of RSA, P-256, P-384 or Ed25519");
        Ok(SigningKeys { issuer, keys, fetched: Instant::now() })
    }

    /// Fetches the provider's metadata from OpenID Connect's address, or else from RFC 8414's.
    async fn metadata(&self) -> anyhow::Result<ProviderMetadata> {
        let url = Url::parse(&self.configured_url)?;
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
            ensure!(body.len() <= MAX_DOCUMENT_BYTES, "{url} is over 1 MiB");
        }
        serde_json::from_slice(&body).with_context(|| format!("{url} is not the JSON that it should be"))
    }
}
