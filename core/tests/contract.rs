//! What the seam promises, checked on every backend, the simulated one included.
#![cfg(debug_assertions)]
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    io::{ErrorKind, IoSlice},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures_lite::future::{poll_once, zip};
use futures_util::future::join_all;
use ringmill_core::{
    runtime::{
        Access, BLOCK_BYTES, DirEntry, DirectFile, Network, Priority, Runtime, Stream,
        native::{self, Backend},
        sim::Simulation,
    },
    sync::Latest,
};

const BLOCK: u64 = BLOCK_BYTES as u64;
const MOMENT: Duration = Duration::from_millis(5);

struct Subject {
    runtime: Runtime,
    network: Rc<dyn Network>,
    dir: PathBuf,
}

impl Subject {
    async fn attached(runtime: Runtime, network: Rc<dyn Network>, dir: &Path) -> Subject {
        runtime.disk().ensure_dir(dir).await.unwrap();
        runtime.disk().attach(dir).await.unwrap();
        Subject { runtime, network, dir: dir.to_owned() }
    }

    async fn new_file(&self, access: Access) -> (PathBuf, Rc<dyn DirectFile>) {
        let (disk, path) = (self.runtime.disk(), self.dir.join("file"));
        disk.write_end(&path, 0, Vec::new()).await.unwrap();
        let file = disk.open_direct(&path, access).await.unwrap();
        (path, file)
    }

    async fn connected_pair(&self) -> [Rc<dyn Stream>; 2] {
        let listener = self.network.listen(any_port()).unwrap();
        let connecting = self.network.connect(listener.local_address().unwrap());
        let (client, server) = zip(connecting, listener.accept()).await;
        [client.unwrap(), self.network.adopt(server.unwrap()).unwrap()]
    }
}

fn any_port() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

/// The system's temporary directory may be in memory, without direct I/O.
fn new_dir() -> tempfile::TempDir {
    tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap()
}

const BACKENDS: [Backend; 2] = [Backend::Uring, Backend::Epoll { obstacle: None }];

fn on_own_executors(check: impl AsyncFn(Subject)) {
    for (backend, is_buffered) in BACKENDS.iter().flat_map(|it| [(it, false), (it, true)]) {
        println!("{}, buffered: {is_buffered}", backend.name());
        let run = async |runtime, network| {
            let dir = new_dir();
            let subject = Subject::attached(runtime, network, dir.path()).await;
            if is_buffered {
                native::refuse_direct_io(&subject.dir);
            }
            check(subject).await
        };
        native::run_on(backend, Duration::ZERO, run).unwrap();
    }
}

fn on_native_backends(check: impl AsyncFn(Subject)) {
    on_own_executors(&check);
    println!("glommio");
    let dir = new_dir();
    let run = async {
        let (runtime, network) = ringmill_glommio::join();
        check(Subject::attached(runtime, network, dir.path()).await).await
    };
    ringmill_glommio::run(run).unwrap();
}

fn on_all_backends(check: impl AsyncFn(Subject) + 'static) {
    on_native_backends(&check);
    println!("simulated");
    let simulation = Simulation::new(1);
    let (runtime, network) = (simulation.runtime(), simulation.network());
    let run = async move { check(Subject::attached(runtime, network, "/d".as_ref()).await).await };
    simulation.run(run).unwrap();
}

