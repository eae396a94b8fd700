//! Outgoing frames as a list of slices: our own small pieces, and references to records.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    task::{Context, Poll, ready},
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ringmill_core::runtime::{FileRange, Stream};
use smallvec::SmallVec;

const SLICES_PER_SEND: usize = 1024;
/// Pinning pages and taking them back costs more than copying less than this.
const MIN_ZERO_COPY_BYTES: usize = 64 << 10;
/// An idle connection keeps a buffer up to this size.
const RETAINED_BYTES: usize = 1024;

/// What a frame has by reference.
pub enum Insert {
    Memory(Bytes),
    /// Only for a stream that [can send it](Stream::can_send_files).
    File(FileRange),
}

impl Insert {
    pub fn size(&self) -> usize {
        match self {
            Insert::Memory(bytes) => bytes.len(),
            Insert::File(range) => range.size(),
        }
    }
}

impl From<Bytes> for Insert {
    fn from(bytes: Bytes) -> Insert {
        Insert::Memory(bytes)
    }
}

#[derive(Default)]
pub struct SendQueue {
    /// Each with the pieces that come before it. These all come before `pieces`.
    files: VecDeque<(Pieces, FileRange)>,
    file_bytes: usize,
    pieces: Pieces,
    /// Comes after `pieces`.
    open: BytesMut,
}

#[derive(Default)]
struct Pieces {
    list: VecDeque<Bytes>,
    bytes: usize,
}

impl SendQueue {
    /// Where small fields are encoded, at the end of the queue.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.open
    }

    /// Queues `bytes` by reference.
    pub fn push(&mut self, insert: impl Into<Insert>) {
        self.pieces.push(self.open.split().freeze());
        match insert.into() {
            Insert::Memory(bytes) => self.pieces.push(bytes),
            Insert::File(range) => {
                self.file_bytes += self.pieces.bytes + range.size();
                self.files.push_back((std::mem::take(&mut self.pieces), range));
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
    pub fn spliced_frame(&mut self, head: BytesMut, inserts: Vec<(usize, Insert)>) {
        let length = head.len() + inserts.iter().map(|(_, it)| it.size()).sum::<usize>();
        self.open.put_i32(i32::try_from(length).expect("a frame is under 2 GiB"));
        let mut copied = 0;
        for (position, insert) in inserts {
            self.open.extend_from_slice(&head[copied..position]);
            self.push(insert);
            copied = position;
        }
        self.open.extend_from_slice(&head[copied..]);
    }

    pub fn queued_bytes(&self) -> usize {
        self.file_bytes + self.pieces.bytes + self.open.len()
    }

    /// Sends until the queue is empty.
    pub fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
    ) -> Poll<io::Result<()>> {
        while let Some((before, range)) = self.files.front_mut() {
            if before.bytes > 0 {
                let sent = ready!(before.poll_send(cx, stream, &[]))?;
                before.advance(sent);
                self.file_bytes -= sent;
                continue;
            }
            let sent = ready!(stream.poll_send_file(cx, range))?;
            range.bytes.start += sent as u64;
            self.file_bytes -= sent;
            self.files.pop_front_if(|(_, range)| range.bytes.is_empty());
        }
        if self.pieces.bytes >= MIN_ZERO_COPY_BYTES && stream.zero_copy().is_some() {
            // The open buffer changes, so the kernel cannot be left with it.
            self.push(Bytes::new());
        }
        while self.queued_bytes() > 0 {
            let sent = ready!(self.pieces.poll_send(cx, stream, &self.open))?;
            let sent = self.pieces.advance(sent);
            if sent < self.open.len() {
                self.open.advance(sent);
            } else {
                self.open.clear();
                if self.open.try_reclaim(RETAINED_BYTES + 1) {
                    self.open = BytesMut::new();
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Pieces {
    fn push(&mut self, piece: Bytes) {
        if !piece.is_empty() {
            self.bytes += piece.len();
            self.list.push_back(piece);
        }
    }

    /// Sends a prefix of these and `rest`, in one system call.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
        rest: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.bytes >= MIN_ZERO_COPY_BYTES
            && let Some(zero_copy) = stream.zero_copy()
        {
            let pieces = self.list.make_contiguous();
            return zero_copy.poll_send(cx, &pieces[..pieces.len().min(SLICES_PER_SEND)]);
        }
        let all =
            self.list.iter().map(|piece| &piece[..]).chain((!rest.is_empty()).then_some(rest));
        let slices: SmallVec<[_; 16]> = all.take(SLICES_PER_SEND).map(IoSlice::new).collect();
        stream.poll_write(cx, &slices)
    }

    /// Drops `sent` bytes, and gives the count of those that lay beyond these.
    fn advance(&mut self, mut sent: usize) -> usize {
        while sent > 0
            && let Some(piece) = self.list.front_mut()
        {
            let taken = sent.min(piece.len());
            piece.advance(taken);
            self.bytes -= taken;
            sent -= taken;
            self.list.pop_front_if(|piece| piece.is_empty());
        }
        sent
    }
}
