//! Scans JSON text without parsing it, for messages that may be too large or too malformed to parse.
//! `transport/mcp/inbound.rs` and `broker/mcp/mod.rs` call this.

/// The bytes of `text` that are not part of a string, each with its offset.
fn outside_strings(text: &[u8]) -> impl Iterator<Item = (usize, &u8)> {
    let (mut in_string, mut is_escaped) = (false, false);
    text.iter().enumerate().filter(move |(_, byte)| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' if in_string => is_escaped = true,
            b'"' => in_string = !in_string,
            _ => return !in_string,
        }
        false
    })
}

/// Whether `text` holds more than `max_values` values and keys. `text` need not be valid JSON. Parsed into a tree, each
/// value would take a hundred bytes or more, however short its text.
pub fn has_more_values(text: &[u8], max_values: usize) -> bool {
    outside_strings(text).filter(|(_, byte)| matches!(byte, b',' | b':' | b'[' | b'{')).nth(max_values).is_some()
}

/// The text that follows each key `"id"` in the outermost object of `text`, or in each object of an outermost array.
/// `text` need not be valid.
pub fn texts_after_ids(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let wanted_depth = if text.trim_ascii_start().starts_with(b"[") { 2 } else { 1 };
    let mut depth = 0i64;
    outside_strings(text).filter_map(move |(offset, byte)| {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b':' if depth == wanted_depth && text[..offset].trim_ascii_end().ends_with(br#""id""#) => {
                return Some(&text[offset + 1..]);
            }
            _ => {}
        }
        None
    })
}
