//! The simulated network is TCP: ordered bytes that arrive late and in pieces, stall, or end in
//! a reset.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::{self, IoSlice},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    rc::{Rc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use bytes::BytesMut;
use futures_util::FutureExt;
use slab::Slab;

use super::{
    Crash,
    executor::Executor,
    pipe::{Piece, Pipe},
};
use crate::{
    runtime::{DetachedStream, FileRange, Io, Listener, LocalBoxFuture, Network, Stream},
    sync::Signal,
};

const FIRST_FREE_PORT: u16 = 32_768;

/// What all hosts share.
pub struct Wires {
    executor: Rc<Executor>,
    cut_off: RefCell<BTreeSet<usize>>,
    /// From one host to another.
    blocked: RefCell<BTreeSet<(usize, usize)>>,
    reconnected: Signal,
    /// Each port with the host that last listened there.
    listeners: RefCell<BTreeMap<u16, (usize, Weak<Backlog>)>>,
    ends: RefCell<Vec<Weak<End>>>,
    /// How long each host takes to look a name up.
    lookup_delays: RefCell<BTreeMap<usize, Duration>>,
    /// Each with how long its lookup takes to fail.
    failing_names: RefCell<BTreeMap<String, Duration>>,
}

pub struct SimNetwork {
    pub wires: Rc<Wires>,
    pub host: usize,
}

struct Backlog {
    port: u16,
    waiting: RefCell<VecDeque<Rc<End>>>,
    arrived: Signal,
}

struct End {
    wires: Rc<Wires>,
    host: usize,
    peer: usize,
    incoming: Rc<RefCell<Pipe>>,
    outgoing: Rc<RefCell<Pipe>>,
}

struct SimStream(Rc<End>);

struct SimListener(Rc<Backlog>);

/// A stream between two shards must be `Send`, so a number stands for it meanwhile.
struct Ticket(usize);

thread_local! {
    static DETACHED: RefCell<Slab<Rc<End>>> = RefCell::default();
}

fn address(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Wires {
    pub fn new(executor: Rc<Executor>) -> Wires {
        let (cut_off, blocked, reconnected, listeners, ends) = Default::default();
        let (lookup_delays, failing_names) = Default::default();
        Wires {
            executor,
            cut_off,
            blocked,
            reconnected,
            listeners,
            ends,
            lookup_delays,
            failing_names,
        }
    }

    pub fn set_lookup_delay(&self, host: usize, delay: Duration) {
        self.lookup_delays.borrow_mut().insert(host, delay);
    }

    pub fn set_failing_name(&self, name: &str, delay: Option<Duration>) {
        match delay {
            Some(delay) => self.failing_names.borrow_mut().insert(name.to_owned(), delay),
            None => self.failing_names.borrow_mut().remove(name),
        };
    }

    pub fn set_cut_off(&self, host: usize, is_cut_off: bool) {
        self.set(&self.cut_off, host, is_cut_off);
    }

    pub fn set_blocked(&self, link: (usize, usize), is_blocked: bool) {
        self.set(&self.blocked, link, is_blocked);
    }

    pub fn reset_connections(&self, host: usize, rarity: u8) {
        let draw = |bound: u8| self.executor.rng.borrow_mut().u8(..bound);
        for end in self.ends_of(host).filter(|_| draw(rarity) == 0) {
            for pipe in [&end.incoming, &end.outgoing] {
                let mut pipe = pipe.borrow_mut();
                pipe.lose_after(draw(3).into());
                pipe.send(&self.executor, Piece::Reset);
                pipe.abandon();
            }
        }
    }

    /// As the kernel would. A dead process's objects may never be dropped, as they hold each other.
    pub fn close_all(&self, host: usize, crash: Crash) {
        for end in self.ends_of(host) {
            match crash {
                Crash::Kill => end.close(),
                Crash::PowerLoss => {
                    end.incoming.borrow_mut().abandon();
                    end.outgoing.borrow_mut().lose_after(0);
                }
            }
        }
        let mut listeners = self.listeners.borrow_mut();
        listeners.values_mut().filter(|it| it.0 == host).for_each(|it| it.1 = Weak::new());
    }

    fn set<T: Ord>(&self, obstacles: &RefCell<BTreeSet<T>>, obstacle: T, is_there: bool) {
        if is_there {
            obstacles.borrow_mut().insert(obstacle);
        } else if obstacles.borrow_mut().remove(&obstacle) {
            self.reconnected.notify();
            self.all_ends().for_each(|end| end.incoming.borrow_mut().wake_reader());
        }
    }

    fn all_ends(&self) -> impl Iterator<Item = Rc<End>> {
        let mut ends = self.ends.borrow_mut();
        ends.retain(|end| end.strong_count() > 0);
        Vec::from_iter(ends.iter().filter_map(Weak::upgrade)).into_iter()
    }

    fn ends_of(&self, host: usize) -> impl Iterator<Item = Rc<End>> {
        self.all_ends().filter(move |end| end.host == host)
    }

    fn is_linked(&self, from: usize, to: usize) -> bool {
        let (cut_off, blocked) = (self.cut_off.borrow(), self.blocked.borrow());
        from == to
            || !(cut_off.contains(&from) || cut_off.contains(&to) || blocked.contains(&(from, to)))
    }

    fn listener(&self, port: u16) -> Option<Rc<Backlog>> {
        self.listeners.borrow().get(&port)?.1.upgrade()
    }
}

impl Network for SimNetwork {
    fn resolve(&self, name: &str, port: u16) -> Io<'static, Vec<SocketAddr>> {
        let Wires { executor, lookup_delays, failing_names, .. } = &*self.wires;
        let failure = failing_names.borrow().get(name).copied();
        let delay = failure.or_else(|| lookup_delays.borrow().get(&self.host).copied());
        let Some(delay) = delay.filter(|_| name.parse::<IpAddr>().is_err()) else {
            return Box::pin(std::future::ready(Ok(vec![address(port)])));
        };
        Box::pin(executor.sleep_until(executor.now() + delay).map(move |()| match failure {
            Some(_) => Err(io::Error::other("simulated failure in name resolution")),
            None => Ok(vec![address(port)]),
        }))
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        let executor = &self.wires.executor;
        Box::pin(executor.sleep_until(executor.now() + duration))
    }

    fn listen(&self, wanted: SocketAddr) -> io::Result<Box<dyn Listener>> {
        let mut ports = match wanted.port() {
            0 => FIRST_FREE_PORT..=u16::MAX,
            port => port..=port,
        };
        let port = ports.find(|&port| self.wires.listener(port).is_none());
        let (port, (waiting, arrived)) =
            (port.ok_or(io::ErrorKind::AddrInUse)?, Default::default());
        let backlog = Rc::new(Backlog { port, waiting, arrived });
        self.wires.listeners.borrow_mut().insert(port, (self.host, Rc::downgrade(&backlog)));
        Ok(Box::new(SimListener(backlog)))
    }

    fn connect(&self, to: SocketAddr) -> Io<'static, Rc<dyn Stream>> {
        let (wires, host) = (self.wires.clone(), self.host);
        Box::pin(async move {
            let executor = &wires.executor;
            executor.sleep_until(executor.now() + executor.draw_delay()).await;
            // Even a refusal has to get through.
            let reached = || {
                let peer = wires.listeners.borrow().get(&to.port()).map_or(host, |it| it.0);
                (wires.is_linked(host, peer) && wires.is_linked(peer, host)).then_some(peer)
            };
            let peer = wires.reconnected.until_some(reached).await;
            let backlog = wires.listener(to.port()).ok_or(io::ErrorKind::ConnectionRefused)?;
            let [there, back] = [(); 2].map(|()| Rc::new(RefCell::new(Pipe::new(executor))));
            let end = |host, peer, incoming, outgoing| {
                let end = Rc::new(End { wires: wires.clone(), host, peer, incoming, outgoing });
                wires.ends.borrow_mut().push(Rc::downgrade(&end));
                end
            };
            backlog.waiting.borrow_mut().push_back(end(peer, host, there.clone(), back.clone()));
            backlog.arrived.notify();
            Ok(Rc::new(SimStream(end(host, peer, back, there))) as Rc<dyn Stream>)
        })
    }

    fn adopt(&self, stream: DetachedStream) -> io::Result<Rc<dyn Stream>> {
        let ticket = stream.0.downcast::<Ticket>().expect("a process has one backend");
        Ok(Rc::new(SimStream(DETACHED.with_borrow(|all| all[ticket.0].clone()))))
    }
}

