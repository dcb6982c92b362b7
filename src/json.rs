//! What can be learnt of JSON without parsing it.

/// Whether `text` holds more than `most` values and keys. It need not be valid. As a tree, each value would take a
/// hundred bytes or more, however short its text.
pub fn has_more_values(text: &[u8], most: usize) -> bool {
    let (mut bytes, mut count, mut in_string) = (text.iter(), 0, false);
    while let Some(byte) = bytes.next().filter(|_| count <= most) {
        match (in_string, byte) {
            (true, b'\\') => drop(bytes.next()),
            (_, b'"') => in_string = !in_string,
            (false, b',' | b':' | b'[' | b'{') => count += 1,
            _ => {}
        }
    }
    count > most
}

/// The text that follows each key `"id"` in the outermost object of `text`, or in each object of an outermost array.
/// `text` need not be valid.
pub fn texts_after_ids(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let wanted_depth = if text.trim_ascii_start().starts_with(b"[") { 2 } else { 1 };
    let (mut depth, mut in_string, mut is_escaped) = (0i64, false, false);
    text.iter().enumerate().filter_map(move |(place, byte)| {
        match (in_string, byte) {
            _ if is_escaped => is_escaped = false,
            (true, b'\\') => is_escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth -= 1,
            (false, b':') if depth == wanted_depth && text[..place].trim_ascii_end().ends_with(br#""id""#) => {
                return Some(&text[place + 1..]);
            }
            _ => {}
        }
        None
    })
}
