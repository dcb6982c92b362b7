//! What JSON would cost to parse. As a tree, each value takes a hundred bytes or more, however short its text.

/// Whether `text` holds more than `most` values and keys. It need not be valid.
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
