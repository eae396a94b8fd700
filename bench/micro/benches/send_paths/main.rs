//! The CPU that each way of sending a fetch costs, on the same bytes over loopback.
//!
//! The receiver asks for one reply at a time, as a consumer does, and compares it with the source.
//! Each side is one thread on a CPU of its own, and its time includes the kernel's. The disk's
//! interrupts and kernel threads are not counted.

mod paths;

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    thread,
    time::Instant,
};

use cpu_time::ThreadTime;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::paths::{SendPath, Sender, Source};

const REPLY_SIZES: [usize; 2] = [64 << 10, 1 << 20];

/// In seconds per GB.
#[derive(Clone, Copy)]
struct Cost {
    sender: f64,
    receiver: f64,
    elapsed: f64,
}

fn main() -> io::Result<()> {
    // `cargo bench` passes this. `cargo test --bench` does not, and only checks that all works.
    let is_measuring = std::env::args().any(|argument| argument == "--bench");
    // More than the CPU's caches hold.
    let (source_bytes, passes) = if is_measuring { (256 << 20, 5) } else { (4 << 20, 1) };
    let source = Source::create(env!("CARGO_TARGET_TMPDIR").as_ref(), source_bytes)?;
    let cpus = two_cpus()?;

    println!("CPU seconds per GB: the median of {passes} passes, and their range\n");
    println!("| Reply | Path | Sender | Range | Receiver | GB/s |\n|---|---|---|---|---|---|");
    for reply_bytes in REPLY_SIZES {
        let mut costs = SendPath::ALL.map(|path| (path, Vec::new()));
        // In turns, so that a slow spell of the host falls on all alike.
        for _ in 0..passes {
            for (path, costs) in &mut costs {
                costs.push(measure(&source, *path, reply_bytes, cpus)?);
            }
        }
        for (path, costs) in costs {
            let [least, sender, most] = spread(&costs, |it| it.sender);
            let [_, receiver, _] = spread(&costs, |it| it.receiver);
            let [_, elapsed, _] = spread(&costs, |it| it.elapsed);
            let (kib, name, rate) = (reply_bytes >> 10, path.name(), 1.0 / elapsed);
            println!(
                "| {kib} KiB | {name} | {sender:.2} | {least:.2}-{most:.2} | {receiver:.2} | {rate:.2} |"
            );
        }
    }
    Ok(())
}

/// Sends all of `source` once.
fn measure(
    source: &Source,
    path: SendPath,
    reply_bytes: usize,
    [sending_cpu, receiving_cpu]: [usize; 2],
) -> io::Result<Cost> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    let (server, _) = listener.accept()?;
    [&client, &server].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let mut sender = Sender::prepare(source, path, reply_bytes)?;

    let (start, total_bytes) = (Instant::now(), source.bytes().len());
    // Each closes its socket as it ends, so that a failure ends the other too.
    let send = move || {
        for position in (0..total_bytes).step_by(reply_bytes) {
            (&server).read_exact(&mut [0])?;
            sender.send(&server, position..position + reply_bytes)?;
        }
        Ok(())
    };
    let (sender, receiver) = thread::scope(|scope| {
        let sending = scope.spawn(|| cpu_seconds(sending_cpu, send));
        let receiver = cpu_seconds(receiving_cpu, || receive(client, source.bytes(), reply_bytes));
        (sending.join().expect("the sender does not panic"), receiver)
    });
    let (gigabytes, elapsed) = (total_bytes as f64 / 1e9, start.elapsed().as_secs_f64());
    let [sender, receiver, elapsed] = [sender?, receiver?, elapsed].map(|it| it / gigabytes);
    Ok(Cost { sender, receiver, elapsed })
}

fn receive(mut socket: TcpStream, expected: &[u8], reply_bytes: usize) -> io::Result<()> {
    let mut reply = vec![0; reply_bytes];
    for expected in expected.chunks(reply_bytes) {
        socket.write_all(&[0])?;
        socket.read_exact(&mut reply)?;
        if reply != expected {
            return Err(io::Error::other("a reply differs from the source"));
        }
    }
    Ok(())
}

/// Pins this thread, and gives the CPU time of `work`.
fn cpu_seconds(cpu: usize, work: impl FnOnce() -> io::Result<()>) -> io::Result<f64> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)?;
    let start = ThreadTime::try_now()?;
    work()?;
    Ok(start.try_elapsed()?.as_secs_f64())
}

fn two_cpus() -> io::Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    cpus.next().zip(cpus.next()).map(Into::into).ok_or(io::Error::other("this needs two CPUs"))
}

/// The least, the median and the most.
fn spread(costs: &[Cost], figure: impl Fn(&Cost) -> f64) -> [f64; 3] {
    let mut figures = Vec::from_iter(costs.iter().map(figure));
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|index| figures[index])
}
