//! Bytes on a connection to a whole simulated broker: framing, the decoding guard, the decoder of
//! Produce, and every handler behind them. The broker may not panic, spin, exit or log an error.

#![no_main]

use std::{cell::RefCell, mem::ManuallyDrop, time::Duration};

use arbitrary::Arbitrary;
use bytes::{BufMut, BytesMut};
use ringmill_net::{FrameReader, Scratch, SendQueue};
use ringmill_sim::simulation::{ClusterSpec, Role, World, workload::Policy};

/// A start costs as much as many inputs. So a failure may need those before it to show again.
const INPUTS_FOR_BROKER: u32 = 3000;
const TIMEOUT: Duration = Duration::from_millis(30);

#[derive(Arbitrary, Debug)]
enum Piece<'a> {
    Raw(&'a [u8]),
    Request { key: u8, version: u8, body: &'a [u8] },
}

thread_local! {
    /// Not dropped at the exit, when the thread's other locals may be gone.
    static BROKER: RefCell<Option<ManuallyDrop<(World, u32)>>> = const { RefCell::new(None) };
}

libfuzzer_sys::fuzz_target!(|pieces: Vec<Piece>| {
    let mut bytes = BytesMut::new();
    for piece in &pieces {
        match *piece {
            Piece::Raw(raw) => bytes.put_slice(raw),
            Piece::Request { key, version, body } => {
                bytes.put_u32(10 + body.len() as u32);
                bytes.put_slice(&[0, key % 96, 0, version % 20, 0, 0, 0, 1, 0xff, 0xff]);
                bytes.put_slice(body);
            }
        }
    }
    let (mut world, used) = BROKER.take().map_or_else(|| (start(), 0), ManuallyDrop::into_inner);
    let sent = world.perform("the input is sent", async move |client| {
        let stream = client.host.network().dial("127.0.0.1", 9000).await.unwrap();
        let (mut queue, mut reader) = (SendQueue::default(), FrameReader::new(usize::MAX));
        let scratch = Scratch::default();
        queue.buffer().put(bytes);
        let exchange = std::future::poll_fn(|cx| {
            _ = queue.poll_flush(cx, &*stream);
            while std::task::ready!(reader.poll_frame(cx, &*stream, &scratch)).is_ok() {}
            ().into()
        });
        client.runtime.until(client.runtime.now() + TIMEOUT, exchange).await;
    });
    sent.unwrap();
    match used < INPUTS_FOR_BROKER {
        true => BROKER.set(Some(ManuallyDrop::new((world, used + 1)))),
        false => world.crash(0, ringmill_core::runtime::sim::Crash::Kill).unwrap(),
    }
});

fn start() -> World {
    let mut spec = ClusterSpec::of(&[Role::Both]);
    // Few partitions, so that no request makes the inputs after it slow.
    spec.settings.extend(["ringmill.max.partitions=64", "ringmill.shards=2"].map(String::from));
    let mut world = World::new(1, spec, false);
    world.settle().unwrap();
    world.perform("a topic", async |it| it.create_topic("t", Policy::Keep, 2).await).unwrap();
    world
}
