//! The executable's allocator. Rust aborts when an ordinary allocation fails, which would leave temporary files behind.
//! So memory is set aside at the start. A failure frees that, and the work lives on it until its next step, which fails.
//!
//! Allocations whose size comes from a file may be larger than the reserve, and use `bytes::buffer`.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::base::bytes;
use crate::base::error::Result;

/// Never touched, so it costs only addresses.
const RESERVE: Layout = Layout::new::<[u8; 32 << 20]>();

static RESERVED: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// The system's allocator, with a reserve.
pub struct Allocator;

pub fn set_aside() -> Result<()> {
    // SAFETY: the layout is not empty.
    let reserved = unsafe { System.alloc(RESERVE) };
    RESERVED.store(reserved, SeqCst);
    if reserved.is_null() { Err(bytes::out_of_memory()) } else { Ok(()) }
}

/// Fails once the reserve has been needed.
pub fn check() -> Result<()> {
    if HAS_FAILED.load(SeqCst) { Err(bytes::out_of_memory()) } else { Ok(()) }
}

fn with_reserve(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    static RELEASE: Once = Once::new();
    let memory = allocate();
    if !memory.is_null() {
        return memory;
    }
    HAS_FAILED.store(true, SeqCst);
    RELEASE.call_once(|| {
        let reserved = RESERVED.load(SeqCst);
        if !reserved.is_null() {
            // SAFETY: it came from `System` with this layout, and only this call frees it.
            unsafe { System.dealloc(reserved, RESERVE) };
        }
    });
    allocate()
}

// SAFETY: each call is passed on to `System` as it came. One that has failed has changed nothing, and can be repeated.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        with_reserve(|| unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        with_reserve(|| unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        with_reserve(|| unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { System.dealloc(memory, layout) }
    }
}
