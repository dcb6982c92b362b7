//! Stores a chunk (64 KiB of an image) as its difference from another chunk, the original. `segment_writer.rs` makes
//! these patches and `stored_image.rs` applies them.
//!
//! Even `x += 1` writes a few bytes in each of a hundred chunks, as reference counts and free lists lie all over the
//! heap. So a chunk is cut into 64 blocks, and a patch holds only the blocks that differ.

use anyhow::ensure;

use crate::wire::CHUNK_BYTES;

const BLOCK_BYTES: usize = CHUNK_BYTES / u64::BITS as usize;

/// A hash of each block of a chunk. A patch against that chunk can be made from the fingerprint alone.
pub struct Fingerprint([u64; u64::BITS as usize]);

/// Bit N is set if block N is in the patch.
pub type BlockMask = u64;

impl Fingerprint {
    /// Returns `None` if `chunk` is shorter than a full chunk.
    pub fn of(chunk: &[u8]) -> Option<Self> {
        let hash = |block: usize| twox_hash::XxHash3_64::oneshot(&chunk[block * BLOCK_BYTES..][..BLOCK_BYTES]);
        (chunk.len() == CHUNK_BYTES).then(|| Self(std::array::from_fn(hash)))
    }

    /// Returns the blocks that differ from `original`, or `None` if more than half do. Such a chunk is better stored
    /// whole, so that later patches can be made against it.
    pub fn difference_from(&self, original: &Self) -> Option<BlockMask> {
        let differing = self.0.iter().zip(&original.0).enumerate().filter(|(_, (new, old))| new != old);
        let blocks: BlockMask = differing.map(|(block, _)| 1 << block).sum();
        (blocks.count_ones() <= u64::BITS / 2).then_some(blocks)
    }
}

fn ranges(blocks: BlockMask) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..u64::BITS as usize)
        .filter(move |block| blocks >> block & 1 == 1)
        .map(|block| block * BLOCK_BYTES..(block + 1) * BLOCK_BYTES)
}

/// Appends to `patch` the blocks of `chunk` that `blocks` selects.
pub fn extract(chunk: &[u8], blocks: BlockMask, patch: &mut Vec<u8>) {
    ranges(blocks).for_each(|range| patch.extend_from_slice(&chunk[range]));
}

/// Turns `original` into the chunk that `patch` was extracted from.
pub fn apply(patch: &[u8], blocks: BlockMask, original: &mut [u8]) -> anyhow::Result<()> {
    let fits = original.len() == CHUNK_BYTES && patch.len() == blocks.count_ones() as usize * BLOCK_BYTES;
    ensure!(fits, "the manifest misstates a patch");
    ranges(blocks).zip(patch.chunks(BLOCK_BYTES)).for_each(|(range, block)| original[range].copy_from_slice(block));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_gives_back_the_chunk() {
        let mut rng = fastrand::Rng::with_seed(15);
        for _ in 0..100 {
            let mut original: Vec<u8> = (0..CHUNK_BYTES).map(|_| rng.u8(..)).collect();
            let (mut chunk, mut patch) = (original.clone(), Vec::new());
            let offsets = [0, CHUNK_BYTES - 1, rng.usize(..CHUNK_BYTES)];
            for _ in 0..rng.usize(..30) {
                chunk[if rng.u8(..4) == 0 { offsets[rng.usize(..3)] } else { rng.usize(..CHUNK_BYTES) }] ^= rng.u8(1..);
            }
            let [new, old] = [&chunk, &original].map(|bytes| Fingerprint::of(bytes).unwrap());
            let blocks = new.difference_from(&old).unwrap();
            extract(&chunk, blocks, &mut patch);
            apply(&patch, blocks, &mut original).unwrap();
            assert!(original == chunk && patch.len() < 30 * BLOCK_BYTES);
        }
    }
}
