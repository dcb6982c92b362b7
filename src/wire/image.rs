//! How an image travels.
//!
//! An image is a list of pieces, which are strings of bytes that only the guest can interpret. Each is cut into
//! chunks, and a chunk is known by its digest, so that what has not changed is neither sent nor stored again.

use serde::{Deserialize, Serialize};

/// The length of every chunk but a piece's last. It is a whole number of pages on any system.
pub const CHUNK: usize = 64 << 10;

/// Fast rather than hard to forge: a guest that makes two chunks collide spoils only its own image.
pub type Digest = u128;

pub fn digest(chunk: &[u8]) -> Digest {
    twox_hash::XxHash3_128::oneshot(chunk)
}

/// Which chunk of which piece, both counted from 0.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ChunkPlace {
    pub piece: usize,
    pub index: usize,
}

/// Where a guest finds each piece of an image.
pub type Layout = Vec<PieceLayout>;

/// The bytes that no run covers are zeros.
#[derive(Serialize, Deserialize, Default)]
pub struct PieceLayout {
    pub len: u64,
    /// In the file that is lent to the guest.
    pub lent: Vec<Run>,
    /// To be had by [`Request::ReadImage`](super::Request::Kept).
    pub kept: Vec<Run>,
}

/// The `len` bytes from `at` in a piece, which are found at `offset`.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub at: u64,
    pub offset: u64,
    pub len: u64,
}
