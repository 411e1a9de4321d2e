//! Large buffers.

use crossbeam::queue::SegQueue;
use memmap2::MmapMut;

use crate::base::error::{Result, error};
use crate::system::budget::BUDGET_PER_WORKER;

/// Zeroed memory that costs only the pages that are touched, and goes back to the system when dropped.
pub fn scratch(size: u64) -> Result<MmapMut> {
    let memory =
        MmapMut::map_anon(size as usize).map_err(|_| error!(OutOfMemory, "out of memory: cannot hold {size} bytes"))?;
    // Faults on small pages would cost more than the decoding that fills them.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// Memory to decode into, again and again. Fresh pages must be zeroed first, which takes as long as the decoding.
pub struct Spares {
    size: u64,
    idle: SegQueue<MmapMut>,
}

impl Spares {
    /// A request for more than `size` bytes gets memory of its own.
    pub fn new(size: u64) -> Self {
        Self { size, idle: SegQueue::new() }
    }

    /// At least `size` bytes, with any content.
    pub fn take(&self, size: u64) -> Result<MmapMut> {
        if size > self.size { scratch(size) } else { self.idle.pop().map_or_else(|| scratch(self.size), Ok) }
    }

    /// `used` bytes from its start have been touched.
    pub fn give_back(&self, memory: MmapMut, used: u64) {
        if memory.len() as u64 == self.size && used <= BUDGET_PER_WORKER {
            self.idle.push(memory);
        }
    }
}
