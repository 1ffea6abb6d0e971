//! Watches a case for panics, which tokio would swallow, and for its memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use super::Target;

/// Refused outright, which aborts: the machine must survive the bug that a test finds.
const ABSURD: usize = 1 << 30;

thread_local! {
    /// Now, and at its highest.
    static MEMORY: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
    static FIRST_PANIC: RefCell<Option<Finding>> = const { RefCell::new(None) };
}

pub struct Finding {
    /// Findings with one place count as one.
    pub place: String,
    pub text: String,
}

impl Target {
    pub fn judge(&mut self, input: &[u8]) -> Result<bool, Finding> {
        static HOOK: Once = Once::new();
        HOOK.call_once(note_panics);
        FIRST_PANIC.take();
        MEMORY.set((0, 0));
        let is_accepted = panic::catch_unwind(AssertUnwindSafe(|| (self.parse)(input))).unwrap_or_default();
        let peak = MEMORY.get().1 as usize;
        match FIRST_PANIC.take() {
            Some(finding) => Err(finding),
            None if peak > self.memory => Err(Finding {
                place: "memory".into(),
                text: format!("{} bytes of input took {peak} of memory", input.len()),
            }),
            None => Ok(is_accepted),
        }
    }
}

pub fn has_panicked() -> bool {
    FIRST_PANIC.with_borrow(Option::is_some)
}

fn note_panics() {
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map_or("unknown".into(), |it| format!("{}-{}", it.file(), it.line()));
        let text = panic.payload_as_str().unwrap_or_default().to_owned();
        FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert(Finding { place, text }));
        earlier(panic);
    }));
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let (now, peak) = MEMORY.get();
    MEMORY.set((now + change, peak.max(now + change)));
}

// SAFETY: every block comes from `System` and goes back to it with the same layout.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        if layout.size() >= ABSURD { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}
