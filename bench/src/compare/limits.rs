//! What the disk and the loopback interface can do without a broker.

use std::{
    fs::File,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::{FileExt, OpenOptionsExt},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use memmap2::{Advice, MmapMut};
use ringmill_core::runtime::BLOCK_BYTES;
use rustix::{
    fs::{FallocateFlags, OFlags},
    thread::sched_setaffinity,
};

use super::{
    Harness,
    host::Host,
    placement::{Placement, cpu_set},
    results::Figure,
    row::{Part, Row},
};

const DISK_WRITE_BYTES: usize = 8 << 20;
/// The disk must be calm for its rate, and waiting for that before every run would take longer
/// than the runs.
const DISK_RATE_LIFETIME: Duration = Duration::from_secs(180);
const DISK_TRIALS: usize = 3;
const SYNCS: usize = 201;
const LOOPBACK_WRITE_BYTES: usize = 1 << 20;

/// The limit that `row` can run into.
pub fn measure(harness: &Harness<'_>, row: Row) -> anyhow::Result<Option<(Figure, f64)>> {
    let time = Duration::from_millis(if harness.options.quick { 50 } else { 600 });
    harness.host.sync()?;
    Ok(Some(match row {
        _ if !matches!(row.part(), Part::Single | Part::Cluster) => return Ok(None),
        Row::JavaProduce | Row::JavaRead | Row::ClusterKeyed => return Ok(None),
        Row::Read | Row::TlsRead | Row::Drain | Row::FanOut => {
            (Figure::LoopbackBytesPerSecond, loopback_rate(&harness.placement, time)?)
        }
        Row::Paced | Row::OfferedLoad | Row::ClusterPaced => {
            (Figure::DiskSyncMs, sync_time(harness.host)?.as_secs_f64() * 1e3)
        }
        _ => (Figure::DiskBytesPerSecond, recent_disk_rate(harness, time)?),
    }))
}

fn recent_disk_rate(harness: &Harness<'_>, time: Duration) -> anyhow::Result<f64> {
    if let Some((rate, _)) =
        harness.disk_rate.get().filter(|it| it.1.elapsed() < DISK_RATE_LIFETIME)
    {
        return Ok(rate);
    }
    if !harness.options.quick {
        harness.host.await_idle_disk()?;
    }
    let max_bytes = harness.options.bound(Row::Bulk).max_bytes;
    // The best, since a stall here would make a target easier to meet.
    let mut rate: f64 = 0.0;
    for _ in 0..DISK_TRIALS {
        rate = rate.max(disk_rate(harness.host, time, max_bytes)?);
    }
    harness.disk_rate.set(Some((rate, Instant::now())));
    Ok(rate)
}

/// Bytes a second, for 8 MiB direct writes with a sync after each.
fn disk_rate(host: &Host, time: Duration, max_bytes: u64) -> anyhow::Result<f64> {
    let (file, buffer) = (direct_file(host)?, random_pages(DISK_WRITE_BYTES)?);
    rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, max_bytes)?;
    let (start, mut written) = (Instant::now(), 0);
    while written < max_bytes && start.elapsed() < time {
        file.write_all_at(&buffer, written)?;
        file.sync_data()?;
        written += DISK_WRITE_BYTES as u64;
    }
    Ok(written as f64 / start.elapsed().as_secs_f64())
}

/// The median, for a direct overwrite of one block and its sync.
fn sync_time(host: &Host) -> anyhow::Result<Duration> {
    let (file, buffer) = (direct_file(host)?, random_pages(BLOCK_BYTES)?);
    let mut times = Vec::new();
    for _ in 0..SYNCS {
        let start = Instant::now();
        file.write_all_at(&buffer, 0)?;
        file.sync_data()?;
        times.push(start.elapsed());
    }
    Ok(*times.select_nth_unstable(SYNCS / 2).1)
}

/// Bytes a second, from the brokers' core to the load's.
fn loopback_rate(placement: &Placement, time: Duration) -> anyhow::Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    let (mut receiver, cpus, start) =
        (listener.accept()?.0, cpu_set(&placement.brokers), Instant::now());
    let sending = thread::spawn(move || {
        sched_setaffinity(None, &cpus)?;
        let buffer = vec![1; LOOPBACK_WRITE_BYTES];
        while start.elapsed() < time {
            sender.write_all(&buffer)?;
        }
        anyhow::Ok(())
    });
    let (mut buffer, mut received) = (vec![0; LOOPBACK_WRITE_BYTES], 0);
    while let count @ 1.. = receiver.read(&mut buffer)? {
        received += count;
    }
    let seconds = start.elapsed().as_secs_f64();
    sending.join().expect("the sender does not panic")?;
    Ok(received as f64 / seconds)
}

/// It has no name, so it goes when it is closed.
pub fn direct_file(host: &Host) -> anyhow::Result<File> {
    let (path, direct) = (host.dir().join("direct"), OFlags::DIRECT.bits() as i32);
    let file = File::options().write(true).create_new(true).custom_flags(direct).open(&path);
    let file = file.context("the directory does not take direct writes")?;
    std::fs::remove_file(&path)?;
    Ok(file)
}

/// Aligned, as a direct write needs, and in huge pages, from which a disk can be twice as fast.
pub fn random_pages(bytes: usize) -> anyhow::Result<MmapMut> {
    let mut pages = MmapMut::map_anon(bytes)?;
    // A kernel without huge pages refuses.
    let _ = pages.advise(Advice::HugePage);
    fastrand::fill(&mut pages);
    Ok(pages)
}
