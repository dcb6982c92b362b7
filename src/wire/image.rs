//! How an image (an interpreter saved as data) travels between a guest (js/image/pieces.js) and the server
//! (src/image/).
//!
//! An image is a list of pieces, which are strings of bytes that only the guest can interpret. Each piece is cut into
//! chunks, and a chunk is known by its digest, so that what has not changed is neither sent nor stored again.

use serde::{Deserialize, Serialize};

/// The bytes in every chunk but a piece's last. This is a whole number of pages on any system.
pub const CHUNK_BYTES: usize = 64 << 10;

/// A chunk's hash. It is fast rather than hard to forge: a guest that makes two chunks collide spoils only its own
/// image.
pub type Digest = u128;

pub fn digest(chunk: &[u8]) -> Digest {
    twox_hash::XxHash3_128::oneshot(chunk)
}

/// Which chunk of which piece, both counted from 0.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ChunkPosition {
    pub piece: usize,
    pub index: usize,
}

/// Where a guest finds each piece of an image.
pub type Layout = Vec<PieceLayout>;

/// Where the bytes of one piece are. The bytes that no run covers are zeros.
#[derive(Serialize, Deserialize, Default)]
pub struct PieceLayout {
    pub len: u64,
    /// The runs that are in the image file which comes with [`Order::Restore`](super::Order::Restore).
    #[serde(rename = "lent")]
    pub in_image_file: Vec<ByteRun>,
    /// The runs that the server keeps, which the guest fetches by [`Request::ReadImage`](super::Request::ReadImage).
    pub kept: Vec<ByteRun>,
}

/// The `len` bytes from `at` in a piece, which are found at `offset` in the image file or in what the server keeps.
#[derive(Serialize, Deserialize)]
pub struct ByteRun {
    pub at: u64,
    pub offset: u64,
    pub len: u64,
}
