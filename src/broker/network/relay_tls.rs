//! Both ends of TLS for the [relay](super::relay) that puts API keys into requests. The relay poses as the host to the
//! session's code, and is a client to the real host.

use std::io;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::sync::OnceCell;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use url::Host;

use crate::blocking::blocking;

pub struct RelayTls {
    /// The certificate authority that signs the relay's certificates. It is made at each start. Only this server's
    /// guests trust it, and its key never leaves this process.
    authority: CertifiedIssuer<'static, KeyPair>,
    connector: OnceCell<TlsConnector>,
}

/// Returns `host` as a certificate spells it, without the brackets of an IPv6 address.
fn certificate_name(host: &Host) -> String {
    host.to_string().trim_matches(['[', ']']).into()
}

impl RelayTls {
    pub fn new() -> anyhow::Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.distinguished_name.push(DnType::CommonName, "pyodide-mcp relay");
        Ok(Self { authority: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, connector: OnceCell::new() })
    }

    /// Returns the authority's certificate, as PEM.
    pub fn certificate(&self) -> String {
        self.authority.pem()
    }

    /// Returns a TLS acceptor that poses as `host`. It agrees to no protocol by ALPN, so clients speak HTTP/1.1.
    pub fn acceptor(&self, host: &Host) -> anyhow::Result<TlsAcceptor> {
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new([certificate_name(host)])?.signed_by(&key, &self.authority)?;
        let config = ServerConfig::builder_with_provider(crate::crypto::provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Arc::new(config).into())
    }

    /// Returns the TLS connector for real hosts, and the name to verify. The connector trusts only the system's
    /// certificates, since a certificate that the code trusts could be an impostor's.
    pub async fn connector(&self, host: &Host) -> anyhow::Result<(&TlsConnector, ServerName<'static>)> {
        let make = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            let config = ClientConfig::builder_with_provider(crate::crypto::provider().into())
                .with_safe_default_protocol_versions()
                .map_err(io::Error::other)?;
            io::Result::Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
        };
        Ok((self.connector.get_or_try_init(|| blocking(make)).await?, certificate_name(host).try_into()?))
    }
}
