//! The global allocator: mimalloc, except for huge blocks. mimalloc keeps freed memory for a while, and
//! keeping a huge block could exceed a memory limit.

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

/// From this size on, the system's allocator maps each block by itself and unmaps it when it is freed.
const HUGE: usize = 32 << 20;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

struct BySize;

macro_rules! by_size {
    ($layout:ident, $($call:tt)*) => {
        // SAFETY: a block's size decides its allocator, so each allocator gets back only its own blocks.
        unsafe { if $layout.size() < HUGE { MiMalloc.$($call)* } else { System.$($call)* } }
    };
}

// SAFETY: both allocators keep the contract, and a block that crosses the limit is copied.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        by_size!(layout, alloc(layout))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        by_size!(layout, alloc_zeroed(layout))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        by_size!(layout, dealloc(block, layout))
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if (layout.size() < HUGE) == (size < HUGE) {
            return by_size!(layout, realloc(block, layout, size));
        }
        // SAFETY: the caller vouches for the new size, and both blocks hold the bytes that are copied.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_block_keeps_its_contents_across_the_limit() {
        let mut block = b"paid".to_vec();
        block.resize(super::HUGE, 7);
        block.truncate(5);
        block.shrink_to_fit();
        assert_eq!(block, b"paid\x07");
    }
}
