//! A fetch neither allocates nor copies in proportion to its size.
//!
//! The broker runs in this process, under a counting allocator, and its sockets report which
//! memory each system call was given. There is one test, so that nothing else allocates.

use std::{
    alloc::System,
    collections::BTreeSet,
    io::{self, IoSlice, Read, Write},
    net::{SocketAddr, TcpStream},
    ops::Range,
    rc::Rc,
    sync::{Mutex, mpsc},
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use kafka_protocol::{
    messages::{
        CreateTopicsRequest, FetchRequest, ProduceRequest, RequestHeader, TopicName,
        create_topics_request::CreatableTopic,
        fetch_request::{FetchPartition, FetchTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    protocol::{Encodable, Request},
};
use ringmill_broker::node;
use ringmill_config::Settings;
use ringmill_core::{
    batch::{BatchBuilder, Codec},
    runtime::{BLOCK_BYTES, DetachedStream, Io, Listener, Network, Stream, host::Host, native},
};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const BATCHES: i64 = 40;
const VALUE_BYTES: usize = 900_000;
/// The cache holds the last few batches of each partition.
const CACHE_BYTES: usize = 12 << 20;

/// The memory that sockets filled, and the large pieces of it that they sent.
static RECEIVED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());
static SENT: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

struct SpyNetwork(Rc<dyn Network>, mpsc::Sender<SocketAddr>);
struct SpyStream(Rc<dyn Stream>);

impl Network for SpyNetwork {
    fn resolve(&self, host: &str, port: u16) -> Io<'static, Vec<SocketAddr>> {
        self.0.resolve(host, port)
    }

    fn sleep(
        &self,
        duration: std::time::Duration,
    ) -> ringmill_core::runtime::LocalBoxFuture<'static, ()> {
        self.0.sleep(duration)
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Box<dyn Listener>> {
        let listener = self.0.listen(address)?;
        self.1.send(listener.local_address()?).unwrap();
        Ok(listener)
    }

    fn connect(&self, address: SocketAddr) -> Io<'static, Rc<dyn Stream>> {
        self.0.connect(address)
    }

    fn adopt(&self, stream: DetachedStream) -> io::Result<Rc<dyn Stream>> {
        Ok(Rc::new(SpyStream(self.0.adopt(stream)?)))
    }
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl Stream for SpyStream {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.0.poll_read(cx, buffer, limit))?;
        if buffer.len() > VALUE_BYTES {
            RECEIVED.lock().unwrap().push(addresses(buffer));
        }
        Poll::Ready(Ok(count))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let whole_batches = slices.iter().filter(|slice| slice.len() > VALUE_BYTES);
        let mut sent = SENT.lock().unwrap();
        // A socket that is full is offered the same batch again.
        for batch in whole_batches.map(|slice| addresses(slice)) {
            if sent.last().is_none_or(|last| last.end != batch.end) {
                sent.push(batch);
            }
        }
        self.0.poll_write(cx, slices)
    }

    fn set_buffer_sizes(&self, send: Option<usize>, receive: Option<usize>) -> io::Result<()> {
        self.0.set_buffer_sizes(send, receive)
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        self.0.peer_address()
    }

    fn detach(&self) -> io::Result<DetachedStream> {
        self.0.detach()
    }
}

fn start_broker(dir: &std::path::Path) -> SocketAddr {
    let overrides = [
        "listeners=PLAINTEXT://127.0.0.1:0".to_owned(),
        format!("log.dirs={}", dir.display()),
        "ringmill.http.listener=off".to_owned(),
        "ringmill.shards=2".to_owned(),
        format!("ringmill.cache.bytes={CACHE_BYTES}"),
    ];
    let (settings, _) = Settings::load(None, &overrides).unwrap();
    let (bound, address) = mpsc::channel();
    for builder in node::shard_builders(settings, Host::probe().unwrap()).unwrap() {
        let bound = bound.clone();
        let serve = async |runtime, network| {
            let network = Rc::new(SpyNetwork(network, bound));
            builder.run(runtime, network, None, Box::pin(std::future::pending())).await.unwrap()
        };
        std::thread::spawn(|| native::run(native::Options::default(), serve).unwrap());
    }
    address.recv().unwrap()
}

/// Gives the reply's length, and reads it without allocating.
fn call<R: Request>(socket: &mut TcpStream, version: i16, request: R) -> usize {
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    let mut frame = BytesMut::from(&[0; 4][..]);
    header
        .with_request_api_version(version)
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    request.encode(&mut frame, version).unwrap();
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    socket.write_all(&frame).unwrap();

    let mut prefix = [0; 4];
    socket.read_exact(&mut prefix).unwrap();
    let mut reply = socket.take(u32::from_be_bytes(prefix).into());
    io::copy(&mut reply, &mut io::sink()).unwrap() as usize
}

fn topic() -> TopicName {
    TopicName("t".into())
}

fn produce(socket: &mut TcpStream, partition: i32, batch: Bytes) {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(topic()).with_partition_data(vec![data]);
    call(socket, 9, ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]));
}

/// Fetches one batch. Gives the memory that it was sent from.
fn fetch(socket: &mut TcpStream, partition: i32, offset: i64) -> Range<usize> {
    let wanted = (FetchPartition::default().with_partition(partition))
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(topic()).with_partitions(vec![wanted]);
    assert!(call(socket, 12, FetchRequest::default().with_topics(vec![topic])) > VALUE_BYTES);
    let [source] = &std::mem::take(&mut *SENT.lock().unwrap())[..] else { panic!("not one slice") };
    source.clone()
}

#[test]
fn records_reach_the_socket_from_where_they_arrived_or_from_the_read_pool() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let socket = &mut TcpStream::connect(start_broker(dir.path())).unwrap();
    let new_topic = CreatableTopic::default().with_name(topic()).with_num_partitions(2);
    let topics = vec![new_topic.with_replication_factor(1)];
    call(socket, 7, CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(60_000));

    let mut builder = BatchBuilder::default();
    builder.push(0, None, Some(&vec![7; VALUE_BYTES]), &[]);
    let batch = Bytes::from(builder.finish(Codec::None, None));
    // One partition is on the connection's shard, and one is not.
    for offset in 0..BATCHES {
        for partition in 0..2 {
            produce(socket, partition, batch.clone());
            let frame = RECEIVED.lock().unwrap().pop().unwrap();
            let region = Region::new(ALLOCATOR);
            let source = fetch(socket, partition, offset);
            let allocated = region.change().bytes_allocated;
            assert!(allocated < VALUE_BYTES / 20, "a hot fetch allocated {allocated}");
            assert!(frame.start < source.start && source.end <= frame.end, "a hot copy");
        }
    }

    let (mut buffers, region) = (BTreeSet::new(), Region::new(ALLOCATOR));
    for offset in 0..BATCHES - 10 {
        for partition in 0..2 {
            let source = fetch(socket, partition, offset);
            // A direct read puts each byte at its position in the file, modulo a block.
            let into_block = offset as usize * batch.len() % BLOCK_BYTES;
            assert_eq!(source.start % BLOCK_BYTES, into_block, "a cold copy");
            buffers.insert(source.start - into_block);
        }
    }
    assert!(buffers.len() <= 12, "60 reads took {} buffers", buffers.len());
    // The pool starts empty.
    let allocated = region.change().bytes_allocated;
    assert!(allocated < 15 << 20, "60 reads allocated {allocated}");
}
