//! Reads the file of an image (a saved interpreter), which the server passes to this process for the length of a
//! restore. js/image/pieces.js calls this through ops.rs. "The heap" is WebAssembly's memory.
//!
//! The file is mapped over the heap and not copied. So a restore pays only for the pages that are used, and processes
//! share the pages that they do not change.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::ptr::NonNull;

use memmap2::{Mmap, MmapOptions};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};

use crate::os;
use crate::wire::{ByteRun, CHUNK_BYTES};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const IN_PLACE: MapFlags = MapFlags::PRIVATE.union(MapFlags::FIXED);
/// The most that the heap can grow to. V8 reserves the addresses for all of it at the start.
const MAX_HEAP_BYTES: usize = 4 << 30;
/// The bytes at the start of a free block that stay in small pages. Small allocations are cut from there, and should
/// not bring in a huge page.
const SMALL_ALLOCATION_BYTES: usize = 1 << 20;

thread_local! {
    /// The start of WebAssembly's memory, which never moves.
    static HEAP: Cell<Option<NonNull<u8>>> = const { Cell::new(None) };
    /// The image file and a view of its bytes, during a restore.
    static IMAGE_FILE: RefCell<Option<(File, Mmap)>> = const { RefCell::new(None) };
}

/// Records where the heap is. It has `len` bytes so far. What it grows by is mostly for large arrays, so that part is
/// asked to come in huge pages.
pub fn set_heap(start: NonNull<u8>, len: usize) {
    HEAP.set(Some(start));
    os::prefer_huge_pages(start.as_ptr().wrapping_add(len), MAX_HEAP_BYTES - len);
}

/// Runs `work` with `file`, which has `len` bytes, as the image file, and then closes the file.
pub fn with_image_file<T>(file: File, len: usize, work: impl FnOnce() -> T) -> io::Result<T> {
    // SAFETY: the file is the server's private copy, which it never changes.
    let bytes = unsafe { MmapOptions::new().len(len).map_copy_read_only(&file) }?;
    IMAGE_FILE.set(Some((file, bytes)));
    let result = work();
    IMAGE_FILE.set(None);
    Ok(result)
}

/// Fills `into` from the image file. Returns `None` if no restore is under way or the file is too short.
pub fn read_image_file(into: &mut [u8], offset: usize) -> Option<()> {
    IMAGE_FILE.with_borrow(|image_file| {
        into.copy_from_slice(image_file.as_ref()?.1.get(offset..)?.get(..into.len())?);
        Some(())
    })
}

/// Gives a free block of `heap` back to the system. The process forks for each checkpoint, after which the block's
/// pages would have to be copied one by one when they are used again. So they come back as huge pages.
pub fn free_block(heap: &mut [u8], start: usize, len: usize) -> Option<()> {
    drop_pages(heap, start, len)?;
    let rest = heap[start..][..len].get_mut(SMALL_ALLOCATION_BYTES..)?;
    os::prefer_huge_pages(rest.as_mut_ptr(), rest.len());
    Some(())
}

/// Replaces whole pages of `heap` with zeros that take no memory. Returns `None` unless `heap` is WebAssembly's memory
/// and the range lies in it and is aligned to [`CHUNK_BYTES`].
fn drop_pages(heap: &mut [u8], start: usize, len: usize) -> Option<()> {
    HEAP.get().filter(|heap_start| heap_start.as_ptr() == heap.as_mut_ptr())?;
    let pages = heap
        .get_mut(start..)?
        .get_mut(..len)
        .filter(|_| start.is_multiple_of(CHUNK_BYTES) && len.is_multiple_of(CHUNK_BYTES))?;
    // SAFETY: these are whole pages that may be written, and replacing them only changes their content.
    unsafe { mmap_anonymous(pages.as_mut_ptr().cast(), len, READ_WRITE, IN_PLACE) }.ok().map(drop)
}

/// Makes `heap`, which must be WebAssembly's memory, all zeros except for `runs` of the image file.
pub fn map_image_file(heap: &mut [u8], runs: &[ByteRun]) -> Option<()> {
    IMAGE_FILE.with_borrow(|image_file| {
        let (file, bytes) = image_file.as_ref()?;
        drop_pages(heap, 0, heap.len())?;
        for run in runs {
            let [at, offset, len] = [run.at, run.offset, run.len].map(|number| number as usize);
            let (target, source) = (heap.get_mut(at..)?.get_mut(..len)?, bytes.get(offset..)?.get(..len)?);
            if [at, offset, len].iter().all(|number| number.is_multiple_of(CHUNK_BYTES)) {
                // SAFETY: as in `drop_pages`, which has checked the heap, and the file has all of these pages.
                unsafe { mmap(target.as_mut_ptr().cast(), len, READ_WRITE, IN_PLACE, file, run.offset) }.ok()?;
            } else {
                target.copy_from_slice(source);
            }
        }
        Some(())
    })
}
