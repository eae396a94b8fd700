//! Frames survive a socket that moves any number of bytes at a time.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    io::{self, IoSlice},
    net::SocketAddr,
    task::{Context, Poll},
};

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use futures_lite::future::block_on;
use ringmill_core::runtime::{DetachedStream, Stream};
use ringmill_net::{FrameError, FrameReader, Scratch, SendQueue};

/// Gives back what was written to it, then the end.
struct Pipe {
    bytes: RefCell<VecDeque<u8>>,
    rng: RefCell<Rng>,
}

impl Pipe {
    fn holding(bytes: &[u8], seed: u64) -> Pipe {
        Pipe { bytes: VecDeque::from(bytes.to_vec()).into(), rng: Rng::with_seed(seed).into() }
    }

    fn poll_step(&self, cx: &Context<'_>) -> Poll<usize> {
        let mut rng = self.rng.borrow_mut();
        cx.waker().wake_by_ref();
        let largest = 1 << rng.u32(..18);
        if rng.u8(..4) == 0 { Poll::Pending } else { Poll::Ready(rng.usize(1..=largest)) }
    }
}

impl Stream for Pipe {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        assert!(limit > 0 && buffer.len() + limit <= buffer.capacity());
        self.poll_step(cx).map(|step| {
            let mut bytes = self.bytes.borrow_mut();
            let count = step.min(limit).min(bytes.len());
            buffer.extend(bytes.drain(..count));
            Ok(count)
        })
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        assert!(slices.iter().all(|slice| !slice.is_empty()));
        self.poll_step(cx).map(|step| {
            let taken: Vec<u8> =
                slices.iter().flat_map(|it| it.iter()).take(step).copied().collect();
            self.bytes.borrow_mut().extend(&taken);
            Ok(taken.len())
        })
    }

    fn set_buffer_sizes(&self, _: Option<usize>, _: Option<usize>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn detach(&self) -> io::Result<DetachedStream> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn read(reader: &mut FrameReader, pipe: &Pipe) -> Result<BytesMut, FrameError> {
    let scratch = Scratch::default();
    block_on(poll_fn(|cx| reader.poll_frame(cx, pipe, &scratch)))
}

#[test]
fn frames_arrive_as_they_were_queued() {
    for seed in 0..30 {
        let (pipe, mut rng) = (Pipe::holding(&[], seed), Rng::with_seed(seed));
        let (mut queue, mut frames) = (SendQueue::default(), Vec::new());
        for _ in 0..20 {
            let largest = 1 << rng.u32(..17);
            let frame: Bytes = (0..rng.usize(..largest)).map(|_| rng.u8(..)).collect();
            if rng.bool() {
                for outcome in [Ok(()), Err("abandoned")] {
                    let encode = |out: &mut BytesMut| {
                        out.extend_from_slice(&frame);
                        outcome
                    };
                    assert_eq!(queue.frame(encode), outcome);
                }
            } else {
                let start = rng.usize(..=frame.len());
                let end = rng.usize(start..=frame.len());
                let head = BytesMut::from(&[&frame[..start], &frame[end..]].concat()[..]);
                queue.spliced_frame(head, vec![(start, frame.slice(start..end).into())]);
            }
            frames.push(frame);
            if rng.bool() {
                block_on(poll_fn(|cx| queue.poll_flush(cx, &pipe))).unwrap();
            }
        }
        block_on(poll_fn(|cx| queue.poll_flush(cx, &pipe))).unwrap();

        let mut reader = FrameReader::new(1 << 16);
        for frame in frames {
            assert_eq!(read(&mut reader, &pipe).unwrap(), frame, "seed {seed}");
        }
        assert!(matches!(read(&mut reader, &pipe), Err(FrameError::Closed)));
    }
}

#[test]
fn a_length_out_of_range_is_refused_before_its_frame() {
    for length in [-1, i32::MIN, 101, i32::MAX] {
        let refused = read(&mut FrameReader::new(100), &Pipe::holding(&length.to_be_bytes(), 1));
        assert!(matches!(refused, Err(FrameError::Length { limit: 100, .. })), "{length}");
    }
}

#[test]
fn a_frame_that_is_cut_short_is_never_given() {
    for length in [10, 50_000i32] {
        let pipe = Pipe::holding(&[&length.to_be_bytes()[..], &[0; 9]].concat(), 1);
        assert!(matches!(read(&mut FrameReader::new(1 << 16), &pipe), Err(FrameError::Closed)));
    }
}
