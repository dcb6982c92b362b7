//! The cryptography beneath rustls. It is ring's, because the default takes minutes longer to build.

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Must come before reqwest builds a client.
pub fn install() {
    let _ = provider().install_default();
}
