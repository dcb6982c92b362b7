//! This server as an OAuth resource server: it names its provider and checks that provider's JWT access tokens.
//! It issues no token and passes none on.

use std::borrow::Cow;
use std::sync::Arc;

use axum::routing::get;
use axum::{Extension, Json, Router};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Header, Validation};
use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::PublicUrl;
use super::issuer::{Issuer, Keys};
use crate::config::OauthConfig;
use crate::session::Owner;

/// RFC 9728.
pub const METADATA_ROUTE: &str = "/.well-known/oauth-protected-resource";
/// What a client may take for the resource: the server, or a transport's route.
const RESOURCES: [&str; 3] = ["", "/mcp", "/sse"];
/// For clocks that differ, in seconds.
const LEEWAY: u64 = 5;

pub struct Oauth {
    issuer: Arc<Issuer>,
    audiences: Vec<String>,
    scopes: Vec<String>,
}

/// Why a request has no owner.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("a valid token is needed: send Authorization: Bearer TOKEN")]
    NoToken,
    #[error("the token is not valid{0}")]
    Invalid(Cow<'static, str>),
    #[error("the token lacks the scope {0}")]
    LacksScope(String),
    #[error("the token cannot be checked now, as the OAuth provider's keys cannot be fetched: {0:#}")]
    Unchecked(anyhow::Error),
    #[error(
        "without a token this server admits only its own user and root, and this connection {0}; give the server a \
         token with --token-file, or admit every user of its machine with --no-auth"
    )]
    OtherUser(String),
}

impl Denial {
    pub const UNKNOWN: Self = Self::Invalid(Cow::Borrowed(""));

    fn invalid(reason: impl std::fmt::Display) -> Self {
        Self::Invalid(format!(": {reason}").into())
    }
}

#[derive(Deserialize)]
struct Claims {
    sub: Option<String>,
    /// Words in a string, or a list of them.
    #[serde(default)]
    scope: Value,
    /// The same, as Okta and Microsoft call it.
    #[serde(default)]
    scp: Value,
}

impl Claims {
    fn has_scope(&self, wanted: &str) -> bool {
        [&self.scope, &self.scp].into_iter().any(|claim| match claim {
            Value::String(words) => words.split(' ').any(|word| word == wanted),
            Value::Array(words) => words.iter().any(|word| word == wanted),
            _ => false,
        })
    }
}

impl Oauth {
    /// `own_urls` are the addresses of the server's root. They are never taken from a request, whose sender could
    /// then pass off a token for another server.
    pub fn start(config: &OauthConfig, own_urls: &[String]) -> Arc<Self> {
        let own =
            own_urls.iter().flat_map(|url| RESOURCES.iter().chain(&["/"]).map(move |route| format!("{url}{route}")));
        let audiences = if config.audiences.is_empty() { own.collect() } else { config.audiences.clone() };
        Arc::new(Self { issuer: Issuer::start(config.issuer.clone()), audiences, scopes: config.scopes.clone() })
    }

    pub fn routes(self: &Arc<Self>) -> Router {
        RESOURCES.into_iter().fold(Router::new(), |routes, resource| {
            let oauth = self.clone();
            let metadata = async move |Extension(url): Extension<PublicUrl>| Json(oauth.metadata(resource, &url));
            routes.route(&format!("{METADATA_ROUTE}{resource}"), get(metadata))
        })
    }

    fn metadata(&self, resource: &str, url: &PublicUrl) -> Value {
        let mut metadata = json!({
            "resource": format!("{}{resource}", url.0),
            "resource_name": env!("CARGO_PKG_NAME"),
            "authorization_servers": [self.issuer.name()],
            "bearer_methods_supported": ["header"],
        });
        if !self.scopes.is_empty() {
            metadata["scopes_supported"] = json!(self.scopes);
        }
        metadata
    }

    /// The end of the challenge for a request to `path`.
    pub fn guidance(&self, path: &str, url: &PublicUrl) -> String {
        let resource = match path {
            "/mcp" => "/mcp",
            "/sse" | "/messages" => "/sse",
            _ => "",
        };
        let scope =
            if self.scopes.is_empty() { String::new() } else { format!(r#", scope="{}""#, self.scopes.join(" ")) };
        format!(r#", resource_metadata="{}{METADATA_ROUTE}{resource}"{scope}"#, url.0)
    }

    pub async fn owner_of(&self, token: &str) -> Result<Owner, Denial> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| {
            Denial::invalid("it is no signed JWT. A provider often issues one only for an audience that it knows")
        })?;
        if let Some(outcome) = self.issuer.known_keys().and_then(|keys| self.check(token, &header, &keys)) {
            return outcome;
        }
        let keys = self.issuer.fresh_keys().await.map_err(Denial::Unchecked)?;
        let foreign = || Err(Denial::invalid(format!("it is not signed by {}", keys.issuer)));
        self.check(token, &header, &keys).unwrap_or_else(foreign)
    }

    /// None if none of `keys` has signed it.
    fn check(&self, token: &str, header: &Header, keys: &Keys) -> Option<Result<Owner, Denial>> {
        let candidates = keys.keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid);
        candidates.map(|(_, key)| key).find_map(|key| {
            // The key decides the algorithm's family, and not the token.
            let mut rules = Validation::new_for_family(key.family());
            (rules.leeway, rules.validate_nbf) = (LEEWAY, true);
            rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
            rules.set_issuer(&[&keys.issuer]);
            rules.set_audience(&self.audiences);
            match jsonwebtoken::decode::<Claims>(token, key, &rules) {
                Ok(decoded) => Some(self.admit(decoded.claims, &keys.issuer)),
                Err(error) => Some(Err(Denial::invalid(self.fault_in_claims(error.kind())?))),
            }
        })
    }

    /// None if the fault is in the signature.
    fn fault_in_claims(&self, fault: &ErrorKind) -> Option<String> {
        Some(match fault {
            ErrorKind::ExpiredSignature => "it has expired".into(),
            ErrorKind::ImmatureSignature => "its time has not begun; check the clocks".into(),
            ErrorKind::InvalidIssuer => "it names another issuer".into(),
            ErrorKind::InvalidAudience => format!("its audience is not {} (--oauth-audience)", self.audiences[0]),
            ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim) => {
                format!("it lacks a proper `{claim}`")
            }
            ErrorKind::Json(_) => "its claims are malformed".into(),
            _ => return None,
        })
    }

    fn admit(&self, claims: Claims, issuer: &str) -> Result<Owner, Denial> {
        if let Some(scope) = self.scopes.iter().find(|scope| !claims.has_scope(scope)) {
            return Err(Denial::LacksScope(scope.clone()));
        }
        let subject = claims.sub.filter(|subject| !subject.is_empty());
        Ok(Owner::of_subject(issuer, &subject.ok_or(Denial::invalid("it names no user"))?))
    }
}
