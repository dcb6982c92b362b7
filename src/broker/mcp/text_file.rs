//! Reads the text of MCP clients' configs and `envFile`s, for discovery.rs and server_entry.rs.

use std::path::Path;

/// Reads a file as UTF-8, or as UTF-16 if it starts with the little-endian byte order mark, as editors on Windows may
/// save it. Any byte order mark is dropped.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path)?;
    Ok(match bytes.strip_prefix(b"\xff\xfe") {
        Some(wide) => {
            String::from_utf16(&wide.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect::<Vec<_>>())?
        }
        None => String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into(),
    })
}
