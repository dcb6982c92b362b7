//! A store in S3, or in any service that speaks S3's protocol and has conditional writes. `backend.rs` is the caller,
//! and documents the operations.

use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientConfigKey, ClientOptions, Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
};

use super::backend::{LONG_TIMEOUT, ObjectInfo, ObjectVersion};
use crate::config::BucketConfig;

const NO_ETAG_MESSAGE: &str = "the store gives no ETag, on which leases rest";

pub struct Bucket {
    /// The client that reuses its connections.
    pooled: PrefixStore<AmazonS3>,
    /// The client for conditional writes, which cannot be tried again. MinIO closes a connection unannounced after it
    /// has refused such a write, so each write gets a new connection. This client can go once MinIO stops doing that.
    unpooled: PrefixStore<AmazonS3>,
}

/// Reduces `error` to its innermost cause, which is the informative one, or to the `<Message>` in that cause.
fn concise_error(error: Error) -> anyhow::Error {
    let cause = anyhow::Error::from(error).root_cause().to_string();
    let message = cause.split_once("<Message>").and_then(|(_, rest)| rest.split_once("</Message>"));
    anyhow!("the store's bucket failed: {:.300}", message.map_or(cause.as_str(), |(message, _)| message))
}

/// Returns whether `error` says that the object does not exist. S3 answers 404 for a missing bucket too, which must not
/// pass for a session that was never saved.
fn is_missing_object(error: &Error) -> bool {
    matches!(error, Error::NotFound { source, .. } if !source.to_string().contains("NoSuchBucket"))
}

impl Bucket {
    pub fn new(config: &BucketConfig) -> anyhow::Result<Self> {
        crate::crypto::install();
        let mut options = ClientOptions::new().with_timeout(LONG_TIMEOUT);
        if config.variables.iter().any(|(name, value)| name.contains("ENDPOINT") && value.starts_with("http://")) {
            options = options.with_allow_http(true);
        }
        // A failed save is tried again as a whole, and a call should not wait for long.
        let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(5), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::new().with_client_options(options).with_retry(retry);
        for (name, value) in &config.variables {
            if let Ok(key) = name.to_ascii_lowercase().parse::<AmazonS3ConfigKey>() {
                builder = builder.with_config(key, value);
            }
        }
        let open = |builder: AmazonS3Builder| -> anyhow::Result<_> {
            let bucket =
                builder.with_bucket_name(&config.name).build().context("--state: check the AWS_* variables")?;
            Ok(PrefixStore::new(bucket, Path::parse(&config.prefix).context("--state")?))
        };
        let idle_connections = AmazonS3ConfigKey::Client(ClientConfigKey::PoolMaxIdlePerHost);
        Ok(Self { pooled: open(builder.clone())?, unpooled: open(builder.with_config(idle_connections, "0"))? })
    }

    pub async fn read(&self, path: &str) -> anyhow::Result<Option<(Bytes, ObjectVersion)>> {
        let object = match self.pooled.get(&path.into()).await {
            Err(error) if is_missing_object(&error) => return Ok(None),
            outcome => outcome.map_err(concise_error)?,
        };
        let version = ObjectVersion(object.meta.e_tag.clone().context(NO_ETAG_MESSAGE)?);
        Ok(Some((object.bytes().await.map_err(concise_error)?, version)))
    }

    pub async fn put(&self, path: &str, content: Bytes) -> anyhow::Result<()> {
        self.pooled.put(&path.into(), content.into()).await.map(drop).map_err(concise_error)
    }

    pub async fn replace(
        &self,
        path: &str,
        content: Bytes,
        expected: Option<ObjectVersion>,
    ) -> anyhow::Result<Option<ObjectVersion>> {
        let mode = match expected {
            Some(ObjectVersion(e_tag)) => PutMode::Update(UpdateVersion { e_tag: Some(e_tag), version: None }),
            None => PutMode::Create,
        };
        match self.unpooled.put_opts(&path.into(), content.into(), mode.into()).await {
            Ok(written) => Ok(Some(ObjectVersion(written.e_tag.context(NO_ETAG_MESSAGE)?))),
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => Ok(None),
            Err(error) => Err(concise_error(error)),
        }
    }

    pub async fn remove(&self, path: &str) -> anyhow::Result<()> {
        match self.pooled.delete(&path.into()).await {
            Err(error) if is_missing_object(&error) => Ok(()),
            outcome => outcome.map_err(concise_error),
        }
    }

    pub async fn list(&self, path: &str) -> anyhow::Result<Vec<ObjectInfo>> {
        let objects = self.pooled.list(Some(&path.into())).map_ok(|object| ObjectInfo {
            path: object.location.into(),
            len: object.size,
            modified: object.last_modified.into(),
        });
        objects.try_collect().await.map_err(concise_error)
    }
}
