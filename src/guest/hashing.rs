//! The hashes and key derivations that `hashlib` takes from OpenSSL on a desktop, which Pyodide lacks.
//! python/_sandbox/repairs/hashing.py calls them through ops.rs.
//!
//! A hash in progress is a string of bytes that Python keeps, so the process holds nothing for it.

use sha2::Digest;
use sha2::digest::block_api::BlockSizeUser;
use sha2::digest::common::hazmat::{SerializableState, SerializedState};

/// Adds `data` to a hash. An empty `state` begins a new hash. Returns the new state, or the digest if `finish`, or
/// `None` if the algorithm is unknown or the state is invalid.
pub fn digest(algorithm: &str, state: &[u8], data: &[u8], finish: bool) -> Option<Vec<u8>> {
    let update_with = match algorithm {
        "ripemd160" => update_with::<ripemd::Ripemd160>,
        "sha512_224" => update_with::<sha2::Sha512_224>,
        "sha512_256" => update_with::<sha2::Sha512_256>,
        "sm3" => update_with::<sm3::Sm3>,
        _ => return None,
    };
    update_with(state, data, finish)
}

fn update_with<D: Digest + SerializableState>(state: &[u8], data: &[u8], finish: bool) -> Option<Vec<u8>> {
    let mut hash = match state {
        [] => D::new(),
        _ => D::deserialize(&SerializedState::<D>::try_from(state).ok()?).ok()?,
    };
    hash.update(data);
    Some(if finish { hash.finalize().to_vec() } else { hash.serialize().to_vec() })
}

/// Fills `key` by PBKDF2. Returns false if the algorithm is unknown.
pub fn pbkdf2(algorithm: &str, password: &[u8], salt: &[u8], rounds: u32, key: &mut [u8]) -> bool {
    let derive = match algorithm {
        "md5" => pbkdf2::pbkdf2_hmac::<md5::Md5>,
        "sha1" => pbkdf2::pbkdf2_hmac::<sha1::Sha1>,
        "sha224" => pbkdf2::pbkdf2_hmac::<sha2::Sha224>,
        "sha256" => pbkdf2::pbkdf2_hmac::<sha2::Sha256>,
        "sha384" => pbkdf2::pbkdf2_hmac::<sha2::Sha384>,
        "sha512" => pbkdf2::pbkdf2_hmac::<sha2::Sha512>,
        "sha512_224" => pbkdf2::pbkdf2_hmac::<sha2::Sha512_224>,
        "sha512_256" => pbkdf2::pbkdf2_hmac::<sha2::Sha512_256>,
        "ripemd160" => pbkdf2::pbkdf2_hmac::<ripemd::Ripemd160>,
        "sm3" => pbkdf2::pbkdf2_hmac::<sm3::Sm3>,
        "sha3_224" => derive_with_simple_hmac::<sha3::Sha3_224>,
        "sha3_256" => derive_with_simple_hmac::<sha3::Sha3_256>,
        "sha3_384" => derive_with_simple_hmac::<sha3::Sha3_384>,
        "sha3_512" => derive_with_simple_hmac::<sha3::Sha3_512>,
        "blake2b" => derive_with_simple_hmac::<blake2::Blake2b512>,
        "blake2s" => derive_with_simple_hmac::<blake2::Blake2s256>,
        _ => return false,
    };
    derive(password, salt, rounds, key);
    true
}

/// Does PBKDF2 with a hash that lacks the block-level interface which the faster HMAC needs.
fn derive_with_simple_hmac<D: Digest + BlockSizeUser + Clone>(
    password: &[u8],
    salt: &[u8],
    rounds: u32,
    key: &mut [u8],
) {
    pbkdf2::pbkdf2::<pbkdf2::hmac::SimpleHmac<D>>(password, salt, rounds, key).expect("HMAC takes a key of any length");
}

/// Fills `key` by scrypt. Returns false if the parameters are invalid.
pub fn scrypt(password: &[u8], salt: &[u8], log_n: u8, r: u32, p: u32, key: &mut [u8]) -> bool {
    scrypt::Params::new(log_n, r, p).is_ok_and(|params| scrypt::scrypt(password, salt, &params, key).is_ok())
}
