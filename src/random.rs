//! Unguessable identifiers, for session handles, connection ids, nonces and the like.

/// Returns 128 random bits, in hexadecimal.
pub fn random_id() -> String {
    let mut bits = [0; 16];
    getrandom::fill(&mut bits).expect("the system has a source of randomness");
    hex::encode(bits)
}
