//! API keys, which are given with `--secret`. A session's code sees only a placeholder for each key, and the relay
//! (relay.rs) calls [`ApiKey::insert`] to replace the placeholder in outgoing requests. No message shows a key's value.

use anyhow::{Context, ensure};
use base64::prelude::*;
use hyper::header::{AUTHORIZATION, HOST, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use url::Host;

use super::policy::{HostPattern, NetworkPolicy, parse_host};
use crate::config::ApiKeyConfig;

/// One `--secret`, and the hosts that it may be sent to.
pub struct ApiKey {
    name: String,
    placeholder: String,
    value: String,
    hosts: Vec<HostPattern>,
    /// The key's name and hosts, for a tool's description.
    pub summary: String,
}

/// Where a request really goes.
pub struct Destination<'a> {
    pub host: &'a Host,
    pub port: u16,
    /// Whether nobody on the way can read the request, as with TLS or on loopback.
    pub is_private: bool,
}

impl ApiKey {
    pub fn new(config: &ApiKeyConfig, policy: &NetworkPolicy) -> anyhow::Result<Self> {
        let name = &config.name;
        // Errors do not quote a malformed host, as that text may well be the key's value.
        let parse = |text: &String| {
            let pattern = HostPattern::parse(text)
                .with_context(|| format!("--secret {name}: after = come its hosts, such as api.example.com"))?;
            let (host, port) = pattern
                .example()
                .with_context(|| format!("--secret {name}: * would send it to anyone; name its hosts"))?;
            ensure!(
                policy.check_name(&host, port).is_ok(),
                "--secret {name}: code may not connect to each host after the =; allow them with --allow-host or --net"
            );
            Ok(pattern)
        };
        Ok(Self {
            hosts: config.hosts.iter().map(parse).collect::<anyhow::Result<_>>()?,
            name: name.clone(),
            placeholder: config.placeholder(),
            value: config.value.clone(),
            summary: format!("{name} for {}", config.hosts.join(" and ")),
        })
    }

    pub fn is_for(&self, host: &Host, port: u16) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host, port))
    }

    /// Replaces the placeholder with the key's value in `request`'s headers. An error says why that is not allowed, and
    /// the request must then not be sent.
    pub fn insert(&self, request: &mut Parts, destination: &Destination) -> Result<(), String> {
        let forbidden_because = reason_to_withhold_keys(request, destination);
        let refuse = |reason: &str| format!("the secret {} is not sent {reason}", self.name);
        if request.uri.to_string().contains(&self.placeholder) {
            return Err(refuse("in a URL; put it in a header"));
        }
        for (name, value) in &mut request.headers {
            let Some(filled) = self.fill(name, value) else { continue };
            if let Some(reason) = &forbidden_because {
                return Err(refuse(reason));
            }
            *value = HeaderValue::from_bytes(&filled).map_err(|_| refuse("in a header that it does not fit"))?;
        }
        Ok(())
    }

    /// Returns a header's value with the key in place of the placeholder, also inside Basic credentials. Returns `None`
    /// if the header does not hold the placeholder.
    fn fill(&self, name: &HeaderName, value: &HeaderValue) -> Option<Vec<u8>> {
        let in_basic = || {
            let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
            let is_basic = name == AUTHORIZATION && scheme.eq_ignore_ascii_case("basic");
            let credentials = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| is_basic)?;
            Some(format!("{scheme} {}", BASE64_STANDARD.encode(self.replace(&credentials)?)).into_bytes())
        };
        self.replace(value.as_bytes()).or_else(in_basic)
    }

    /// Replaces the first placeholder only, so that a header cannot be made to grow without bound.
    fn replace(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let placeholder = self.placeholder.as_bytes();
        let start = bytes.windows(placeholder.len()).position(|window| window == placeholder)?;
        Some([&bytes[..start], self.value.as_bytes(), &bytes[start + placeholder.len()..]].concat())
    }
}

/// Returns why `request` may carry no API key, or `None` if it may carry one.
fn reason_to_withhold_keys(request: &Parts, destination: &Destination) -> Option<String> {
    let is_destination = |authority: &Authority| {
        parse_host(authority.host()).as_ref() == Some(destination.host)
            && authority.port_u16().is_none_or(|port| port == destination.port)
            && !authority.as_str().contains('@')
    };
    // One address may serve many names, and the Host header and the URL choose among them.
    let host_headers: Vec<_> =
        request.headers.get_all(HOST).iter().map(|host| Authority::try_from(host.as_bytes())).collect();
    let names_destination = matches!(&host_headers[..], [Ok(host)] if is_destination(host))
        && request.uri.authority().is_none_or(is_destination);
    if !destination.is_private {
        Some("in clear text, except to loopback; use https".into())
    } else if !names_destination {
        Some(format!("with a Host header or URL that names any host but {}", destination.host))
    } else if ["TRACE", "TRACK", "CONNECT"].iter().any(|method| request.method.as_str().eq_ignore_ascii_case(method)) {
        Some(format!("with {}, which echoes a request or passes it on", request.method))
    } else {
        None
    }
}
