//! Chooses the cryptography provider for every user of rustls. The provider is ring, because rustls's default takes
//! minutes longer to build.

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes ring the process's default provider. Call this before reqwest builds a client.
pub fn install() {
    let _ = provider().install_default();
}
