//! Cuts a byte stream into length-prefixed frames.

use std::{
    cell::RefCell,
    io,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use ringmill_core::runtime::Stream;

const PREFIX_BYTES: usize = 4;
const SCRATCH_BYTES: usize = 64 << 10;
/// After a frame this large, the next is probably large too. Little is then read ahead, so that
/// most of that frame lands straight in its own buffer.
const LARGE_FRAME_BYTES: usize = 8 << 10;
const PEEK_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the peer closed the connection")]
    Closed,
    #[error("a frame declares {length} bytes, and the limit is {limit}")]
    Length { length: i32, limit: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The receive buffer that all connections of a shard share, so that an idle one holds none.
#[derive(Clone)]
pub struct Scratch(Rc<RefCell<BytesMut>>);

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch(Rc::new(RefCell::new(BytesMut::with_capacity(SCRATCH_BYTES))))
    }
}

/// One connection's unread bytes. It can move to another shard between any two calls.
///
/// A frame is read in two steps, so that the caller can reserve memory once it knows the length.
pub struct FrameReader {
    pub max_frame_bytes: usize,
    /// Bytes that were read ahead, starting at a length prefix.
    ahead: BytesMut,
    /// The frame being received into its own buffer, and its full length.
    partial: Option<(BytesMut, usize)>,
    read_ahead_bytes: usize,
    max_ahead_bytes: usize,
}

impl FrameReader {
    pub fn new(max_frame_bytes: usize) -> FrameReader {
        FrameReader {
            max_frame_bytes,
            ahead: BytesMut::new(),
            partial: None,
            read_ahead_bytes: SCRATCH_BYTES,
            max_ahead_bytes: SCRATCH_BYTES,
        }
    }

    /// Makes it hold 12 KiB at most between frames, at the cost of more system calls.
    pub fn read_little_ahead(&mut self) {
        self.max_ahead_bytes = LARGE_FRAME_BYTES / 2;
    }

    /// The length of the next frame.
    pub fn poll_length(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
        scratch: &Scratch,
    ) -> Poll<Result<usize, FrameError>> {
        if let Some((_, length)) = self.partial {
            return Poll::Ready(Ok(length));
        }
        loop {
            if let Some(prefix) = self.ahead.first_chunk() {
                let (length, limit) = (i32::from_be_bytes(*prefix), self.max_frame_bytes);
                let allowed = usize::try_from(length).ok().filter(|&length| length <= limit);
                return Poll::Ready(allowed.ok_or(FrameError::Length { length, limit }));
            }
            ready!(self.poll_read_ahead(cx, stream, scratch))?;
        }
    }

    /// The first bytes of the next frame, whose length is known and at least `N`.
    pub fn poll_peek<const N: usize>(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
        scratch: &Scratch,
    ) -> Poll<Result<[u8; N], FrameError>> {
        loop {
            if let Some(start) = self.ahead[PREFIX_BYTES..].first_chunk() {
                return Poll::Ready(Ok(*start));
            }
            ready!(self.poll_read_ahead(cx, stream, scratch))?;
        }
    }

    /// Like [`FrameReader::poll_peek`], for a count that is not known beforehand.
    pub fn poll_start(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
        scratch: &Scratch,
        count: usize,
    ) -> Poll<Result<Vec<u8>, FrameError>> {
        while self.ahead.len() < PREFIX_BYTES + count {
            ready!(self.poll_read_ahead(cx, stream, scratch))?;
        }
        Poll::Ready(Ok(self.ahead[PREFIX_BYTES..][..count].to_vec()))
    }

    /// The next frame, without its prefix. It is the only owner of its allocation, unless
    /// [`FrameReader::is_shared`] says otherwise for its length.
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
        scratch: &Scratch,
    ) -> Poll<Result<BytesMut, FrameError>> {
        let length = ready!(self.poll_length(cx, stream, scratch))?;
        if Self::is_shared(length) {
            self.read_ahead_bytes = SCRATCH_BYTES;
            while self.ahead.len() < PREFIX_BYTES + length {
                ready!(self.poll_read_ahead(cx, stream, scratch))?;
            }
            return Poll::Ready(Ok(self.take_small_frame()));
        }
        self.read_ahead_bytes = PEEK_BYTES;
        if self.partial.is_none() {
            self.ahead.advance(PREFIX_BYTES);
            let mut frame = BytesMut::with_capacity(length + PEEK_BYTES);
            frame.extend_from_slice(&self.take_ahead(length.min(self.ahead.len())));
            self.partial = Some((frame, length));
        }
        loop {
            if let Some((mut frame, _)) = self.partial.take_if(|(frame, _)| frame.len() >= length) {
                // The read also took the start of the next frame, which saves it a system call.
                self.ahead.extend_from_slice(&frame[length..]);
                frame.truncate(length);
                return Poll::Ready(Ok(frame));
            }
            let (frame, _) = self.partial.as_mut().expect("set above");
            let room = length + PEEK_BYTES - frame.len();
            if ready!(stream.poll_read(cx, frame, room))? == 0 {
                return Poll::Ready(Err(FrameError::Closed));
            }
        }
    }

    /// The next frame, if it is within the limit, [shared](FrameReader::is_shared) and all there.
    #[inline]
    pub fn whole_small_frame(&self) -> Option<&[u8]> {
        let (prefix, rest) = self.ahead.split_first_chunk().filter(|_| self.partial.is_none())?;
        let length = u32::from_be_bytes(*prefix) as usize;
        rest.get(..length).filter(|_| Self::is_shared(length) && length <= self.max_frame_bytes)
    }

    /// Takes what [`FrameReader::whole_small_frame`] has shown.
    #[inline]
    pub fn take_small_frame(&mut self) -> BytesMut {
        self.read_ahead_bytes = SCRATCH_BYTES;
        let length = self.ahead.get_u32() as usize;
        self.take_ahead(length)
    }

    /// Whether a frame of this length shares an allocation of up to 72 KiB with its neighbours.
    pub fn is_shared(length: usize) -> bool {
        length < LARGE_FRAME_BYTES
    }

    /// How much of the frame that [`FrameReader::poll_frame`] waits for has arrived.
    pub fn received_bytes(&self) -> usize {
        self.partial.as_ref().map_or(self.ahead.len(), |(frame, _)| frame.len())
    }

    /// Completes if the peer goes away between frames. Reads only a little ahead to learn that.
    pub fn poll_closed(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
        scratch: &Scratch,
    ) -> Poll<()> {
        while self.partial.is_none() && self.ahead.len() < LARGE_FRAME_BYTES {
            if ready!(self.poll_read_ahead(cx, stream, scratch)).is_err() {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    fn take_ahead(&mut self, length: usize) -> BytesMut {
        if length == self.ahead.len() {
            std::mem::take(&mut self.ahead)
        } else {
            self.ahead.split_to(length)
        }
    }

    fn poll_read_ahead(
        &mut self,
        cx: &mut Context<'_>,
        stream: &dyn Stream,
        scratch: &Scratch,
    ) -> Poll<Result<(), FrameError>> {
        let scratch = &mut *scratch.0.borrow_mut();
        scratch.clear();
        let most = self.read_ahead_bytes.min(self.max_ahead_bytes);
        if ready!(stream.poll_read(cx, scratch, most))? == 0 {
            return Poll::Ready(Err(FrameError::Closed));
        }
        let mut joined = BytesMut::with_capacity(self.ahead.len() + scratch.len());
        joined.extend_from_slice(&self.ahead);
        joined.extend_from_slice(scratch);
        self.ahead = joined;
        Poll::Ready(Ok(()))
    }
}
