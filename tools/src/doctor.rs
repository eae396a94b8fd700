//! `ringmill doctor`: what a broker with these settings would find on this host.

use std::{
    fs::{self, File},
    io,
    net::TcpListener,
    os::unix::fs::FileExt,
    path::Path,
    time::{Duration, Instant},
};

use futures_lite::future::block_on;
use ringmill_broker::node;
use ringmill_config::{Address, HttpListener, Settings, TieringSettings};
use ringmill_core::runtime::{
    BLOCK_BYTES,
    host::Host,
    native::{self, Backend},
};
use ringmill_remote::cluster;
use serde_json::json;

use crate::{
    bucket,
    failure::{self, Exit},
    offline,
    output::Output,
    serve,
};

const RECOMMENDED_OPEN_FILES: u64 = 65_536;

const SLOW_FSYNC: Duration = Duration::from_millis(5);
const TIMED_FSYNCS: usize = 9;
/// By the magic numbers of `statfs`.
const VOLATILE_FILE_SYSTEMS: [(u32, &str); 3] = [
    (0x0102_1994, "tmpfs, which a reboot empties"),
    (0x8584_58f6, "ramfs, which a reboot empties"),
    (0x794c_7630, "an overlay, which goes with its container"),
];

#[derive(clap::Args)]
#[group(id = "doctor")]
pub struct Arguments {
    #[command(flatten)]
    settings: serve::Arguments,
    #[command(flatten)]
    output: Output,
}

enum Finding {
    Good(String),
    /// A broker starts, and is worse off.
    Warning(String),
    /// A broker does not start, or takes no records.
    Failure(String),
}

use Finding::{Failure, Good, Warning};

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut findings = vec![("io_uring", backend())];
    match arguments.settings.load() {
        Ok((settings, notices)) => {
            findings.push(("settings", Good("valid".to_owned())));
            findings.extend(notices.into_iter().map(|notice| ("settings", Warning(notice))));
            findings.extend(resources(&settings, &Host::probe()?));
            findings.extend(
                settings
                    .storage
                    .dirs()
                    .flat_map(|dir| data_directory(dir, settings.storage.min_free_bytes)),
            );
            let wrong_dirs = block_on(node::check_dirs(offline::DISK, &settings));
            findings.extend(wrong_dirs.iter().map(|it| ("its contents", Failure(it.to_string()))));
            findings.extend(settings.tiering.as_ref().map(|it| ("bucket", bucket(&settings, it))));
            let listeners = settings.listeners.iter().chain(&settings.cluster.controller_listeners);
            findings.extend(listeners.map(|listener| ("listener", port(&listener.bind))));
            if let HttpListener::Chosen(address) = &settings.http_listener {
                findings.push(("listener", port(address)));
            }
        }
        Err(error) => {
            findings.extend(failure::lines(&error).into_iter().map(|it| ("settings", Failure(it))))
        }
    }
    let rows = findings.iter().map(|(check, finding)| {
        let (status, text) = match finding {
            Good(text) => ("ok", text),
            Warning(text) => ("warning", text),
            Failure(text) => ("failure", text),
        };
        // Scripts select a row of the JSON by this name.
        let is_renamed = *check == "data directory" && !arguments.output.json;
        let check = if is_renamed { "log directory" } else { check };
        json!({"check": check, "status": status, "finding": text})
    });
    arguments.output.show(Vec::from_iter(rows))?;
    match findings.iter().any(|(_, finding)| matches!(finding, Failure(_))) {
        true => {
            Err(Exit::Unhealthy.because("a broker cannot work here until each failure is fixed"))
        }
        false => Ok(()),
    }
}

fn backend() -> Finding {
    match Backend::chosen() {
        Ok(Backend::Uring) => Good("allowed".to_owned()),
        Ok(epoll) => {
            Warning(epoll.notice().unwrap_or("RINGMILL_BACKEND asks for epoll".to_owned()))
        }
        Err(error) => Failure(error.to_string()),
    }
}

