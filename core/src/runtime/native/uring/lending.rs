//! Lends glommio's read buffers, which must be freed on their own thread, to any thread.

use std::{
    cell::{Cell, RefCell},
    mem::ManuallyDrop,
    sync::Arc,
};

use bytes::Bytes;
use crossbeam_queue::SegQueue;
use glommio::io::ReadResult;
use slab::Slab;

/// Owns the buffers that are on loan, and frees the returned ones before each use of the pool.
#[derive(Default)]
pub struct Lender {
    lent: RefCell<ManuallyDrop<Slab<ReadResult>>>,
    lent_bytes: Cell<usize>,
    returned: Arc<SegQueue<usize>>,
}

struct Loan {
    bytes: *const [u8],
    key: usize,
    returned: Arc<SegQueue<usize>>,
}

// SAFETY: a loan only reads bytes that nobody writes, and touches no state of glommio's.
unsafe impl Send for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes are on the heap, and the lender frees them only after `drop` below.
        unsafe { &*self.bytes }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.returned.push(self.key);
    }
}

impl Lender {
    pub fn lend(&self, buffer: ReadResult) -> Bytes {
        let bytes = std::ptr::from_ref::<[u8]>(&buffer);
        self.lent_bytes.set(self.lent_bytes.get() + buffer.len());
        let key = self.lent.borrow_mut().insert(buffer);
        Bytes::from_owner(Loan { bytes, key, returned: self.returned.clone() })
    }

    /// Frees what has been returned, and says how much is still out.
    pub fn collect(&self) -> usize {
        while let Some(key) = self.returned.pop() {
            let buffer = self.lent.borrow_mut().remove(key);
            self.lent_bytes.set(self.lent_bytes.get() - buffer.len());
        }
        self.lent_bytes.get()
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        self.collect();
        // Buffers that are still out must outlive us, so they leak.
        if self.lent.get_mut().is_empty() {
            drop(std::mem::take::<Slab<_>>(self.lent.get_mut()));
        }
    }
}
