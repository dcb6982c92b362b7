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

use crate::wire::{CHUNK, Run};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const IN_PLACE: MapFlags = MapFlags::PRIVATE.union(MapFlags::FIXED);

thread_local! {
    /// The start of WebAssembly's memory, which never moves.
    static HEAP: Cell<Option<NonNull<u8>>> = const { Cell::new(None) };
    static LENT: RefCell<Option<(File, Mmap)>> = const { RefCell::new(None) };
}

pub fn set_heap(start: NonNull<u8>) {
    HEAP.set(Some(start));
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

/// Makes whole pages of `heap`, which must be WebAssembly's memory, zeros that take no room.
pub fn drop_pages(heap: &mut [u8], start: usize, len: usize) -> Option<()> {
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
