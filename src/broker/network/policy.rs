//! Which hosts and addresses code may connect to, as `--net` and `--allow-host` set it. [`Network`](super::Network)
//! asks before each look-up and connection. These are pure functions: nothing here touches the network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Context;
use url::Host;

/// The errno with which a guest is told that the policy refuses a connection.
pub const FORBIDDEN: &str = "ECONNABORTED";

/// IANA's special-purpose ranges that are not globally reachable, and multicast, each as an address and a prefix
/// length.
const NON_PUBLIC_V4: &[([u8; 4], u32)] = &[
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
    // Azure serves a machine's own configuration at this public-looking address.
    ([168, 63, 129, 16], 32),
];

/// The hosts that are allowed.
pub struct NetworkPolicy {
    /// Empty when the network is off.
    patterns: Vec<HostPattern>,
}

/// One host as `--allow-host` or `--secret` gives it, such as `*.example.com` or `localhost:5432`.
pub struct HostPattern {
    text: String,
    hosts: HostMatcher,
    /// `None` matches every port.
    port: Option<u16>,
}

enum HostMatcher {
    Any,
    /// Every name that ends in this suffix, which includes its leading dot.
    Subdomains(String),
    /// A name in which each `*` stands for any characters.
    Glob(String),
    Exact(Host),
}

/// Which addresses an allowed host may resolve to. Only a pattern that names the host exactly allows private ones.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum AddressScope {
    PublicAddresses,
    AnyAddress,
}

/// Parses a host into its one canonical spelling: lower case, punycode, no final dot, and addresses such as `0x7f.1` as
/// addresses.
pub fn parse_host(text: &str) -> Option<Host> {
    let host = text.parse().map(Host::Ipv6).or_else(|_| Host::parse(text.strip_suffix('.').unwrap_or(text))).ok()?;
    Some(match host {
        Host::Ipv6(address) => address.to_ipv4_mapped().map_or(host, Host::Ipv4),
        Host::Domain(name) if name.len() > 253 || name.contains('*') => return None,
        host => host,
    })
}

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !NON_PUBLIC_V4
            .iter()
            .any(|&(start, bits)| (address.to_bits() ^ u32::from_be_bytes(start)) >> (32 - bits) == 0),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // NAT64 and 6to4 reach the IPv4 address inside them.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        // Protocol assignments, Teredo among them, and documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => false,
        [first, ..] => first >> 13 == 1,
    }
}

impl HostPattern {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if name.ends_with(']') || (!name.contains(':') && !port.ends_with(']')) => {
                (name, Some(port.parse().ok()?))
            }
            _ => (text, None),
        };
        let hosts = match name.strip_prefix("*.") {
            _ if name == "*" => HostMatcher::Any,
            // `*example.com` is taken for a typo, as it would match badexample.com.
            _ if name.strip_prefix('*').is_some_and(|rest| rest.starts_with(char::is_alphanumeric)) => return None,
            _ if name.rfind('*') > Some(0) => {
                parse_host(&name.replace('*', "x"))
                    .filter(|host| name.is_ascii() && matches!(host, Host::Domain(_)))?;
                HostMatcher::Glob(name.trim_end_matches('.').to_ascii_lowercase())
            }
            Some(suffix) => HostMatcher::Subdomains(format!(
                ".{}",
                parse_host(suffix).filter(|host| matches!(host, Host::Domain(_)))?
            )),
            None => HostMatcher::Exact(parse_host(name)?),
        };
        Some(Self { text: text.into(), hosts, port })
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.address_scope(host, Some(port)).is_some()
    }

    /// Returns a host and port that the pattern matches, or `None` if the pattern matches every host.
    pub fn example(&self) -> Option<(Host, Option<u16>)> {
        let host = match &self.hosts {
            HostMatcher::Any => return None,
            HostMatcher::Subdomains(suffix) => Host::Domain(format!("x{suffix}")),
            HostMatcher::Glob(glob) => Host::Domain(glob.replace('*', "x")),
            HostMatcher::Exact(host) => host.clone(),
        };
        Some((host, self.port))
    }

    /// Returns the addresses that the pattern allows for `host`, or `None` if the pattern does not match.
    fn address_scope(&self, host: &Host, port: Option<u16>) -> Option<AddressScope> {
        match (&self.hosts, host) {
            _ if self.port.zip(port).is_some_and(|(only, wanted)| only != wanted) => None,
            (HostMatcher::Exact(named), _) if named == host => Some(AddressScope::AnyAddress),
            (HostMatcher::Subdomains(suffix), Host::Domain(name)) if name.ends_with(suffix) => {
                Some(AddressScope::PublicAddresses)
            }
            (HostMatcher::Glob(glob), Host::Domain(name)) if matches_glob(name, glob) => {
                Some(AddressScope::PublicAddresses)
            }
            (HostMatcher::Any, _) => Some(AddressScope::PublicAddresses),
            _ => None,
        }
    }
}

