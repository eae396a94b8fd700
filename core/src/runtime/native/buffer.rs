//! Memory for direct I/O, which must start on a block boundary.
#![allow(unsafe_code)]

use std::{
    alloc::{self, Layout},
    cell::{Cell, RefCell},
    mem::MaybeUninit,
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use crossbeam_queue::ArrayQueue;

use crate::runtime::BLOCK_BYTES;

/// A shard keeps this much for its next reads and writes.
const POOLED_BYTES: usize = 8 << 20;
/// A buffer leaves the pool when this many transfers have done without it.
const MAX_IDLE_TRANSFERS: u64 = 256;
/// Further buffers that come back before the next transfer are freed.
const RETURNED_BUFFERS: usize = 8;

pub struct Aligned {
    start: NonNull<u8>,
    capacity: usize,
    /// This much has been set, from the start.
    length: usize,
}

// SAFETY: it is the only owner of its allocation, which is plain bytes.
unsafe impl Send for Aligned {}

impl Aligned {
    fn with_capacity(capacity: usize) -> Aligned {
        let layout = Aligned::layout(capacity);
        // SAFETY: the layout is never empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        let start = start.unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Aligned { start, capacity, length: 0 }
    }

    fn layout(capacity: usize) -> Layout {
        Layout::from_size_align(capacity.max(1), BLOCK_BYTES).expect("it is a few MiB at most")
    }

    pub fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the range lies within the allocation, which is borrowed through `self`.
        unsafe {
            let start = self.start.add(self.length).cast().as_ptr();
            std::slice::from_raw_parts_mut(start, self.capacity - self.length)
        }
    }

    /// # Safety
    /// The first `count` bytes of [`Aligned::spare`] must have been set.
    pub unsafe fn advance(&mut self, count: usize) {
        self.length += count;
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// The first `length` bytes. They are zero, or what they last were.
    pub fn prefix_mut(&mut self, length: usize) -> &mut [u8] {
        let missing = length.saturating_sub(self.length);
        self.spare()[..missing].fill(MaybeUninit::new(0));
        self.length += missing;
        // SAFETY: at least that many have been set, and they are borrowed through `self`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), length) }
    }
}

impl AsRef<[u8]> for Aligned {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `length` bytes have been set.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Aligned {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), Aligned::layout(self.capacity)) }
    }
}

/// One shard's buffers.
#[derive(Default)]
pub struct Buffers {
    /// Each with the count of `recycled` at its return. The last is likeliest to be in the CPU's cache.
    pool: RefCell<Vec<(Aligned, u64)>>,
    recycled: Cell<u64>,
    in_use: Arc<InUse>,
}

/// What was read. Any thread may be the last to hold it.
struct InUse {
    bytes: AtomicUsize,
    returned: ArrayQueue<Aligned>,
}

struct SharedBuffer(Option<Aligned>, Arc<InUse>);

impl Default for InUse {
    fn default() -> InUse {
        InUse { bytes: AtomicUsize::new(0), returned: ArrayQueue::new(RETURNED_BUFFERS) }
    }
}

impl Buffers {
    /// With room for `length` bytes. It holds what it last held.
    pub fn take(&self, length: usize) -> Aligned {
        while let Some(buffer) = self.in_use.returned.pop() {
            self.recycle(buffer);
        }
        let (capacity, mut pool) = (length.next_power_of_two(), self.pool.borrow_mut());
        match pool.iter().rposition(|(buffer, _)| buffer.capacity == capacity) {
            Some(index) => pool.remove(index).0,
            None => Aligned::with_capacity(capacity),
        }
    }

    pub fn recycle(&self, buffer: Aligned) {
        let mut pool = self.pool.borrow_mut();
        self.recycled.update(|count| count + 1);
        pool.push((buffer, self.recycled.get()));
        let mut pooled: usize = pool.iter().map(|(buffer, _)| buffer.capacity).sum();
        while pooled > POOLED_BYTES
            || pool
                .first()
                .is_some_and(|(_, since)| since + MAX_IDLE_TRANSFERS < self.recycled.get())
        {
            pooled -= pool.remove(0).0.capacity;
        }
    }

    pub fn share(&self, buffer: Aligned) -> Bytes {
        self.in_use.bytes.fetch_add(buffer.capacity, Relaxed);
        Bytes::from_owner(SharedBuffer(Some(buffer), self.in_use.clone()))
    }

    pub fn bytes_in_use(&self) -> usize {
        self.in_use.bytes.load(Relaxed)
    }
}

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref().expect("it is taken only by the drop").as_ref()
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        let buffer = self.0.take().expect("it is dropped once");
        self.1.bytes.fetch_sub(buffer.capacity, Relaxed);
        _ = self.1.returned.push(buffer);
    }
}
