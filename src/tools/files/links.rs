//! Signed links, each of which opens one file for a while without a token. `delivery.rs` makes them for replies, and
//! the routes in `transport/files/` check them.
//!
//! The server keeps nothing of a link: the link says whose file it is and where, and its signature covers all of that.
//! A token's owner has a key made from the token, so removing the token ends that owner's links. For all other owners
//! the key is the store's, or without a store, this process's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::utf8_percent_encode;
use sha2::Sha256;
use subtle::ConstantTimeEq;
use tokio::sync::OnceCell;
use url::form_urlencoded;

use super::resources::ESCAPED_IN_PATHS;
use crate::persist::store::Store;
use crate::random::random_id;
use crate::session::{Address, Caller, ConnectionId, Owner, Scope, Session, Workspace};

pub const FILES_ROUTE: &str = "/files";
/// How long a reply waits for the store's key.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
/// The fields of a link's query that its signature covers, beside the path.
const SIGNED_FIELDS: [&str; 6] = ["session", "workspace", "stream", "connection", "owner", "expires"];

type Fields = HashMap<String, String>;

/// The keys with which links are signed and checked.
pub struct Links {
    lifetime: Duration,
    token_keys: HashMap<Owner, Bytes>,
    store: Option<Arc<Store>>,
    /// The key of all owners that have no token. It is fetched or made at its first use.
    common_key: OnceCell<Bytes>,
}

/// Makes the links of one owner.
pub struct Signer {
    owner: Owner,
    key: Bytes,
    lifetime: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum BadLink {
    #[error("this link is not valid: it was altered or cut short, or its server's key has changed; ask for a new one")]
    Altered,
    #[error("this link has expired; ask for a new one")]
    Expired,
    #[error("this link cannot be checked now: {0:#}")]
    Unchecked(anyhow::Error),
}

/// Checks that a file at `path` may be uploaded or downloaded over HTTP. The error is the reason.
pub fn check_file_name(path: &str) -> Result<(), &'static str> {
    if path.contains(|letter: char| letter == '"' || letter.is_control()) {
        return Err("a file's name may hold no double quote, line break or other control character");
    }
    if path.split('/').any(|part| part == "..") {
        return Err("a file's path may not hold `..`");
    }
    Ok(())
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl Links {
    pub fn new(lifetime: Duration, token_keys: HashMap<Owner, Bytes>, store: Option<Arc<Store>>) -> Self {
        Self { lifetime, token_keys, store, common_key: OnceCell::new() }
    }

    pub fn lifetime_in_words(&self) -> String {
        match self.lifetime.as_secs() {
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} minutes", seconds / 60),
            seconds => format!("{} hours", seconds / 3600),
        }
    }

    pub async fn signer(&self, owner: Owner) -> anyhow::Result<Signer> {
        let common = async || match &self.store {
            Some(store) => tokio::time::timeout(STORE_TIMEOUT, store.link_key()).await.context("the store is slow")?,
            None => Ok((random_id() + &random_id()).into()),
        };
        let key = match self.token_keys.get(&owner) {
            Some(key) => key,
            None => self.common_key.get_or_try_init(common).await?,
        };
        Ok(Signer { owner, key: key.clone(), lifetime: self.lifetime })
    }

    /// Checks a link's signature and expiry. Returns whose file the link opens, and in which session unless the file is
    /// in a mount. `path` is already percent-decoded.
    pub async fn check(&self, path: &str, query: &str) -> Result<(Caller, Address), BadLink> {
        let fields: Fields = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let owner = fields.get("owner").and_then(|id| self.owner_with_id(id)).ok_or(BadLink::Altered)?;
        let expected = self.signer(owner).await.map_err(BadLink::Unchecked)?.sign(path, &fields);
        let given = fields.get("signature").ok_or(BadLink::Altered)?;
        if !bool::from(expected.as_bytes().ct_eq(given.as_bytes())) {
            return Err(BadLink::Altered);
        }
        let number = |name: &str| fields.get(name)?.parse::<u64>().ok();
        if number("expires").is_none_or(|expires| now() > Duration::from_secs(expires)) {
            return Err(BadLink::Expired);
        }
        let connection = number("stream").map(ConnectionId::Sse).or(number("connection").map(ConnectionId::Streamable));
        let workspace = fields.get("workspace").and_then(|name| Workspace::parse(name).ok()?);
        let address = Address::parse(fields.get("session").cloned()).map_err(|_| BadLink::Altered)?;
        Ok((Caller { owner, connection, workspace }, address))
    }

    fn owner_with_id(&self, id: &str) -> Option<Owner> {
        let known = self.token_keys.keys().copied().chain([Owner::Local]).find(|owner| owner.id() == id);
        known.or_else(|| Some(Owner::Subject { id: u128::from_str_radix(id, 16).ok()? }))
    }
}

impl Signer {
    /// Makes a link to `path` on the server at `url`. `session` is `None` for a file in a mount.
    pub fn link(&self, url: &str, path: &str, session: Option<&Session>) -> String {
        let expires = (now() + self.lifetime).as_secs() + 1;
        let mut fields = Fields::from([("owner".into(), self.owner.id()), ("expires".into(), expires.to_string())]);
        if let Some(session) = session {
            fields.insert("session".into(), session.name().into());
            fields.extend(match session.scope() {
                Scope::Workspace(workspace) => Some(("workspace".into(), workspace.name().into())),
                Scope::Connection(ConnectionId::Sse(number)) => Some(("stream".into(), number.to_string())),
                Scope::Connection(ConnectionId::Streamable(number)) => Some(("connection".into(), number.to_string())),
                Scope::Connection(ConnectionId::Stdio) | Scope::Owner => None,
            });
        }
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(SIGNED_FIELDS.iter().filter_map(|name| Some((name, fields.get(*name)?))));
        query.append_pair("signature", &self.sign(path, &fields));
        format!("{url}{FILES_ROUTE}{}?{}", utf8_percent_encode(path, ESCAPED_IN_PATHS), query.finish())
    }

    fn sign(&self, path: &str, fields: &Fields) -> String {
        let message = serde_json::json!([path, SIGNED_FIELDS.map(|name| fields.get(name))]).to_string();
        let mac = Hmac::<Sha256>::new_from_slice(&self.key).expect("HMAC takes a key of any length");
        hex::encode(&mac.chain_update(message).finalize().into_bytes()[..16])
    }
}