impl Listener for SimListener {
    fn accept(&self) -> Io<'_, DetachedStream> {
        let next = self.0.arrived.until_some(|| self.0.waiting.borrow_mut().pop_front());
        Box::pin(next.map(|end| Ok(end.detach())))
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        Ok(address(self.0.port))
    }
}

impl End {
    fn detach(self: Rc<Self>) -> DetachedStream {
        DetachedStream(Box::new(Ticket(DETACHED.with_borrow_mut(|all| all.insert(self)))))
    }

    fn close(&self) {
        if !self.incoming.borrow().is_abandoned {
            self.incoming.borrow_mut().abandon();
            self.outgoing.borrow_mut().send(&self.wires.executor, Piece::End);
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.close();
    }
}

/// A stream that nobody adopts is closed.
impl Drop for Ticket {
    fn drop(&mut self) {
        _ = DETACHED.try_with(|all| all.borrow_mut().remove(self.0));
    }
}

impl Stream for SimStream {
    fn poll_read(
        &self,
        cx: &mut Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        let End { wires, host, peer, incoming, .. } = &*self.0;
        let is_linked = wires.is_linked(*peer, *host);
        incoming.borrow_mut().poll_read(cx, &wires.executor, is_linked, (buffer, limit))
    }

    fn poll_write(&self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let End { wires, host, peer, incoming, outgoing } = &*self.0;
        let (executor, mut incoming) = (&wires.executor, incoming.borrow_mut());
        if !outgoing.borrow().is_abandoned {
            return outgoing.borrow_mut().poll_write(cx, executor, slices).map(Ok);
        }
        if outgoing.borrow_mut().is_known_to_be_broken(executor) && wires.is_linked(*peer, *host) {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        incoming.send(executor, Piece::Reset);
        Poll::Ready(Ok(slices.iter().map(|slice| slice.len()).sum()))
    }

    fn can_send_files(&self) -> bool {
        true
    }

    fn poll_send_file(&self, cx: &mut Context<'_>, range: &FileRange) -> Poll<io::Result<usize>> {
        let file: &Vec<u8> = range.file.downcast_ref().expect("a process has one backend");
        self.poll_write(cx, &[IoSlice::new(&file[range.bytes.start as usize..][..range.size()])])
    }

    fn set_buffer_sizes(&self, _: Option<usize>, _: Option<usize>) -> io::Result<()> {
        Ok(())
    }

    fn peer_address(&self) -> io::Result<SocketAddr> {
        Ok(address(0))
    }

    fn detach(&self) -> io::Result<DetachedStream> {
        Ok(self.0.clone().detach())
    }
}
