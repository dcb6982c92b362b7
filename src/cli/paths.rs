//! Parses the paths in flags and environment variables, for the rest of `cli/`. Clients start the server without a
//! shell, so `~` arrives unexpanded.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::config::Volume;

/// Puts the user's home folder in place of a leading `~`.
pub fn expand_home(path: impl AsRef<Path>) -> anyhow::Result<PathBuf> {
    let path = path.as_ref();
    let Ok(rest) = path.strip_prefix("~") else { return Ok(path.into()) };
    let missing = || format!("{} begins with ~, and this user has no home folder; give the whole path", path.display());
    Ok(dirs::home_dir().with_context(missing)?.components().chain(rest.components()).collect())
}

/// Expands a leading `~` in a value that may be a path or something else, such as a URL or a program's name.
pub fn expand_home_in_text(text: String) -> anyhow::Result<String> {
    Ok(expand_home(text)?.to_string_lossy().into())
}

/// Parses a value of `-v`: `SRC:DST`, `SRC:DST:ro` or `SRC:DST:rw`.
pub fn volume(text: &str) -> anyhow::Result<Volume> {
    let read_only = text.strip_suffix(":ro");
    let paths = read_only.or(text.strip_suffix(":rw")).unwrap_or(text).rsplit_once(':');
    let (source, point) =
        paths.filter(|(source, point)| !source.is_empty() && point.starts_with('/')).with_context(|| {
            format!(
                "cannot mount {text}: write SRC:DST, SRC:DST:ro or SRC:DST:rw, where DST is an absolute path such \
                 as /mnt/in"
            )
        })?;
    Ok(Volume { source: expand_home(source)?, point: point.into(), writable: read_only.is_none() })
}
