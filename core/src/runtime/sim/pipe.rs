//! One direction of a simulated connection.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    task::{Context, Poll, Waker},
};

use bytes::{Buf, BytesMut};

use super::executor::Executor;
use crate::{crc, runtime::Tick};

pub struct Pipe {
    id: u64,
    /// Each with the time of its arrival.
    pieces: VecDeque<(Tick, Piece)>,
    /// How many more bytes the buffers at both ends take.
    room: usize,
    reader: Option<Waker>,
    writer: Option<Waker>,
    has_ended: bool,
    /// Nobody will read it any more.
    pub is_abandoned: bool,
    breaks_at: Option<Tick>,
}

pub enum Piece {
    Bytes(BytesMut),
    End,
    Reset,
}

impl Pipe {
    pub fn new(executor: &Executor) -> Pipe {
        let room = if executor.rng.borrow_mut().u8(..4) == 0 { 16 << 10 } else { 4 << 20 };
        let (id, (pieces, reader, writer, has_ended, is_abandoned)) =
            (executor.new_id(), Default::default());
        Pipe { id, pieces, room, reader, writer, has_ended, is_abandoned, breaks_at: None }
    }

    /// Nothing follows an end or a reset.
    pub fn send(&mut self, executor: &Executor, piece: Piece) {
        if self.has_ended {
            return;
        }
        self.has_ended = !matches!(piece, Piece::Bytes(_));
        let arrival = executor.now() + executor.draw_delay();
        if let Some(reader) = self.reader.clone().filter(|_| self.pieces.is_empty()) {
            executor.wake_at(arrival, self.id, reader);
        }
        self.pieces.push_back((arrival, piece));
    }

    /// Loses all that is unread but for the first `kept` pieces.
    pub fn lose_after(&mut self, kept: usize) {
        self.has_ended &= kept >= self.pieces.len();
        self.pieces.truncate(kept);
    }

    pub fn abandon(&mut self) {
        self.is_abandoned = true;
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    pub fn wake_reader(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    /// Notes a write that nobody will read, and says whether the writer has been told of an earlier one.
    pub fn is_known_to_be_broken(&mut self, executor: &Executor) -> bool {
        *self.breaks_at.get_or_insert_with(|| executor.now() + executor.draw_delay())
            <= executor.now()
    }

    pub fn poll_read(
        &mut self,
        cx: &Context<'_>,
        executor: &Executor,
        is_linked: bool,
        (buffer, limit): (&mut BytesMut, usize),
    ) -> Poll<io::Result<usize>> {
        let next = self.pieces.front_mut().filter(|_| is_linked);
        let bytes = match next {
            Some((arrival, _)) if *arrival > executor.now() => {
                executor.wake_at(*arrival, self.id, cx.waker().clone());
                None
            }
            Some((_, Piece::Bytes(bytes))) => Some(bytes),
            Some((_, Piece::End)) => return Poll::Ready(Ok(0)),
            Some((_, Piece::Reset)) => {
                return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
            }
            None => None,
        };
        let Some(bytes) = bytes else {
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let count = draw_part(executor, limit.min(bytes.len()), 4);
        buffer.extend_from_slice(&bytes[..count]);
        bytes.advance(count);
        if bytes.is_empty() {
            self.pieces.pop_front();
        }
        self.room += count;
        self.writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(count))
    }

    pub fn poll_write(
        &mut self,
        cx: &Context<'_>,
        executor: &Executor,
        slices: &[IoSlice<'_>],
    ) -> Poll<usize> {
        if self.room == 0 {
            self.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let mut bytes = BytesMut::new();
        slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
        let count = draw_part(executor, self.room.min(bytes.len()), 32);
        bytes.truncate(count);
        self.room -= count;
        executor.mix(crc::of(&bytes).into());
        self.send(executor, Piece::Bytes(bytes));
        Poll::Ready(count)
    }
}

/// All of `most`, but one time in `rarity` less.
fn draw_part(executor: &Executor, most: usize, rarity: u8) -> usize {
    let mut rng = executor.rng.borrow_mut();
    if most > 1 && rng.u8(..rarity) == 0 { rng.usize(1..most) } else { most }
}
