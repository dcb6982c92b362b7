//! The file that the server lends for the length of a restore (js/image/pieces.js).
//!
//! It is mapped over WebAssembly's memory and not copied. So a restore pays only for the pages that are used, and
//! processes share those that they do not change.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::ptr::NonNull;

use memmap2::{Mmap, MmapOptions};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};

use crate::os;
use crate::wire::{CHUNK, Run};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const IN_PLACE: MapFlags = MapFlags::PRIVATE.union(MapFlags::FIXED);
/// V8 reserves the addresses for this much at the start.
const MAX_HEAP: usize = 4 << 30;
/// Small allocations are cut from the start of a free block, and should not bring in a huge page.
const ROOM_FOR_SMALL: usize = 1 << 20;

thread_local! {
    /// The start of WebAssembly's memory, which never moves.
    static HEAP: Cell<Option<NonNull<u8>>> = const { Cell::new(None) };
    static LENT: RefCell<Option<(File, Mmap)>> = const { RefCell::new(None) };
}

/// The memory has `len` bytes so far. What it grows by is mostly for large arrays, so that comes in huge pages.
pub fn set_heap(start: NonNull<u8>, len: usize) {
    HEAP.set(Some(start));
    os::prefer_huge_pages(start.as_ptr().wrapping_add(len), MAX_HEAP - len);
}

/// Does `work` with `file` lent, and then closes it.
pub fn with_lent_file<T>(file: File, len: usize, work: impl FnOnce() -> T) -> io::Result<T> {
    // SAFETY: the file is the server's private copy, which it never changes.
    let bytes = unsafe { MmapOptions::new().len(len).map_copy_read_only(&file) }?;
    LENT.set(Some((file, bytes)));
    let result = work();
    LENT.set(None);
    Ok(result)
}

/// Fills `into` from the lent file.
pub fn read_lent(into: &mut [u8], offset: usize) -> Option<()> {
    LENT.with_borrow(|lent| {
        into.copy_from_slice(lent.as_ref()?.1.get(offset..)?.get(..into.len())?);
        Some(())
    })
}

/// Gives the system back a free block of `heap`. After each checkpoint its pages would have to be copied one by one when
/// they are used again, so they come back as huge ones.
pub fn free_block(heap: &mut [u8], start: usize, len: usize) -> Option<()> {
    drop_pages(heap, start, len)?;
    let rest = heap[start..][..len].get_mut(ROOM_FOR_SMALL..)?;
    os::prefer_huge_pages(rest.as_mut_ptr(), rest.len());
    Some(())
}

/// Makes whole pages of `heap`, which must be WebAssembly's memory, zeros that take no room.
fn drop_pages(heap: &mut [u8], start: usize, len: usize) -> Option<()> {
    HEAP.get().filter(|heap_start| heap_start.as_ptr() == heap.as_mut_ptr())?;
    let pages =
        heap.get_mut(start..)?.get_mut(..len).filter(|_| start.is_multiple_of(CHUNK) && len.is_multiple_of(CHUNK))?;
    // SAFETY: these are whole pages that may be written, and replacing them only changes their content.
    unsafe { mmap_anonymous(pages.as_mut_ptr().cast(), len, READ_WRITE, IN_PLACE) }.ok().map(drop)
}

/// Makes `heap`, which must be WebAssembly's memory, all zeros but for `runs` of the lent file.
pub fn map_lent(heap: &mut [u8], runs: &[Run]) -> Option<()> {
    LENT.with_borrow(|lent| {
        let (file, bytes) = lent.as_ref()?;
        drop_pages(heap, 0, heap.len())?;
        for run in runs {
            let [at, offset, len] = [run.at, run.offset, run.len].map(|number| number as usize);
            let (target, source) = (heap.get_mut(at..)?.get_mut(..len)?, bytes.get(offset..)?.get(..len)?);
            if [at, offset, len].iter().all(|number| number.is_multiple_of(CHUNK)) {
                // SAFETY: as in `drop_pages`, which has checked the heap, and the file has all of these pages.
                unsafe { mmap(target.as_mut_ptr().cast(), len, READ_WRITE, IN_PLACE, file, run.offset) }.ok()?;
            } else {
                target.copy_from_slice(source);
            }
        }
        Some(())
    })
}
