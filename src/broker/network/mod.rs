//! The code's connections. Each is decided on its name, and then on the very address that it goes to.
//! A redirect is just another connection.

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

use super::Answer;
use super::descriptors::Descriptors;
use super::refusal::Refusal;
use crate::config::NetworkConfig;
use api_keys::ApiKey;
pub use loopback::{Listener, Loopback};
use policy::{Grant, Policy, parse_host, target};
use relay::Relay;
use relay_tls::RelayTls;
pub use socket::Socket;

/// The errno of a refusal by policy.
pub const FORBIDDEN: &str = "ECONNABORTED";
/// For each address that is tried.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Network {
    policy: Policy,
    descriptors: Arc<Descriptors>,
    max_download: u32,
    own_port: OnceLock<u16>,
    proxies: Arc<Matcher>,
    api_keys: Vec<Arc<ApiKey>>,
    /// None if there are no keys.
    relay_tls: Option<Arc<RelayTls>>,
}

/// Whose connection it is. A browser's get no API keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Code,
    Browser,
}

struct Route {
    /// All allowed. Empty only if the proxy is to look the name up.
    addresses: Vec<IpAddr>,
    proxy: Option<Intercept>,
}

impl Network {
    pub fn new(config: &NetworkConfig, descriptors: Arc<Descriptors>) -> anyhow::Result<Self> {
        let policy = Policy::new(config.allows_public_hosts, &config.allowed_hosts)?;
        let api_keys = config.api_keys.iter().map(|key| ApiKey::new(key, &policy).map(Arc::new));
        Ok(Self {
            api_keys: api_keys.collect::<anyhow::Result<_>>()?,
            relay_tls: (!config.api_keys.is_empty()).then(RelayTls::new).transpose()?.map(Arc::new),
            policy,
            descriptors,
            max_download: config.max_download_mib,
            own_port: OnceLock::new(),
            proxies: config.proxies.clone(),
        })
    }

    /// Keeps code from the server's own port, whatever is allowed.
    pub fn close_port(&self, port: u16) {
        self.own_port.get_or_init(|| port);
    }

    /// For a tool's description.
    pub fn summary(&self) -> String {
        self.policy.summary()
    }

    pub fn is_on(&self) -> bool {
        self.policy.is_on()
    }

    /// Each key's name and hosts, for a tool's description.
    pub fn summary_of_keys(&self) -> Vec<String> {
        self.api_keys.iter().map(|key| key.summary.clone()).collect()
    }

    pub fn relay_certificate(&self) -> String {
        self.relay_tls.as_ref().map(|tls| tls.certificate()).unwrap_or_default()
    }

    pub async fn lookup(&self, name: &str, port: Option<u16>) -> Result<Answer, Refusal> {
        let (_, route) = self.route(name, port).await?;
        Ok(Answer::value(route.addresses.iter().min().map_or_else(|| name.into(), IpAddr::to_string)))
    }

    /// `slot` is one of a semaphore of `most`, which counts the connections of one guest or browser.
    pub async fn connect(
        &self,
        name: &str,
        port: u16,
        client: Client,
        slot: OwnedSemaphorePermit,
        most: usize,
    ) -> Result<Socket, Refusal> {
        let descriptor = self.descriptors.take(most - slot.semaphore().available_permits() - 1)?;
        let slot = (slot, descriptor);
        let (host, Route { addresses, proxy }) = self.route(name, Some(port)).await?;
        let targets: Vec<_> = addresses.into_iter().map(|address| Some(SocketAddr::new(address, port))).collect();
        let mut failure = std::io::ErrorKind::TimedOut.into();
        for address in if targets.is_empty() { vec![None] } else { targets } {
            let attempt = async {
                match (&proxy, address) {
                    (None, Some(address)) => TcpStream::connect(address).await,
                    (Some(proxy), _) => {
                        proxy::tunnel(proxy, &address.map_or_else(|| target(&host, Some(port)), |a| a.to_string()))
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
                    return Ok(match self.relay(host, port, is_loopback).filter(|_| client == Client::Code) {
                        Some(relay) => Socket::relayed(stream, relay, peer, self.max_download, slot),
                        None => Socket::new(stream, peer, self.max_download, slot),
                    });
                }
                Ok(Err(error)) => failure = error,
                Err(_) => {}
            }
        }
        Err(failure.into())
    }

    /// None if no key is for that host and port.
    fn relay(&self, host: Host, port: u16, is_loopback: bool) -> Option<Relay> {
        let keys: Vec<_> = self.api_keys.iter().filter(|key| key.is_for(&host, port)).cloned().collect();
        let tls = self.relay_tls.clone().filter(|_| !keys.is_empty())?;
        Some(Relay { keys, tls, host, port, is_loopback, failure: Arc::default() })
    }

    async fn route(&self, name: &str, port: Option<u16>) -> Result<(Host, Route), Refusal> {
        let host =
            parse_host(name).ok_or_else(|| Refusal::new("ENOENT", format!("{name:.100} is not a host's name")))?;
        let grant = self.policy.check_name(&host, port).map_err(|reason| Refusal::new(FORBIDDEN, reason))?;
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
        let is_here = addresses.iter().any(IpAddr::is_loopback);
        let proxy = proxy::choose(&self.proxies, &host, port.unwrap_or(443)).filter(|_| !is_here);
        if addresses.is_empty() {
            // Behind a proxy there may be no DNS. Such a name is left to the proxy unless it looks internal.
            let name = host.to_string();
            let looks_internal =
                !name.contains('.') || [".internal", ".local", ".localhost"].iter().any(|end| name.ends_with(end));
            return match proxy {
                Some(_) if grant == Grant::AnyAddress || !looks_internal => Ok((host, Route { addresses, proxy })),
                _ => Err(Refusal::new("ENOENT", format!("the name {host} is not known"))),
            };
        }

        let target = target(&host, port);
        // Binding succeeds for this machine's own addresses only.
        if port.is_some()
            && port == self.own_port.get().copied()
            && addresses.iter().any(|&address| UdpSocket::bind((address, 0)).is_ok())
        {
            return Err(Refusal::new(FORBIDDEN, format!("{target} is this server's own port, which no flag opens")));
        }
        addresses.retain(|&address| grant.covers(address));
        if addresses.is_empty() {
            let message =
                format!("{target} is a loopback, private or link-local address; only --allow-host {target} opens it");
            return Err(Refusal::new(FORBIDDEN, message));
        }
        Ok((host, Route { addresses, proxy }))
    }
}

/// The system's trusted certificates, as PEM. Blocks the first time.
pub fn certificates() -> &'static [u8] {
    static PEM: LazyLock<String> = LazyLock::new(|| {
        let encode =
            |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
        rustls_native_certs::load_native_certs().certs.into_iter().map(encode).collect()
    });
    PEM.as_bytes()
}