fn resources(settings: &Settings, host: &Host) -> [(&'static str, Finding); 3] {
    let (cpus, files) = (host.cpus, host.max_open_files);
    let budget = settings.clone().fit_memory(host.memory_bytes);
    let shards = settings.shard_count(cpus, budget);
    let cores = match shards > cpus {
        true => Warning(format!("{shards} shards share {cpus}; lower or remove ringmill.shards")),
        false => Good(format!("{cpus}, of which shards take {shards}")),
    };
    let mib = budget >> 20;
    let memory = if settings.storage.cache_bytes.is_some_and(|bytes| bytes > budget / 2) {
        Warning(format!("the cache takes over half of {mib} MiB; lower ringmill.cache.bytes"))
    } else if budget / (shards as u64) < ringmill_config::MEMORY_FOR_SHARD {
        Warning(format!("{mib} MiB; give each shard 256 MiB, or lower ringmill.shards"))
    } else {
        Good(format!("{mib} MiB"))
    };
    let open_files = match node::shard_builders(settings.clone(), host.clone()) {
        Err(error) => Failure(error.to_string()),
        Ok(_) if files < RECOMMENDED_OPEN_FILES => Warning(format!(
            "{files} for segments and connections together; \
             raise it to {RECOMMENDED_OPEN_FILES} with `ulimit -n` or LimitNOFILE"
        )),
        Ok(_) => Good(files.to_string()),
    };
    [("cores", cores), ("memory", memory), ("open files", open_files)]
}

/// A directory that is not there yet is checked where it would be created.
fn data_directory(dir: &Path, min_free_bytes: u64) -> Vec<(&'static str, Finding)> {
    let existing = dir.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
    // Under a name of its own, since a broker may be running here.
    let probe = existing.join(format!(".ringmill-doctor-{}", std::process::id()));
    let examine = || -> io::Result<_> {
        let direct_io = match native::has_direct_io(&probe)? {
            true => Good("allowed".to_owned()),
            false => {
                Warning("refused, so files use the page cache; ext4 and XFS take it".to_owned())
            }
        };
        let timed = time_fsyncs(&probe);
        fs::remove_file(&probe)?;
        Ok(vec![
            ("data directory", file_system(dir, existing)?),
            ("direct I/O", direct_io),
            ("free space", free_space(existing, min_free_bytes)?),
            ("sync", timed?),
        ])
    };
    examine().unwrap_or_else(|error| {
        let advice = "give it to the broker's user, or set log.dirs to another directory";
        vec![(
            "data directory",
            Failure(format!("cannot write in {existing:?}: {error}; {advice}")),
        )]
    })
}

fn file_system(dir: &Path, existing: &Path) -> io::Result<Finding> {
    let magic = rustix::fs::statfs(existing)?.f_type as u32;
    Ok(match VOLATILE_FILE_SYSTEMS.iter().find(|(volatile, _)| *volatile == magic) {
        Some((_, kind)) => Warning(format!("{dir:?} is on {kind}; put log.dirs on a disk")),
        None => Good(format!("{dir:?} is writable")),
    })
}

fn free_space(dir: &Path, min_free_bytes: u64) -> io::Result<Finding> {
    let stats = rustix::fs::statvfs(dir)?;
    let free_bytes = stats.f_bavail.saturating_mul(stats.f_frsize);
    let mib = free_bytes >> 20;
    Ok(if free_bytes <= min_free_bytes {
        Failure(format!(
            "{mib} MiB, under ringmill.min.free.bytes, so writes are refused; free some"
        ))
    } else if stats.f_bavail < stats.f_blocks / 10 {
        Warning(format!("{mib} MiB, under a tenth of the disk; free some, or shorten retention"))
    } else {
        Good(format!("{mib} MiB"))
    })
}

/// A commit is an fsynced overwrite, and so is each of these but the first.
fn time_fsyncs(probe: &Path) -> io::Result<Finding> {
    let file = File::create(probe)?;
    let time = |_| {
        let start = Instant::now();
        file.write_all_at(&[1; BLOCK_BYTES], 0).and_then(|()| file.sync_data())?;
        Ok(start.elapsed())
    };
    let mut times = (0..TIMED_FSYNCS).map(time).collect::<io::Result<Vec<_>>>()?;
    times.sort();
    Ok(match times[TIMED_FSYNCS / 2] {
        median if median > SLOW_FSYNC => Warning(format!(
            "{median:.1?}, which each acknowledgement waits for; \
             use a faster disk, or ringmill.durability=write with three replicas"
        )),
        median => Good(format!("{median:.1?}")),
    })
}

fn bucket(settings: &Settings, tiering: &TieringSettings) -> Finding {
    let TieringSettings { url, restores, request_timeout, .. } = tiering;
    if url.directory().is_some_and(|dir| !dir.exists()) && !restores {
        return Warning(format!("{url} is not there, and a broker would create it"));
    }
    let began = Instant::now();
    let listing = match bucket::with(url, *request_timeout, cluster::try_out) {
        Ok(Ok(listing)) => listing,
        Ok(Err(error)) => return Failure(format!("{url}: {error}")),
        Err(error) => return Failure(format!("{error:#}")),
    };
    let works = format!("{url} has taken five requests in {:.0?}", began.elapsed());
    let own = block_on(node::stored_cluster_id(offline::DISK, settings));
    match listing.owner(own.unwrap_or_default()).map(|it| it.cluster) {
        owner if owner.is_some() && owner == own => Good(format!("{works}, and is this cluster's")),
        Some(owner) if *restores && listing.newest_metadata().is_some() => {
            Good(format!("{works}, and has cluster {owner} to restore"))
        }
        _ if *restores => Failure(format!("{url} has no cluster to restore")),
        None if own.is_some() => Warning(format!(
            "{works}, and no cluster has claimed it; if this one has tiered topics, their records \
             are under another prefix"
        )),
        None => Good(format!("{works}, and no cluster has claimed it")),
        Some(owner) if own.is_none() => Warning(format!(
            "{works}, and is cluster {owner}'s; a node of any other is refused, unless it \
             restores that cluster with ringmill.remote.restore=true"
        )),
        Some(owner) => Failure(format!(
            "{url} belongs to cluster {owner}; choose another prefix, or stop this cluster if that \
             one was restored from it"
        )),
    }
}

fn port(address: &Address) -> Finding {
    let host = if address.host.is_empty() { "0.0.0.0" } else { &address.host };
    match TcpListener::bind((host, address.port)) {
        Ok(_) => Good(format!("{address} is free")),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            Warning(format!("{address} is in use; unless that is this broker, choose another port"))
        }
        Err(error) => {
            Failure(format!("cannot listen on {address}: {error}; choose another address"))
        }
    }
}
