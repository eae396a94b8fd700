//! Name lookups. One can block for many seconds and cannot be cancelled, so each has a thread of its
//! own, and all of the process that ask for a name meanwhile share its answer.

use std::{
    collections::BTreeMap,
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::{Mutex, MutexGuard},
    thread,
};

use crate::runtime::Io;

type Waiters = Vec<flume::Sender<io::Result<Vec<SocketAddr>>>>;

static IN_FLIGHT: Mutex<BTreeMap<String, Waiters>> = Mutex::new(BTreeMap::new());

pub fn resolve(host: &str, port: u16) -> Io<'static, Vec<SocketAddr>> {
    if let Ok(ip) = host.parse() {
        return Box::pin(std::future::ready(Ok(vec![SocketAddr::new(ip, port)])));
    }
    let host = host.to_owned();
    Box::pin(async move {
        let (waiter, answer) = flume::bounded(1);
        join_lookup(host, waiter)?;
        let mut addresses = answer.recv_async().await.expect("a lookup does not panic")?;
        addresses.iter_mut().for_each(|address| address.set_port(port));
        Ok(addresses)
    })
}

fn join_lookup(host: String, waiter: flume::Sender<io::Result<Vec<SocketAddr>>>) -> io::Result<()> {
    let mut all = in_flight();
    if !all.contains_key(&host) {
        let host = host.clone();
        thread::Builder::new().name("resolver".to_owned()).spawn(move || look_up(&host))?;
    }
    let waiters = all.entry(host).or_default();
    waiters.retain(|earlier| !earlier.is_disconnected());
    waiters.push(waiter);
    Ok(())
}

fn look_up(host: &str) {
    let found = (host, 0).to_socket_addrs().map(Vec::from_iter);
    let waiters = in_flight().remove(host).unwrap_or_default();
    for waiter in waiters {
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        _ = waiter.send(found.as_ref().cloned().map_err(copy));
    }
}

fn in_flight() -> MutexGuard<'static, BTreeMap<String, Waiters>> {
    IN_FLIGHT.lock().expect("nothing panics while it is held")
}
