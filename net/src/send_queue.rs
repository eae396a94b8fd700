//! Outgoing frames as a list of slices: our own small pieces, and references to records.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ringmill_core::runtime::Stream;
use smallvec::SmallVec;

const SLICES_PER_SEND: usize = 1024;
/// Pinning pages and taking them back costs more than copying less than this.
const MIN_ZERO_COPY_BYTES: usize = 64 << 10;
/// An idle connection keeps a buffer up to this size.
const RETAINED_BYTES: usize = 1024;

#[derive(Default)]
pub struct SendQueue {
    pieces: VecDeque<Bytes>,
    piece_bytes: usize,
    /// Comes after `pieces`.
    open: BytesMut,
}

impl SendQueue {
    /// Where small fields are encoded, at the end of the queue.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.open
    }

    /// Queues `bytes` by reference.
    pub fn push(&mut self, bytes: Bytes) {
        for piece in [self.open.split().freeze(), bytes] {
            if !piece.is_empty() {
                self.piece_bytes += piece.len();
                self.pieces.push_back(piece);
            }
        }
    }

    /// Queues what `encode` writes to the buffer as one frame, or nothing if it fails.
    pub fn frame<E>(
        &mut self,
        encode: impl FnOnce(&mut BytesMut) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.open.len();
        self.open.reserve(256);
        self.open.put_i32(0);
        encode(&mut self.open).inspect_err(|_| self.open.truncate(start))?;
        let length = (self.open.len() - start - 4) as i32;
        self.open[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    /// Queues as one frame `head`, with each of `inserts` by reference at its position in `head`.
    pub fn spliced_frame(&mut self, head: BytesMut, inserts: Vec<(usize, Bytes)>) {
        let length = head.len() + inserts.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        self.open.put_i32(i32::try_from(length).expect("a frame is under 2 GiB"));
        let mut copied = 0;
        for (position, bytes) in inserts {
            self.open.extend_from_slice(&head[copied..position]);
            self.push(bytes);
            copied = position;
        }
        self.open.extend_from_slice(&head[copied..]);
    }

    pub fn queued_bytes(&self) -> usize {
        self.piece_bytes + self.open.len()
    }

    /// Sends until the queue is empty.
    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
    ) -> Poll<io::Result<()>> {
        while self.piece_bytes >= MIN_ZERO_COPY_BYTES
            && let Some(zero_copy) = stream.zero_copy()
        {
            // The open buffer changes, so the kernel cannot be left with it.
            self.push(Bytes::new());
            let pieces = self.pieces.make_contiguous();
            let sent =
                ready!(zero_copy.poll_send(cx, &pieces[..pieces.len().min(SLICES_PER_SEND)]))?;
            self.advance(sent);
        }
        while self.queued_bytes() > 0 {
            let open = (!self.open.is_empty()).then_some(&self.open[..]);
            let pieces = self.pieces.iter().map(|piece| &piece[..]).chain(open);
            let slices: SmallVec<[_; 16]> =
                pieces.take(SLICES_PER_SEND).map(IoSlice::new).collect();
            let sent = ready!(stream.poll_write(cx, &slices))?;
            drop(slices);
            self.advance(sent);
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            let taken = sent.min(piece.len());
            piece.advance(taken);
            self.piece_bytes -= taken;
            sent -= taken;
            if !piece.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        if sent < self.open.len() {
            self.open.advance(sent);
        } else {
            self.open.clear();
            if self.open.try_reclaim(RETAINED_BYTES + 1) {
                self.open = BytesMut::new();
            }
        }
    }
}
