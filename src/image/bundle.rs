//! A guest bundle: the JavaScript, Python and Pyodide of one build of the server, as a zip file.
//!
//! An image (an interpreter as data) can be restored only by the bundle that made it. So `persist/base_images.rs`
//! stores the bundle with saved sessions, and `pool/factory.rs` starts guests from a stored bundle.

use std::io::{Cursor, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use crate::assets;

/// Identifies the build that a bundle comes from. It is stored with saved sessions.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    /// See [`assets::GUEST_FINGERPRINT`].
    pub guest: String,
    /// See [`assets::RUNTIME_FINGERPRINT`].
    pub runtime: String,
    /// See [`assets::PACKAGE_ABI`].
    pub abi: String,
    /// Whether the bundle's JavaScript is right for addresses past 2 GiB. Stored sessions of release 398a0d9 lack this
    /// field, and their JavaScript reads the wrong memory there.
    #[serde(default)]
    pub has_unsigned_addresses: bool,
}

pub struct Bundle {
    pub edition: Edition,
    pub zip: Bytes,
}

impl Edition {
    pub fn of_this_build() -> Self {
        Self {
            guest: assets::GUEST_FINGERPRINT.into(),
            runtime: assets::RUNTIME_FINGERPRINT.into(),
            abi: assets::PACKAGE_ABI.into(),
            has_unsigned_addresses: true,
        }
    }
}

impl Bundle {
    /// Zips this build's files. The bytes are the same each time, so that all servers of one build share a stored copy.
    /// Blocks.
    pub fn of_this_build() -> anyhow::Result<Self> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (path, content) in assets::guest_files() {
            zip.start_file(path, options.last_modified_time(DateTime::default()))?;
            zip.write_all(content)?;
        }
        Ok(Self { edition: Edition::of_this_build(), zip: zip.finish()?.into_inner().into() })
    }
}
