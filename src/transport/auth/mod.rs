//! Who an HTTP request is from, and whether it is admitted.

pub mod admission;
pub mod guard;
pub mod issuer;
pub mod local_user;
pub mod oauth;
pub mod tokens;
