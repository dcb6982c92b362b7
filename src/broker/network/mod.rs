//! Makes the outgoing TCP connections of guests and browsers, which have no network access of their own.
//!
//! The policy (policy.rs) checks each connection twice: the host's name first, and then the very address that the
//! connection goes to. A redirect is just another connection. A connection to a host of an API key (`--secret`) goes
//! through a relay (relay.rs), which puts the key into HTTP requests.

mod api_keys;
mod loopback;
mod policy;
mod proxy;
mod relay;
mod relay_tls;
mod socket;

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use base64::prelude::*;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::OwnedSemaphorePermit;
use url::Host;

use super::answer::Answer;
use super::descriptors::Descriptors;
use super::refusal::Refusal;
use crate::config::NetworkConfig;
use api_keys::ApiKey;
pub use loopback::{Listener, Loopback};
pub use policy::FORBIDDEN;
use policy::{AddressScope, NetworkPolicy, format_target, parse_host};
use relay::ApiKeyRelay;
use relay_tls::RelayTls;
pub use socket::Socket;

/// The time allowed for each address that is tried.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// The network settings that all sessions share.
pub struct Network {
    policy: NetworkPolicy,
    descriptors: Arc<Descriptors>,
    /// How much one connection may receive.
    max_download_mib: u32,
    /// The port on which this server listens, if it serves HTTP.
    own_port: OnceLock<u16>,
    proxies: Arc<Matcher>,
    api_keys: Vec<Arc<ApiKey>>,
    /// `None` if there are no API keys.
    relay_tls: Option<Arc<RelayTls>>,
}

/// Who asks for a connection: a session's code, or a browser. A browser's connections get no API keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Initiator {
    Code,
    Browser,
}

/// How to reach a host.
struct Route {
    /// The host's addresses that the policy allows. Empty only if the proxy is to look the name up.
    addresses: Vec<IpAddr>,
    proxy: Option<Intercept>,
}

impl Network {
    pub fn new(config: &NetworkConfig, descriptors: Arc<Descriptors>) -> anyhow::Result<Self> {
        let policy = NetworkPolicy::new(config.allows_public_hosts, &config.allowed_hosts)?;
        let api_keys = config.api_keys.iter().map(|key| ApiKey::new(key, &policy).map(Arc::new));
        Ok(Self {
            api_keys: api_keys.collect::<anyhow::Result<_>>()?,
            relay_tls: (!config.api_keys.is_empty()).then(RelayTls::new).transpose()?.map(Arc::new),
            policy,
            descriptors,
            max_download_mib: config.max_download_mib,
            own_port: OnceLock::new(),
            proxies: config.proxies.clone(),
        })
    }

    /// Forbids connections to `port` on this machine, which is the server's own port, whatever the policy allows.
    pub fn forbid_own_port(&self, port: u16) {
        self.own_port.get_or_init(|| port);
    }

    /// Says which hosts are allowed, for a tool's description.
    pub fn summary(&self) -> String {
        self.policy.summary()
    }

    pub fn is_on(&self) -> bool {
        self.policy.is_on()
    }

    /// Returns each API key's name and hosts, for a tool's description.
    pub fn api_key_summaries(&self) -> Vec<String> {
        self.api_keys.iter().map(|key| key.summary.clone()).collect()
    }

    /// Returns, as PEM, the certificate that guests must trust to use the relay. Empty if there are no API keys.
    pub fn relay_certificate(&self) -> String {
        self.relay_tls.as_ref().map(|tls| tls.certificate()).unwrap_or_default()
    }

    /// Answers with the lowest allowed address of `name`, or with `name` itself if only the proxy can look it up.
    pub async fn lookup(&self, name: &str, port: Option<u16>) -> Result<Answer, Refusal> {
        let (_, route) = self.route(name, port).await?;
        Ok(Answer::value(route.addresses.iter().min().map_or_else(|| name.into(), IpAddr::to_string)))
    }

