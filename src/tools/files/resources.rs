//! Serves the files of mounts (the host folders that are shared with Python) as MCP resources, such as
//! `file:///mnt/data/report.csv`. The handler in `tools/mod.rs` calls this for `resources/list` and `resources/read`.

use std::sync::Arc;

use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rmcp::ErrorData;
use rmcp::model::{ListResourcesResult, ReadResourceResult, Resource, ResourceContents};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::listings::ListingCache;
use crate::broker::{Content, Mount, Mounts};
use crate::wire::MAX_BLOB_BYTES;

const FILES_PER_PAGE: usize = 200;
/// The characters that are percent-encoded in the path of a resource's URI or of a link.
pub const ESCAPED_IN_PATHS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// Lists one page of files. The cursor is the last path of the page before, so files that come and go shift nothing.
pub async fn list(
    mounts: Mounts,
    listings: Arc<ListingCache>,
    cursor: Option<String>,
) -> Result<ListResourcesResult, ErrorData> {
    let after = cursor.unwrap_or_default();
    if !after.is_empty() && mounts.locate(&after).is_none() {
        return Err(ErrorData::invalid_params("the cursor is not one that this server gave", None));
    }
    let walk_all = move || {
        let mut mounts: Vec<_> = mounts.iter().collect();
        mounts.sort_by_key(|mount| format!("{}/", mount.point));
        let mut page = PageBuilder { listings: &listings, after: &after, files: Vec::new() };
        mounts.into_iter().for_each(|mount| page.walk(mount, ""));
        page.files
    };
    let mut files =
        spawn_blocking(walk_all).await.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
    let next_cursor = files.get(FILES_PER_PAGE).map(|_| files[FILES_PER_PAGE - 1].0.clone());
    files.truncate(FILES_PER_PAGE);

    let resources = files.into_iter().map(|(path, size)| {
        let resource =
            Resource::new(format!("file://{}", utf8_percent_encode(&path, ESCAPED_IN_PATHS)), &path).with_size(size);
        mime_guess::from_path(&path).first_raw().into_iter().fold(resource, Resource::with_mime_type)
    });
    let mut result = ListResourcesResult::with_all_items(resources.collect());
    result.next_cursor = next_cursor;
    Ok(result)
}

/// Collects the files of one page.
struct PageBuilder<'a> {
    listings: &'a ListingCache,
    /// The cursor.
    after: &'a str,
    /// The path and size of each file. One file more than a page holds shows that there is another page.
    files: Vec<(String, u64)>,
}

impl PageBuilder<'_> {
    /// Adds the files that sort after the cursor, in order. `folder` is empty or ends in `/`.
    fn walk(&mut self, mount: &Mount, folder: &str) {
        let prefix = format!("{}/{folder}", mount.point);
        // The part of the cursor that is within this folder, if the last page ended there.
        let rest = self.after.strip_prefix(&prefix);
        if self.files.len() > FILES_PER_PAGE || (rest.is_none() && *prefix < *self.after) {
            return;
        }
        let Some(names) = self.listings.names_in(mount, folder, rest.is_some()) else { return };
        let is_already_listed =
            |name: &str, rest: &str| name <= rest && !(name.ends_with('/') && rest.starts_with(name));
        let first = rest.map_or(0, |rest| names.partition_point(|name| is_already_listed(name, rest)));
        for name in &names[first..] {
            let inner = format!("{folder}{name}");
            if self.files.len() > FILES_PER_PAGE {
                return self.listings.insert(mount, folder, names.clone());
            } else if name.ends_with('/') {
                self.walk(mount, &inner);
            } else if let Some(size) = mount.size_of_file(&inner) {
                self.files.push((format!("{prefix}{name}"), size));
            }
        }
    }
}

pub async fn read(mounts: &Mounts, uri: String) -> Result<ReadResourceResult, ErrorData> {
    let not_found = |reason: &str| {
        ErrorData::resource_not_found(format!("cannot read {uri:.300}: {reason}"), Some(json!({"uri": uri})))
    };
    let path = percent_decode_str(uri.strip_prefix("file://").unwrap_or_default()).decode_utf8_lossy().into_owned();
    let (mount, inner) = mounts.locate(&path).ok_or_else(|| not_found("it is in no mount"))?;
    let content =
        spawn_blocking(move || mount.read(&inner, 0, MAX_BLOB_BYTES)).await.map_err(std::io::Error::from).flatten();
    let bytes = match content.map_err(|error| not_found(&error.to_string()))? {
        Content::Folder(_) => return Err(not_found("it is a folder")),
        Content::File(bytes, size) if bytes.len() as u64 == size => bytes,
        Content::File(..) => {
            return Err(ErrorData::invalid_params("the file is over 16 MiB; read it in parts with read_file", None));
        }
    };
    let by_name = mime_guess::from_path(&path).first_raw();
    let contents = match std::str::from_utf8(&bytes) {
        Ok(text) if !text.contains('\0') => {
            ResourceContents::text(text, &uri).with_mime_type(by_name.unwrap_or("text/plain"))
        }
        _ => {
            let by_bytes = image::guess_format(&bytes).ok().map(|format| format.to_mime_type());
            ResourceContents::blob(BASE64_STANDARD.encode(&bytes), &uri)
                .with_mime_type(by_bytes.or(by_name).unwrap_or("application/octet-stream"))
        }
    };
    Ok(ReadResourceResult::new(vec![contents]))
}
