//! TLS clients for python/_sandbox/network/tls.py, which calls them through ops.rs, as Pyodide has no OpenSSL. The
//! clients work on bytes in memory, so a hostile server's records are parsed inside the sandbox.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use anyhow::Context;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use serde::{Deserialize, Serialize};

thread_local! {
    static CONNECTIONS: RefCell<HashMap<u32, ClientConnection>> = RefCell::default();
}

/// An operation on a connection. Each may take input bytes and give output bytes.
#[derive(Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// Creates the connection. The input is the trusted certificates, and `identity` is a client's certificates and
    /// key. Both are PEM.
    Open { name: Option<String>, verify: bool, check_name: bool, alpn: Vec<String>, identity: Option<String> },
    /// Takes records, and gives the plain text that they complete.
    Receive,
    /// Takes plain text, and gives all records that are due.
    Send,
    /// Gives the record that ends the connection.
    ShutDown,
    /// Gives the server's certificate.
    Describe,
    /// Drops the connection.
    Forget,
}

/// A connection's state after a step.
#[derive(Serialize)]
#[serde(untagged)]
pub enum State {
    /// `ended` says that the server has closed it, and `due` that there are records to send.
    Open {
        handshaking: bool,
        ended: bool,
        due: bool,
    },
    /// The result of [`Step::Describe`]. A field is empty until the handshake has settled it.
    Described {
        names: Vec<String>,
        alpn: String,
        version: &'static str,
        cipher: &'static str,
    },
    /// `certificate` says that the server's certificate is the cause.
    Failed {
        error: String,
        certificate: bool,
    },
    Done {},
}

/// Performs `step` on the connection `id`. Returns the connection's state, and the bytes that the step gives.
pub fn step(id: u32, step: Step, input: &[u8]) -> (State, Vec<u8>) {
    let mut output = Vec::new();
    let state = CONNECTIONS.with_borrow_mut(|connections| perform_step(connections, id, step, input, &mut output));
    let failure = |error: anyhow::Error| State::Failed {
        error: error.to_string(),
        certificate: matches!(error.downcast_ref(), Some(Error::InvalidCertificate(_))),
    };
    (state.unwrap_or_else(failure), output)
}

fn perform_step(
    connections: &mut HashMap<u32, ClientConnection>,
    id: u32,
    step: Step,
    mut input: &[u8],
    output: &mut Vec<u8>,
) -> anyhow::Result<State> {
    if let Step::Open { name, verify, check_name, alpn, identity } = step {
        let provider = crate::crypto::provider();
        let trusted = CertificateDer::pem_slice_iter(input).flatten().collect();
        let verifier = Verifier { trusted, verify, check_name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity.as_ref().map(String::as_bytes) {
            Some(pem) => builder.with_client_auth_cert(
                CertificateDer::pem_slice_iter(pem).flatten().collect(),
                PrivateKeyDer::from_pem_slice(pem)?,
            )?,
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = alpn.into_iter().map(String::into_bytes).collect();
        // rustls needs a name, but sends no server name (SNI) if that name is an IP address.
        let mut connection = ClientConnection::new(config.into(), name.unwrap_or("0.0.0.0".into()).try_into()?)?;
        connection.set_buffer_limit(None);
        connections.insert(id, connection);
        return Ok(State::Done {});
    }

    let connection = connections.get_mut(&id).context("the connection is closed")?;
    let mut ended = false;
    match step {
        Step::Receive => {
            while !input.is_empty() && !ended {
                connection.read_tls(&mut input)?;
                ended = connection.process_new_packets()?.peer_has_closed();
                match connection.reader().read_to_end(output) {
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
                    _ => {}
                }
            }
        }
        Step::Send | Step::ShutDown => {
            if matches!(step, Step::Send) {
                connection.writer().write_all(input)?
            } else {
                connection.send_close_notify()
            }
            while connection.wants_write() {
                connection.write_tls(output)?;
            }
        }
        Step::Describe => {
            let certificate = connection.peer_certificates().and_then(<[_]>::first);
            output.extend(certificate.into_iter().flat_map(|der| der.iter()));
            let parsed = certificate.and_then(|der| webpki::EndEntityCert::try_from(der).ok());
            return Ok(State::Described {
                names: parsed.iter().flat_map(|parsed| parsed.valid_dns_names()).map(String::from).collect(),
                alpn: String::from_utf8_lossy(connection.alpn_protocol().unwrap_or_default()).into(),
                version: connection.protocol_version().and_then(|version| version.as_str()).unwrap_or_default(),
                cipher: connection
                    .negotiated_cipher_suite()
                    .and_then(|suite| suite.suite().as_str())
                    .unwrap_or_default(),
            });
        }
        Step::Open { .. } | Step::Forget => {
            connections.remove(&id);
            return Ok(State::Done {});
        }
    }
    Ok(State::Open { handshaking: connection.is_handshaking(), ended, due: connection.wants_write() })
}

/// Checks a server's certificate as Python's `verify_mode` (`verify`) and `check_hostname` (`check_name`) ask.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    verify: bool,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // A self-signed certificate may be trusted as it is, which webpki does not provide for.
        if self.verify && !self.trusted.contains(end_entity) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(end_entity)?,
                &roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.check_name {
            verify_server_name(&ParsedCertificate::try_from(end_entity)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        end_entity: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, end_entity, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        end_entity: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, end_entity, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
