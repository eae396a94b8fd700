//! Opens the store of tiered storage, for a broker or for a command.

use std::{rc::Rc, sync::Arc, time::Duration};

use anyhow::Context;
use ringmill_config::TieringSettings;
use ringmill_core::runtime::native;
use ringmill_remote::{Bucket, CloudStore, RemoteConfig, Sizes, StoreUrl};

const COMMAND_THREADS: usize = 2;
const COMMAND_BUFFER_BYTES: usize = 128 << 20;

/// A directory is created, as a log directory is.
pub fn open(settings: &TieringSettings, threads: usize) -> anyhow::Result<CloudStore> {
    let TieringSettings { url, request_timeout, .. } = settings;
    let created = url.directory().map_or(Ok(()), std::fs::create_dir_all);
    let opened = created.and_then(|()| CloudStore::open(url, *request_timeout, threads));
    opened.with_context(|| format!("cannot open ringmill.remote.url={url}"))
}

/// Runs a command's work on this thread.
pub fn with<T>(
    url: &StoreUrl,
    request_timeout: Duration,
    work: impl AsyncFnOnce(&Bucket) -> T,
) -> anyhow::Result<T> {
    let store = CloudStore::open(url, request_timeout, COMMAND_THREADS);
    let store = store.with_context(|| format!("cannot open {url}"))?;
    let config = RemoteConfig {
        upload_interval: Duration::MAX,
        task_interval: Duration::MAX,
        request_timeout,
        buffer_bytes: COMMAND_BUFFER_BYTES,
        sizes: Sizes::default(),
    };
    let options = native::Options { cpu: None, spin_before_park: Duration::ZERO };
    Ok(native::run(options, async |runtime, _| {
        work(&Bucket::new(runtime, Rc::new(store.clone()), config, Arc::default())).await
    })?)
}