fn matches_glob(name: &str, glob: &str) -> bool {
    let mut parts = glob.split('*');
    let middle =
        parts.next().zip(parts.next_back()).and_then(|(start, end)| name.strip_prefix(start)?.strip_suffix(end));
    middle.and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

impl NetworkPolicy {
    /// `allowed` holds the patterns of `--allow-host`. If there are none, `allows_public_hosts` (`--net`) stands for
    /// `*`.
    pub fn new(allows_public_hosts: bool, allowed: &[String]) -> anyhow::Result<Self> {
        let texts =
            allowed.iter().map(String::as_str).chain((allows_public_hosts && allowed.is_empty()).then_some("*"));
        let parse = |text| {
            HostPattern::parse(text).with_context(|| {
                format!("--allow-host {text}: give a host such as example.com, *.example.com or localhost:5432")
            })
        };
        Ok(Self { patterns: texts.map(parse).collect::<anyhow::Result<_>>()? })
    }

    /// Checks a host's name before it is looked up, since a look-up is itself a message to whoever owns the name.
    pub fn check_name(&self, host: &Host, port: Option<u16>) -> Result<AddressScope, String> {
        let target = format_target(host, port);
        self.patterns.iter().filter_map(|pattern| pattern.address_scope(host, port)).max().ok_or_else(|| {
            match self.patterns.is_empty() {
                true => format!(
                    "the network is off; start the server with --net for public hosts, or with --allow-host {target}"
                ),
                false => format!("{target} is not an allowed host; start the server with --allow-host {target}"),
            }
        })
    }

    pub fn is_on(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Says which hosts are allowed, for a tool's description.
    pub fn summary(&self) -> String {
        let named = self
            .patterns
            .iter()
            .map(|pattern| if matches!(pattern.hosts, HostMatcher::Any) { "public hosts" } else { &pattern.text });
        match named.collect::<Vec<_>>().join(", ") {
            text if text.is_empty() => "none".into(),
            text if text.len() > 200 => format!("only {text:.200}... (requests, httpx, urllib, TCP sockets)"),
            text => format!("only {text} (requests, httpx, urllib, TCP sockets)"),
        }
    }
}

impl AddressScope {
    pub fn covers(self, address: IpAddr) -> bool {
        self == Self::AnyAddress || is_public(address)
    }
}

/// Returns `host:port`, or only the host if there is no port.
pub fn format_target(host: &Host, port: Option<u16>) -> String {
    port.map_or_else(|| host.to_string(), |port| format!("{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> IpAddr {
        match parse_host(text).unwrap() {
            Host::Ipv4(address) => address.into(),
            Host::Ipv6(address) => address.into(),
            Host::Domain(name) => panic!("{name} is no address"),
        }
    }

    fn address_scope(patterns: &[&str], host: &str, port: u16) -> Option<AddressScope> {
        let policy =
            NetworkPolicy::new(true, &patterns.iter().map(|text| text.to_string()).collect::<Vec<_>>()).unwrap();
        policy.check_name(&parse_host(host).unwrap(), Some(port)).ok()
    }

    #[test]
    fn special_addresses_are_closed_in_any_spelling() {
        let closed = "0.0.0.0 0 127.0.0.1 127.1 0x7f.1 2130706433 017700000001 10.255.255.255 100.64.0.0 \
            100.100.100.200 169.254.169.254 168.63.129.16 172.16.0.0 172.31.255.255 192.168.1.1 192.0.0.192 \
            198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 [::1] ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 \
            64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for text in closed.split_whitespace() {
            assert!(!is_public(address(text)), "{text}");
        }
    }

    #[test]
    fn their_neighbours_are_public() {
        let open = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 \
            169.253.255.255 168.63.129.17 172.15.255.255 172.32.0.0 192.169.0.0 223.255.255.255 ::ffff:1.1.1.1 \
            64:ff9b::101:101 2002:101:101:: 2001:4860::1 2606:4700::1";
        for text in open.split_whitespace() {
            assert!(is_public(address(text)), "{text}");
        }
    }

    #[test]
    fn wrapping_an_address_in_ipv6_never_changes_its_class() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..50_000 {
            let v4 = Ipv4Addr::from_bits(rng.u32(..));
            let bits = u128::from(v4.to_bits());
            for wrapped in [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80] {
                assert_eq!(is_public(Ipv6Addr::from_bits(wrapped).into()), is_public(v4.into()), "{v4}");
            }
        }
    }

    #[test]
    fn only_an_exact_name_opens_private_addresses() {
        assert_eq!(address_scope(&[], "localhost", 80), Some(AddressScope::PublicAddresses));
        assert_eq!(address_scope(&["*.example.com"], "a.b.example.com", 80), Some(AddressScope::PublicAddresses));
        assert_eq!(address_scope(&["*", "DB.example.com"], "db.EXAMPLE.com.", 5432), Some(AddressScope::AnyAddress));
        assert_eq!(
            address_scope(&["*", "db.example.com:5432"], "db.example.com", 22),
            Some(AddressScope::PublicAddresses)
        );
        assert_eq!(address_scope(&["[::1]:80", "::2"], "::1", 80), Some(AddressScope::AnyAddress));
        assert_eq!(address_scope(&["bücher.example"], "xn--bcher-kva.example", 80), Some(AddressScope::AnyAddress));
        assert!(
            !AddressScope::PublicAddresses.covers(address("10.0.0.1"))
                && AddressScope::AnyAddress.covers(address("10.0.0.1"))
        );
    }

    #[test]
    fn a_pattern_matches_nothing_else() {
        for host in ["example.com", "badexample.com", "a.example.com.evil.test", "1.1.1.1"] {
            assert_eq!(address_scope(&["*.example.com"], host, 80), None, "{host}");
        }
        assert_eq!(address_scope(&["example.com:443"], "example.com", 80), None);
        assert!(
            NetworkPolicy::new(false, &[]).unwrap().check_name(&parse_host("example.com").unwrap(), Some(80)).is_err()
        );
    }

    #[test]
    fn a_wildcard_may_be_anywhere() {
        for (host, matches) in
            [("api.a.b.com", true), ("api.com", false), ("xapi.a.com", false), ("api.a.com.x", false)]
        {
            assert_eq!(
                address_scope(&["API.*.com"], host, 80),
                matches.then_some(AddressScope::PublicAddresses),
                "{host}"
            );
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for text in ["", "https://example.com", "example.com/path", "a.*.com/x", "*example.com", "host:port", "*.0.0.1"]
        {
            assert!(NetworkPolicy::new(false, &[text.into()]).is_err(), "{text}");
        }
    }
}
