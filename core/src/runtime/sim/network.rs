//! The simulated network is TCP: ordered bytes that arrive late and in pieces, or stall.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::{self, IoSlice},
    net::{Ipv4Addr, SocketAddr},
    rc::{Rc, Weak},
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use futures_util::FutureExt;

use super::executor::Executor;
use crate::{
    runtime::{DetachedStream, Io, Listener, LocalBoxFuture, Network, Stream, Tick},
    sync::Signal,
};

const FIRST_FREE_PORT: u16 = 32_768;

/// What all hosts share.
pub struct Wires {
    executor: Rc<Executor>,
    hosts: Cell<usize>,
    cut_off: RefCell<BTreeSet<usize>>,
    reconnected: Signal,
    listeners: RefCell<BTreeMap<u16, Weak<Backlog>>>,
    /// Streams between two shards, by the number that stands for them meanwhile.
    detached: RefCell<BTreeMap<u64, Rc<End>>>,
}

pub struct SimNetwork {
    pub wires: Rc<Wires>,
    pub host: usize,
}

struct Backlog {
    host: usize,
    port: u16,
    waiting: RefCell<VecDeque<Rc<End>>>,
    arrived: Signal,
}

/// One direction of a connection. A piece without bytes is its end.
#[derive(Default)]
struct Pipe {
    pieces: RefCell<VecDeque<(Tick, BytesMut)>>,
    written: Signal,
}

struct End {
    wires: Weak<Wires>,
    hosts: [usize; 2],
    incoming: Rc<Pipe>,
    outgoing: Rc<Pipe>,
}

struct SimStream {
    wires: Rc<Wires>,
    end: Rc<End>,
    arrival: RefCell<Option<LocalBoxFuture<'static, ()>>>,
}

struct SimListener(Rc<Wires>, Rc<Backlog>);

fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Wires {
    pub fn new(executor: Rc<Executor>) -> Wires {
        let (hosts, cut_off, reconnected, listeners, detached) = Default::default();
        Wires { executor, hosts, cut_off, reconnected, listeners, detached }
    }

    pub fn add_host(&self) -> usize {
        self.hosts.replace(self.hosts.get() + 1)
    }

    pub fn set_cut_off(&self, host: usize, is_cut_off: bool) {
        let mut cut_off = self.cut_off.borrow_mut();
        _ = if is_cut_off { cut_off.insert(host) } else { cut_off.remove(&host) };
        self.reconnected.notify();
    }

    async fn until_linked(&self, [a, b]: [usize; 2]) {
        let is_cut = || self.cut_off.borrow().iter().any(|host| [a, b].contains(host));
        self.reconnected.until(|| a == b || !is_cut()).await
    }

    fn listener(&self, port: u16) -> Option<Rc<Backlog>> {
        self.listeners.borrow().get(&port)?.upgrade()
    }

    fn send(&self, pipe: &Pipe, bytes: BytesMut) {
        let arrival = self.executor.now() + self.executor.draw_delay();
        pipe.pieces.borrow_mut().push_back((arrival, bytes));
        pipe.written.notify();
    }

    fn detach(&self, end: Rc<End>) -> DetachedStream {
        let number = self.executor.new_id();
        self.detached.borrow_mut().insert(number, end);
        DetachedStream(Box::new(number))
    }

    fn stream(self: &Rc<Self>, end: Rc<End>) -> Rc<dyn Stream> {
        Rc::new(SimStream { wires: self.clone(), end, arrival: RefCell::default() })
    }
}

impl Network for SimNetwork {
    fn resolve(&self, _: &str, port: u16) -> Io<'static, Vec<SocketAddr>> {
        Box::pin(std::future::ready(Ok(vec![address(port)])))
    }

    fn listen(&self, wanted: SocketAddr) -> io::Result<Box<dyn Listener>> {
        let mut ports = match wanted.port() {
            0 => FIRST_FREE_PORT..=u16::MAX,
            port => port..=port,
        };
        let port = ports.find(|&port| self.wires.listener(port).is_none());
        let (port, (waiting, arrived)) =
            (port.ok_or(io::ErrorKind::AddrInUse)?, Default::default());
        let backlog = Rc::new(Backlog { host: self.host, port, waiting, arrived });
        self.wires.listeners.borrow_mut().insert(port, Rc::downgrade(&backlog));
        Ok(Box::new(SimListener(self.wires.clone(), backlog)))
    }

    fn connect(&self, to: SocketAddr) -> Io<'static, Rc<dyn Stream>> {
        let (wires, host) = (self.wires.clone(), self.host);
        Box::pin(async move {
            wires.executor.sleep_until(wires.executor.now() + wires.executor.draw_delay()).await;
            let listener = || wires.listener(to.port()).ok_or(io::ErrorKind::ConnectionRefused);
            let hosts = [host, listener()?.host];
            wires.until_linked(hosts).await;
            let (backlog, there, back) =
                (listener()?, Rc::<Pipe>::default(), Rc::<Pipe>::default());
            let end = |incoming, outgoing| {
                Rc::new(End { wires: Rc::downgrade(&wires), hosts, incoming, outgoing })
            };
            backlog.waiting.borrow_mut().push_back(end(there.clone(), back.clone()));
            backlog.arrived.notify();
            Ok(wires.stream(end(back, there)))
        })
    }

    fn adopt(&self, stream: DetachedStream) -> io::Result<Rc<dyn Stream>> {
        let number = stream.0.downcast::<u64>().expect("a process has one backend");
        let end = self.wires.detached.borrow_mut().remove(&number).expect("it is adopted once");
        Ok(self.wires.stream(end))
    }
}

impl Listener for SimListener {
    fn accept(&self) -> Io<'_, DetachedStream> {
        let SimListener(wires, backlog) = self;
        let next = backlog.arrived.until_some(|| backlog.waiting.borrow_mut().pop_front());
        Box::pin(next.map(|end| Ok(wires.detach(end))))
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(address(self.1.port))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        if let Some(wires) = self.wires.upgrade() {
            wires.send(&self.outgoing, BytesMut::new());
        }
    }
}

impl Stream for SimStream {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let (wires, hosts, pipe) = (self.wires.clone(), self.end.hosts, self.end.incoming.clone());
        let next_arrival = async move {
            let due = pipe.written.until_some(|| Some(pipe.pieces.borrow().front()?.0)).await;
            wires.executor.sleep_until(due).await;
            wires.until_linked(hosts).await
        };
        let mut arrival = self.arrival.borrow_mut();
        ready!(arrival.get_or_insert_with(|| next_arrival.boxed_local()).poll_unpin(cx));
        *arrival = None;

        let mut pieces = self.end.incoming.pieces.borrow_mut();
        let piece = &mut pieces[0].1;
        let most = limit.min(piece.len());
        let mut rng = self.wires.executor.rng.borrow_mut();
        let count = if most > 1 && rng.u8(..4) == 0 { rng.usize(1..most) } else { most };
        buffer.extend_from_slice(&piece.split_to(count));
        if count > 0 && piece.is_empty() {
            pieces.pop_front();
        }
        Poll::Ready(Ok(count))
    }

    fn poll_write(&self, _: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let mut bytes = BytesMut::new();
        slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
        let count = bytes.len();
        self.wires.send(&self.end.outgoing, bytes);
        Poll::Ready(Ok(count))
    }

    fn set_buffer_sizes(&self, _: Option<usize>, _: Option<usize>) -> io::Result<()> {
        Ok(())
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        Ok(address(0))
    }

    fn detach(&self) -> io::Result<DetachedStream> {
        Ok(self.wires.detach(self.end.clone()))
    }
}