    /// Connects to `name` if the policy allows it, trying each of its addresses in turn.
    ///
    /// `permit` comes from a semaphore of `max_connections` permits, which counts the connections of one guest or
    /// browser.
    pub async fn connect(
        &self,
        name: &str,
        port: u16,
        client: Initiator,
        permit: OwnedSemaphorePermit,
        max_connections: usize,
    ) -> Result<Socket, Refusal> {
        let already_open = max_connections - permit.semaphore().available_permits() - 1;
        let permits = (permit, self.descriptors.take(already_open)?);
        let (host, Route { addresses, proxy }) = self.route(name, Some(port)).await?;
        let targets: Vec<_> = addresses.into_iter().map(|address| Some(SocketAddr::new(address, port))).collect();
        let mut failure = std::io::ErrorKind::TimedOut.into();
        for address in if targets.is_empty() { vec![None] } else { targets } {
            let attempt = async {
                match (&proxy, address) {
                    (None, Some(address)) => TcpStream::connect(address).await,
                    (Some(proxy), _) => {
                        proxy::tunnel(
                            proxy,
                            &address.map_or_else(|| format_target(&host, Some(port)), |a| a.to_string()),
                        )
                        .await
                    }
                    (None, None) => Err(std::io::ErrorKind::HostUnreachable.into()),
                }
            };
            match tokio::time::timeout(CONNECT_TIMEOUT, attempt).await {
                Ok(Ok(stream)) => {
                    let _ = stream.set_nodelay(true);
                    let peer = format!("{host:.100}:{port}");
                    let is_loopback = proxy.is_none() && address.is_some_and(|address| address.ip().is_loopback());
                    return Ok(match self.relay(host, port, is_loopback).filter(|_| client == Initiator::Code) {
                        Some(relay) => Socket::relayed(stream, relay, peer, self.max_download_mib, permits),
                        None => Socket::new(stream, peer, self.max_download_mib, permits),
                    });
                }
                Ok(Err(error)) => failure = error,
                Err(_) => {}
            }
        }
        Err(failure.into())
    }

    /// Returns the relay for a connection, or `None` if no API key is for that host and port.
    fn relay(&self, host: Host, port: u16, is_loopback: bool) -> Option<ApiKeyRelay> {
        let keys: Vec<_> = self.api_keys.iter().filter(|key| key.is_for(&host, port)).cloned().collect();
        let tls = self.relay_tls.clone().filter(|_| !keys.is_empty())?;
        Some(ApiKeyRelay { keys, tls, host, port, is_loopback, failure: Arc::default() })
    }

    /// Looks `name` up, applies the policy to the name and its addresses, and chooses a proxy.
    async fn route(&self, name: &str, port: Option<u16>) -> Result<(Host, Route), Refusal> {
        let host =
            parse_host(name).ok_or_else(|| Refusal::new("ENOENT", format!("{name:.100} is not a host's name")))?;
        let address_scope = self.policy.check_name(&host, port).map_err(|reason| Refusal::new(FORBIDDEN, reason))?;
        let mut addresses: Vec<IpAddr> = match &host {
            Host::Ipv4(address) => vec![(*address).into()],
            Host::Ipv6(address) => vec![(*address).into()],
            // RFC 6761 reserves these names, and no resolver need be asked.
            Host::Domain(name) if name.ends_with(".invalid") => Vec::new(),
            Host::Domain(name) => lookup_host((name.as_str(), 0))
                .await
                .into_iter()
                .flatten()
                .map(|found| found.ip().to_canonical())
                .collect(),
        };
        let resolves_to_loopback = addresses.iter().any(IpAddr::is_loopback);
        let proxy = proxy::choose(&self.proxies, &host, port.unwrap_or(443)).filter(|_| !resolves_to_loopback);
        if addresses.is_empty() {
            // Behind a proxy there may be no DNS. An unresolved name is left to the proxy unless it looks internal.
            let name = host.to_string();
            let looks_internal =
                !name.contains('.') || [".internal", ".local", ".localhost"].iter().any(|end| name.ends_with(end));
            return match proxy {
                Some(_) if address_scope == AddressScope::AnyAddress || !looks_internal => {
                    Ok((host, Route { addresses, proxy }))
                }
                _ => Err(Refusal::new("ENOENT", format!("the name {host} is not known"))),
            };
        }

        let target = format_target(&host, port);
        // Binding succeeds for this machine's own addresses only.
        if port.is_some()
            && port == self.own_port.get().copied()
            && addresses.iter().any(|&address| UdpSocket::bind((address, 0)).is_ok())
        {
            return Err(Refusal::new(FORBIDDEN, format!("{target} is this server's own port, which no flag opens")));
        }
        addresses.retain(|&address| address_scope.covers(address));
        if addresses.is_empty() {
            let message =
                format!("{target} is a loopback, private or link-local address; only --allow-host {target} opens it");
            return Err(Refusal::new(FORBIDDEN, message));
        }
        Ok((host, Route { addresses, proxy }))
    }
}

/// Returns the system's trusted certificates, as PEM. Blocks the first time.
pub fn certificates() -> &'static [u8] {
    static PEM: LazyLock<String> = LazyLock::new(|| {
        let encode =
            |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
        rustls_native_certs::load_native_certs().certs.into_iter().map(encode).collect()
    });
    PEM.as_bytes()
}
