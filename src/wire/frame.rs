//! How messages are framed on the socket between the server (src/process/link.rs) and a guest, which is a confined
//! process that runs V8 (src/guest/channel.rs).
//!
//! A frame is a prefix of two little-endian `u32` lengths, a JSON header, and a blob of raw bytes. Before its first
//! frame, a new guest sends a handshake of one byte, to which the kernel attaches the guest's process id.

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;

use super::Report;

pub const PREFIX_LEN: usize = 8;
/// The most bytes in the header of a report (a guest's message to the server).
const MAX_HEADER_BYTES: usize = 1 << 20;
/// The most bytes in the blob of a report.
pub const MAX_BLOB_BYTES: usize = 16 << 20;

/// A way in which a guest has broken the protocol.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolViolation {
    #[error("a message of {0} bytes is over the limit")]
    TooLarge(usize),
    #[error("it kept asking without taking its answers")]
    Flood,
    #[error("a message is malformed")]
    Header(#[from] serde_json::Error),
}

/// Returns the start of a frame whose header and blob have these lengths.
pub fn prefix(header_len: usize, blob_len: usize) -> [u8; PREFIX_LEN] {
    (header_len as u64 | (blob_len as u64) << 32).to_le_bytes()
}

/// Returns the lengths of a frame's header and blob.
pub fn lengths(prefix: [u8; PREFIX_LEN]) -> (usize, usize) {
    let both = u64::from_le_bytes(prefix);
    (both as u32 as usize, (both >> 32) as usize)
}

/// Returns a frame's prefix and header. The blob must be sent next.
pub fn head(message: &impl Serialize, blob_len: usize) -> Vec<u8> {
    let mut head = vec![0; PREFIX_LEN];
    serde_json::to_writer(&mut head, message).expect("wire messages have string keys only");
    let prefix = prefix(head.len() - PREFIX_LEN, blob_len);
    head[..PREFIX_LEN].copy_from_slice(&prefix);
    head
}

/// Takes one report and its blob off `buffer`. Returns `None` while the frame is incomplete.
pub fn decode(buffer: &mut BytesMut) -> Result<Option<(Report, Bytes)>, ProtocolViolation> {
    let Some(prefix) = buffer.first_chunk() else { return Ok(None) };
    let (header_len, blob_len) = lengths(*prefix);
    if header_len > MAX_HEADER_BYTES || blob_len > MAX_BLOB_BYTES {
        return Err(ProtocolViolation::TooLarge(header_len + blob_len));
    }
    if buffer.len() < PREFIX_LEN + header_len + blob_len {
        return Ok(None);
    }
    let report = serde_json::from_slice(&buffer[PREFIX_LEN..][..header_len])?;
    buffer.advance(PREFIX_LEN + header_len);
    Ok(Some((report, buffer.split_to(blob_len).freeze())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::*;

    fn frame(report: &Report, blob: &[u8]) -> Vec<u8> {
        [&head(report, blob.len()), blob].concat()
    }

    fn random_bytes(rng: &mut fastrand::Rng, max_len: usize) -> Vec<u8> {
        (0..rng.usize(..=max_len)).map(|_| rng.u8(..)).collect()
    }

    /// Feeds `input` in random pieces. Returns the blobs that came out, and whether all was accepted.
    fn feed(rng: &mut fastrand::Rng, mut input: &[u8]) -> (Vec<Bytes>, bool) {
        let (mut buffer, mut blobs) = (BytesMut::new(), Vec::new());
        while !input.is_empty() {
            let (piece, rest) = input.split_at(rng.usize(1..=input.len()));
            buffer.extend_from_slice(piece);
            input = rest;
            loop {
                let before = buffer.len();
                match decode(&mut buffer) {
                    Ok(Some((_, blob))) => {
                        assert!(buffer.len() + blob.len() + PREFIX_LEN < before);
                        blobs.push(blob);
                    }
                    Ok(None) => break assert_eq!(buffer.len(), before),
                    Err(_) => return (blobs, false),
                }
            }
        }
        (blobs, buffer.is_empty())
    }

    #[test]
    fn frames_survive_any_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let blobs: Vec<_> = (0..rng.usize(1..6)).map(|_| Bytes::from(random_bytes(&mut rng, 200))).collect();
            let input: Vec<_> =
                blobs.iter().flat_map(|b| frame(&Report::Output { stream: Stream::Stdout }, b)).collect();
            assert_eq!(feed(&mut rng, &input), (blobs, true));
        }
    }

    #[test]
    fn arbitrary_bytes_yield_no_report() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let noise = random_bytes(&mut rng, 100);
            let with_true_lengths = [&prefix(noise.len(), 0), &noise[..]].concat();
            assert!(feed(&mut rng, &noise).0.is_empty());
            assert_eq!(feed(&mut rng, &with_true_lengths), (vec![], false));
        }
    }

    #[test]
    fn a_damaged_frame_never_yields_more_than_was_sent() {
        let mut rng = fastrand::Rng::with_seed(3);
        let ending = TaskEnding::Raised { name: "E".into(), message: "m".into() };
        let intact = frame(&Report::Done { ending, busy: true }, b"blob");
        for _ in 0..20_000 {
            let mut damaged = intact.clone();
            for _ in 0..rng.usize(1..4) {
                damaged[rng.usize(..intact.len())] = rng.u8(..);
            }
            assert!(feed(&mut rng, &damaged).0.concat().len() <= 4);
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_before_it_arrives() {
        for (header, blob, accepted) in
            [(MAX_HEADER_BYTES, MAX_BLOB_BYTES, true), (MAX_HEADER_BYTES + 1, 0, false), (2, MAX_BLOB_BYTES + 1, false)]
        {
            assert_eq!(decode(&mut BytesMut::from(&prefix(header, blob)[..])).is_ok(), accepted);
        }
    }

    #[test]
    fn deep_nesting_is_an_error() {
        let header = format!(r#"{{"type":"started","x":{}"#, "[".repeat(100_000));
        let input = [&prefix(header.len(), 0), header.as_bytes()].concat();
        assert!(decode(&mut BytesMut::from(&input[..])).is_err());
    }
}
