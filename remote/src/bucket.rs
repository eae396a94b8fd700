//! One shard's requests to the store: how many at once, for how long, and how many there were.

use std::{cell::Cell, io, ops::Range, rc::Rc, sync::Arc};

use bytes::Bytes;
use ringmill_core::{
    runtime::{Io, Runtime},
    sync::Budget,
    throttle::Throttle,
};

use crate::{RemoteConfig, RemoteError, RemoteStore, Throttles};

/// A listing takes one request for each thousand objects.
const TIMEOUTS_FOR_LISTING: u32 = 10;
/// The most that S3 deletes in one request.
const KEYS_PER_DELETION: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Put,
    Get,
    List,
    Delete,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub requests: u64,
    pub errors: u64,
    pub bytes: u64,
}

pub struct Bucket {
    pub runtime: Runtime,
    pub config: RemoteConfig,
    pub throttles: Arc<Throttles>,
    pub(crate) upload_memory: Rc<Budget>,
    pub(crate) download_memory: Rc<Budget>,
    store: Rc<dyn RemoteStore>,
    connections: Rc<Budget>,
    counts: [Cell<Counts>; Operation::ALL.len()],
}

impl Operation {
    pub const ALL: [Operation; 4] =
        [Operation::Put, Operation::Get, Operation::List, Operation::Delete];

    pub fn verb(self) -> &'static str {
        match self {
            Operation::Put => "put",
            Operation::Get => "get",
            Operation::List => "list",
            Operation::Delete => "delete",
        }
    }
}

impl Bucket {
    /// The requests that one shard has open at most.
    pub const CONNECTIONS: usize = 64;

    pub fn new(
        runtime: Runtime,
        store: Rc<dyn RemoteStore>,
        config: RemoteConfig,
        throttles: Arc<Throttles>,
    ) -> Rc<Bucket> {
        Rc::new(Bucket {
            runtime,
            config,
            throttles,
            upload_memory: Budget::new(config.buffer_bytes),
            download_memory: Budget::new(config.buffer_bytes),
            store,
            connections: Budget::new(Bucket::CONNECTIONS),
            counts: Default::default(),
        })
    }

    pub fn counts(&self, operation: Operation) -> Counts {
        self.counts[operation as usize].get()
    }

    pub async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), RemoteError> {
        let size = bytes.len();
        self.request(Operation::Put, key, |key| self.store.put(key, bytes)).await?;
        self.count(Operation::Put, |it| it.bytes += size as u64);
        Ok(())
    }

    pub async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes, RemoteError> {
        let bytes = self.request(Operation::Get, key, |key| self.store.get(key, range)).await?;
        self.count(Operation::Get, |it| it.bytes += bytes.len() as u64);
        Ok(bytes)
    }

    /// The names under `dir` that `parse` knows. Others are not ours, and are left alone.
    pub async fn list<T>(
        &self,
        dir: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>, RemoteError> {
        let mut parsed = Vec::new();
        let found = &mut |name: String| parsed.extend(parse(&name));
        self.request(Operation::List, dir, |dir| self.store.list(dir, found)).await?;
        Ok(parsed)
    }

    pub async fn list_dirs<T: std::str::FromStr + Ord>(
        &self,
        dir: &str,
    ) -> Result<Vec<T>, RemoteError> {
        let names = self.request(Operation::List, dir, |dir| self.store.list_dirs(dir)).await?;
        let mut parsed = Vec::from_iter(names.iter().filter_map(|name| name.parse().ok()));
        parsed.sort();
        Ok(parsed)
    }

    pub async fn delete(&self, keys: impl IntoIterator<Item = String>) -> Result<(), RemoteError> {
        let mut keys = keys.into_iter().peekable();
        while let Some(first) = keys.peek().cloned() {
            let some = keys.by_ref().take(KEYS_PER_DELETION).collect();
            self.request(Operation::Delete, &first, |_| self.store.delete(some)).await?;
        }
        Ok(())
    }

    /// Waits until `throttle` allows more, and then spends `bytes` of it.
    pub(crate) async fn pace(&self, throttle: &Throttle, bytes: usize) {
        while let Some(release) = throttle.holds_until(self.runtime.now()) {
            self.runtime.sleep_until(release).await;
        }
        throttle.spend(bytes, self.runtime.now());
    }

    async fn request<'a, T>(
        &self,
        operation: Operation,
        key: &str,
        send: impl FnOnce(String) -> Io<'a, T>,
    ) -> Result<T, RemoteError> {
        let _connection = self.connections.acquire(1).await;
        self.count(operation, |it| it.requests += 1);
        let factor = if operation == Operation::List { TIMEOUTS_FOR_LISTING } else { 1 };
        let deadline = self.runtime.now() + self.config.request_timeout * factor;
        let outcome = self.runtime.until(deadline, send(key.to_owned())).await;
        outcome.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())).map_err(|cause| {
            // The store has answered. A reader that is behind a deletion meets this.
            if operation == Operation::Get && cause.kind() == io::ErrorKind::NotFound {
                return RemoteError::Missing(key.to_owned());
            }
            self.count(operation, |it| it.errors += 1);
            RemoteError::Store { verb: operation.verb(), key: key.to_owned(), cause }
        })
    }

    pub(crate) fn count(&self, operation: Operation, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.counts(operation);
        change(&mut counts);
        self.counts[operation as usize].set(counts);
    }
}