async fn send(stream: &dyn Stream, mut slices: &mut [IoSlice<'_>]) -> std::io::Result<()> {
    while !slices.is_empty() {
        let count = poll_fn(|cx| stream.poll_write(cx, slices)).await?;
        IoSlice::advance_slices(&mut slices, count);
    }
    Ok(())
}

/// Shorter if the connection ends.
async fn receive(stream: &dyn Stream, length: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(length);
    while let limit @ 1.. = length - buffer.len()
        && poll_fn(|cx| stream.poll_read(cx, &mut buffer, limit)).await.unwrap() > 0
    {}
    buffer
}

#[test]
fn direct_files_keep_what_is_written_and_end_where_they_are_cut() {
    on_all_backends(async |it| {
        for access in [Access::Write, Access::WriteSynced] {
            let (path, file) = it.new_file(access).await;
            file.allocate(4 * BLOCK).await.unwrap();
            file.write_at(BLOCK, 2 * BLOCK_BYTES, &mut |bytes| bytes.fill(7)).await.unwrap();
            file.allocate(BLOCK).await.unwrap();
            file.sync().await.unwrap();
            assert_eq!(file.length().await.unwrap(), 4 * BLOCK);
            let expected = [0, 7, 7, 0].map(|byte| [byte; BLOCK_BYTES]).concat();
            assert_eq!(file.read_at(0, 8 * BLOCK_BYTES).await.unwrap(), expected);

            file.truncate(BLOCK + 10).await.unwrap();
            let reader = it.runtime.disk().open_direct(&path, Access::Read).await.unwrap();
            assert_eq!(reader.read_at(BLOCK, 2 * BLOCK_BYTES).await.unwrap(), [7; 10][..]);
            assert_eq!(reader.read_at(2 * BLOCK, BLOCK_BYTES).await.unwrap().len(), 0);
            assert_eq!(it.runtime.disk().read(&path, BLOCK..u64::MAX).await.unwrap(), [7; 10]);
        }
    });
}

#[test]
fn a_read_buffer_counts_until_any_thread_drops_it() {
    on_native_backends(async |it| {
        let (_, file) = it.new_file(Access::Write).await;
        file.allocate(BLOCK).await.unwrap();
        let bytes = file.read_at(0, BLOCK_BYTES).await.unwrap();
        assert_eq!(it.runtime.disk().read_buffer_bytes(), BLOCK_BYTES);
        std::thread::spawn(move || drop(bytes)).join().unwrap();
        assert_eq!(it.runtime.disk().read_buffer_bytes(), 0);
    });
}

#[test]
fn recovery_waits_for_a_writer() {
    on_native_backends(async |it| {
        let (path, file) = it.new_file(Access::Write).await;
        let mut waiting = it.runtime.disk().wait_for_writers(&path);
        assert!(it.runtime.until(it.runtime.now() + 4 * MOMENT, &mut waiting).await.is_none());
        file.write_at(0, BLOCK_BYTES, &mut |bytes| bytes.fill(1)).await.unwrap();
        drop(file);
        waiting.await.unwrap();
    });
}

#[test]
fn small_files_and_directories_change_as_told_and_errors_name_their_path() {
    on_all_backends(async |it| {
        let (disk, dir) = (it.runtime.disk(), it.dir.join("a/b"));
        disk.ensure_dir(&dir).await.unwrap();
        assert_eq!(disk.create_dir(&dir).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
        disk.replace_file(&dir.join("x"), b"one two".to_vec()).await.unwrap();
        disk.write_end(&dir.join("x"), 4, b"2".to_vec()).await.unwrap();
        assert_eq!(disk.read_file(&dir.join("x")).await.unwrap().unwrap(), b"one 2");
        let entry = DirEntry { name: "x".into(), file_bytes: Some(5) };
        assert_eq!(disk.list(&dir).await.unwrap(), [entry]);

        let lock = disk.lock_dir(&dir).await.unwrap();
        assert_eq!(disk.lock_dir(&dir).await.unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(lock);
        disk.remove_dir(&it.dir.join("a")).await.unwrap();
        assert_eq!(disk.list(&it.dir).await.unwrap(), []);
        let error = disk.open_direct(&dir.join("x"), Access::Read).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert!(error.to_string().contains("a/b/x"), "{error}");
    });
}

#[test]
fn bytes_arrive_in_order_through_full_sockets_and_a_move() {
    on_all_backends(async |it| {
        let [client, server] = it.connected_pair().await;
        client.set_buffer_sizes(Some(16 << 10), None).unwrap();
        let sent = Vec::from_iter((0..1_000_000u32).map(|number| (number % 251) as u8));
        // More slices than one call takes.
        let mut slices = Vec::from_iter(sent.chunks(300).map(IoSlice::new));
        let sending = async {
            send(&*client, &mut slices).await.unwrap();
            drop(client);
        };
        let receiving = async {
            let first = receive(&*server, 1000).await;
            let moved = server.detach().unwrap();
            drop(server);
            let rest = receive(&*it.network.adopt(moved).unwrap(), sent.len()).await;
            [first, rest].concat()
        };
        assert!(zip(sending, receiving).await.1 == sent);
    });
}

#[test]
fn a_peer_that_leaves_ends_a_waiting_read_and_a_waiting_write() {
    on_all_backends(async |it| {
        let leave = async |peer| {
            it.runtime.sleep(MOMENT).await;
            drop::<Rc<dyn Stream>>(peer);
        };
        let [client, server] = it.connected_pair().await;
        assert_eq!(zip(receive(&*client, 1), leave(server)).await.0.len(), 0);
        let [client, server] = it.connected_pair().await;
        let bytes = vec![0; 8 << 20];
        let flood = async {
            while send(&*client, &mut [IoSlice::new(&bytes)]).await.is_ok() {
                it.runtime.sleep(MOMENT).await;
            }
        };
        zip(flood, leave(server)).await;
    });
}

#[test]
fn a_port_has_one_listener_and_refuses_without_it() {
    on_all_backends(async |it| {
        let listener = it.network.listen(any_port()).unwrap();
        let address = listener.local_address().unwrap();
        assert_eq!(it.network.listen(address).err().unwrap().kind(), ErrorKind::AddrInUse);
        assert_eq!(it.network.resolve("127.0.0.1", address.port()).await.unwrap(), [address]);
        // Bound, so that no other test gets the port.
        let deaf =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        deaf.bind(&any_port().into()).unwrap();
        let refused = it.network.connect(deaf.local_addr().unwrap().as_socket().unwrap()).await;
        assert_eq!(refused.err().unwrap().kind(), ErrorKind::ConnectionRefused);
    });
}

#[test]
fn timers_never_fire_early_and_a_dropped_one_is_forgotten() {
    on_all_backends(async |it| {
        let (runtime, start) = (&it.runtime, it.runtime.now());
        assert!(poll_once(runtime.sleep(Duration::MAX)).await.is_none());
        assert_eq!(runtime.until(start + MOMENT, std::future::pending::<()>()).await, None);
        assert!(runtime.now() - start >= MOMENT);
        runtime.sleep_until(start).await;
    });
}

#[test]
fn a_task_starts_after_its_spawner_waits_and_no_queue_starves() {
    on_native_backends(async |it| {
        let (order, done) = (Rc::new(RefCell::new(Vec::new())), Rc::new(Latest::new(0)));
        let is_over = Rc::new(Cell::new(false));
        let (runtime, until) = (it.runtime.clone(), is_over.clone());
        it.runtime.spawn(Priority::Control, async move {
            while !until.get() {
                runtime.yield_if_needed().await;
            }
        });
        for priority in [Priority::Background, Priority::Request, Priority::Control] {
            let (runtime, order, done) = (it.runtime.clone(), order.clone(), done.clone());
            it.runtime.spawn(priority, async move {
                order.borrow_mut().push(priority);
                runtime.sleep(MOMENT).await;
                done.set(done.get() + 1);
            });
        }
        assert!(order.borrow().is_empty());
        done.until(|&count| count == 3).await;
        is_over.set(true);
    });
}

#[test]
fn another_thread_wakes_a_sleeping_executor_every_time() {
    on_native_backends(async |_| {
        let ((ask, asked), (answer, answered)) = (flume::unbounded(), flume::unbounded());
        let echo = move || asked.into_iter().try_for_each(|number: u32| answer.send(number));
        std::thread::spawn(echo);
        for number in 0..500 {
            ask.send(number).unwrap();
            assert_eq!(answered.recv_async().await, Ok(number));
        }
    });
}

#[test]
fn an_executor_that_ends_drops_its_tasks() {
    let held = Rc::new(());
    on_own_executors(async |it| {
        let (held, own) = (held.clone(), it.runtime.clone());
        it.runtime.spawn(Priority::Request, async move {
            own.sleep(Duration::MAX).await;
            drop(held);
        });
        it.runtime.yield_now().await;
    });
    assert_eq!(Rc::strong_count(&held), 1);
    assert!(native::join().is_none());
}

#[test]
fn the_end_of_a_connection_is_seen_though_it_came_with_the_last_bytes() {
    on_all_backends(async |it| {
        let [client, server] = it.connected_pair().await;
        send(&*client, &mut [IoSlice::new(b"last")]).await.unwrap();
        drop(client);
        it.runtime.sleep(MOMENT).await;
        assert_eq!(receive(&*server, 100).await, b"last"[..]);
    });
}

#[test]
fn more_requests_and_events_than_a_ring_holds_all_arrive() {
    on_own_executors(async |it| {
        let (_, file) = it.new_file(Access::Write).await;
        file.allocate(BLOCK).await.unwrap();
        let reads = join_all((0..5000).map(|_| file.read_at(0, BLOCK_BYTES))).await;
        assert!(reads.into_iter().all(|read| read.unwrap().len() == BLOCK_BYTES));

        // Sockets become ready while the completions of abandoned reads fill the ring.
        let [client, server] = it.connected_pair().await;
        for round in 0..3 {
            for _ in 0..5000 {
                poll_once(file.read_at(0, BLOCK_BYTES)).await;
            }
            let sending = async {
                it.runtime.yield_now().await;
                send(&*client, &mut [IoSlice::new(&[round])]).await.unwrap();
            };
            assert_eq!(zip(receive(&*server, 1), sending).await.0, [round][..]);
        }
    });
}

#[test]
fn zero_copy_buffers_are_kept_until_the_kernel_is_done_through_a_move_and_a_close() {
    on_own_executors(async |it| {
        let [mut sender, receiver] = it.connected_pair().await;
        sender.enable_zero_copy().unwrap();
        let (mut in_flight, mut expected) = (Vec::new(), Vec::new());
        for fill in [1, 2] {
            // More than the receiver's socket takes, so that the rest waits in the sender's.
            let bytes = Bytes::from(vec![fill; 1 << 20]);
            let (pieces, zero_copy) = ([bytes], sender.zero_copy().unwrap());
            let count = poll_fn(|cx| zero_copy.poll_send(cx, &pieces)).await.unwrap();
            expected.extend_from_slice(&pieces[0][..count]);
            in_flight.extend(pieces);
            let moved = sender.detach().unwrap();
            drop(sender);
            sender = it.network.adopt(moved).unwrap();
        }
        drop(sender);
        it.runtime.sleep(MOMENT).await;
        assert!(!in_flight[1].is_unique());
        assert!(receive(&*receiver, 3 << 20).await == expected);
        while !in_flight.iter().all(Bytes::is_unique) {
            it.runtime.sleep(MOMENT).await;
        }
    });
}
