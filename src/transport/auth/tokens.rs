//! The bearer tokens that the server was given, and the login cookie that stands in for a token where a browser cannot
//! send a header. Each token is one owner, with sessions of its own. `admission.rs` looks up a request's owner here.

use std::collections::HashMap;

use anyhow::ensure;
use axum::http::{HeaderMap, HeaderName, header};
use bytes::Bytes;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::TokenSource;
use crate::session::Owner;

/// The cookie whose name is the same on every port, so that a proxy can choose a replica by it.
const COMMON_COOKIE: &str = "pyodide_mcp";

type Digest256 = [u8; 32];

/// The accepted tokens. Only digests are kept, and they are compared in constant time. The three lists have one item
/// for each token, in the same order.
#[derive(Default)]
pub struct Tokens {
    owners: Vec<Owner>,
    digests: Vec<Digest256>,
    cookies: Vec<String>,
    /// The key that signs each owner's links to files.
    pub link_keys: HashMap<Owner, Bytes>,
}

fn digest(secret: &str) -> Digest256 {
    Sha256::digest(secret).into()
}

/// Returns the bearer token in a request's `Authorization` header.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Returns the name of the cookie for the request's port. A browser sends a host's cookies to all of the host's ports,
/// so each port has a cookie of its own besides `COMMON_COOKIE`.
fn port_cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let port = host.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    format!("{COMMON_COOKIE}_{}", port.unwrap_or(0))
}

/// Returns the `Set-Cookie` headers that give both cookies `value`, or that delete both if `value` is `None`.
pub fn set_cookies(headers: &HeaderMap, value: Option<&str>) -> [(HeaderName, String); 2] {
    let is_secure = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let (secure, expiry) = (if is_secure { "; Secure" } else { "" }, if value.is_none() { "; Max-Age=0" } else { "" });
    let value = value.unwrap_or_default();
    [COMMON_COOKIE.into(), port_cookie_name(headers)]
        .map(|name| (header::SET_COOKIE, format!("{name}={value}; Path=/; HttpOnly; SameSite=Strict{secure}{expiry}")))
}

impl Tokens {
    pub fn new(sources: &[TokenSource]) -> anyhow::Result<Self> {
        let mut tokens = Self::default();
        for TokenSource { name: source, text } in sources {
            let before = tokens.digests.len();
            for (number, line) in text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
                if line.is_empty() || (line.starts_with("# ") || line == "#") {
                    continue;
                }
                let printable = line.bytes().all(|byte| byte.is_ascii_graphic());
                ensure!(printable, "line {} of {source} is no token: use ASCII without spaces", number + 1);
                let owner = Owner::of_token(tokens.owners.len(), line);
                tokens.owners.push(owner);
                tokens.link_keys.insert(owner, digest(&format!("links\n{line}")).to_vec().into());
                tokens.digests.push(digest(line));
                // A cookie also reaches other ports of the same host, so it must not reveal the token.
                tokens.cookies.push(hex::encode(digest(&format!("login cookie\n{line}"))));
            }
            ensure!(tokens.digests.len() > before, "{source} holds no token; give one a line");
        }
        Ok(tokens)
    }

    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }

    /// Returns the owner whose digest matches `secret`. `known` has one digest for each owner, in order.
    fn owner_of(&self, secret: &str, known: impl Iterator<Item = Digest256>) -> Option<Owner> {
        let wanted = digest(secret);
        let matches = known.map(|known| bool::from(known.ct_eq(&wanted))).zip(&self.owners);
        matches.fold(None, |found, (is_match, owner)| found.or(is_match.then_some(*owner)))
    }

    pub fn by_token(&self, token: &str) -> Option<Owner> {
        self.owner_of(token.trim(), self.digests.iter().copied())
    }

    pub fn by_port_cookie(&self, headers: &HeaderMap) -> Option<Owner> {
        self.by_cookie(headers, &port_cookie_name(headers))
    }

    pub fn by_either_cookie(&self, headers: &HeaderMap) -> Option<Owner> {
        self.by_port_cookie(headers).or_else(|| self.by_cookie(headers, COMMON_COOKIE))
    }

    fn by_cookie(&self, headers: &HeaderMap, name: &str) -> Option<Owner> {
        let pairs = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(';'));
        let mut values = pairs.filter_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='));
        values.find_map(|value| self.owner_of(value, self.cookies.iter().map(|cookie| digest(cookie))))
    }

    /// Returns the value of `owner`'s cookies, or `None` if `owner` is not the owner of one of these tokens.
    pub fn cookie(&self, owner: Owner) -> Option<&str> {
        let Owner::Token { index, .. } = owner else { return None };
        Some(&self.cookies[index])
    }
}
