//! What `hashlib` takes from OpenSSL on a desktop (python/_sandbox/repairs/hashing.py).
//!
//! A hash in progress is a string of bytes that Python keeps, so the process holds nothing for it.

use sha2::Digest;
use sha2::digest::block_api::BlockSizeUser;
use sha2::digest::common::hazmat::{SerializableState, SerializedState};

/// Adds `data` to a hash. Returns its new state, or if `finish` its digest. An empty `state` begins one.
/// None if the algorithm or the state is unknown.
pub fn digest(algorithm: &str, state: &[u8], data: &[u8], finish: bool) -> Option<Vec<u8>> {
    let step = match algorithm {
        "ripemd160" => step::<ripemd::Ripemd160>,
        "sha512_224" => step::<sha2::Sha512_224>,
        "sha512_256" => step::<sha2::Sha512_256>,
        "sm3" => step::<sm3::Sm3>,
        _ => return None,
    };
    step(state, data, finish)
}

fn step<D: Digest + SerializableState>(state: &[u8], data: &[u8], finish: bool) -> Option<Vec<u8>> {
    let mut hash = match state {
        [] => D::new(),
        _ => D::deserialize(&SerializedState::<D>::try_from(state).ok()?).ok()?,
    };
    hash.update(data);
    Some(if finish { hash.finalize().to_vec() } else { hash.serialize().to_vec() })
}

/// Fills `key`. False if the algorithm is unknown.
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
        "sha3_224" => derive_simply::<sha3::Sha3_224>,
        "sha3_256" => derive_simply::<sha3::Sha3_256>,
        "sha3_384" => derive_simply::<sha3::Sha3_384>,
        "sha3_512" => derive_simply::<sha3::Sha3_512>,
        "blake2b" => derive_simply::<blake2::Blake2b512>,
        "blake2s" => derive_simply::<blake2::Blake2s256>,
        _ => return false,
    };
    derive(password, salt, rounds, key);
    true
}

/// For hashes that do not offer the block-level interface of the faster HMAC.
fn derive_simply<D: Digest + BlockSizeUser + Clone>(password: &[u8], salt: &[u8], rounds: u32, key: &mut [u8]) {
    pbkdf2::pbkdf2::<pbkdf2::hmac::SimpleHmac<D>>(password, salt, rounds, key).expect("HMAC takes a key of any length");
}

/// Fills `key`. False if the parameters are invalid.
pub fn scrypt(password: &[u8], salt: &[u8], log_n: u8, r: u32, p: u32, key: &mut [u8]) -> bool {
    scrypt::Params::new(log_n, r, p).is_ok_and(|params| scrypt::scrypt(password, salt, &params, key).is_ok())
}
