//! An object store that is slow, fails, and completes writes whose caller has given up.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Range,
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use ringmill_core::{
    PartitionId,
    runtime::{Io, Priority, Runtime},
    sync::Latest,
};
use ringmill_remote::RemoteStore;

use crate::simulation::log_capture::trace;

/// Several times the brokers' timeout, and than a failover takes.
const LONGEST_DELAY_MS: u64 = 2000;

pub struct Store {
    /// Of a machine that never fails.
    pub(super) runtime: Runtime,
    pub objects: RefCell<BTreeMap<String, Bytes>>,
    /// Those whose objects have changed since the last check.
    pub(super) changed: RefCell<BTreeSet<PartitionId>>,
    /// The writes and deletions that have yet to take effect.
    pub(super) pending: Cell<usize>,
}

/// How one node's requests fare.
#[derive(Clone, Copy, Debug, Default)]
pub enum Health {
    #[default]
    Sound,
    Down,
    Slow,
    /// One request in so many fails: before it has taken effect, after it has, or long before.
    Flaky(u64),
}

/// One node's way to the store.
pub struct Access {
    pub store: Rc<Store>,
    pub health: Cell<Health>,
}

impl Store {
    pub fn new(runtime: Runtime) -> Rc<Store> {
        let (objects, changed, pending) = Default::default();
        Rc::new(Store { runtime, objects, changed, pending })
    }

    /// The rest of each key under `dir`.
    pub fn under(&self, dir: &str) -> Vec<String> {
        let (objects, prefix) = (self.objects.borrow(), format!("{dir}/"));
        let rests = objects.range(prefix.clone()..).map_while(|(key, _)| key.strip_prefix(&prefix));
        rests.map(str::to_owned).collect()
    }

    fn set(&self, key: String, bytes: Option<Bytes>) {
        trace(format_args!("the store {} {key}", if bytes.is_some() { "has" } else { "deletes" }));
        self.changed.borrow_mut().extend(partition_of(&key));
        let mut objects = self.objects.borrow_mut();
        match bytes {
            // Two brokers may make the same claim, or save the same metadata.
            Some(bytes) => assert!(objects.insert(key, bytes.clone()).is_none_or(|it| it == bytes)),
            None => drop(objects.remove(&key)),
        }
    }

    fn span(&self, longest_ms: u64) -> Duration {
        Duration::from_micros(self.runtime.random() % (longest_ms * 1000))
    }
}

pub(super) fn partition_of(key: &str) -> Option<PartitionId> {
    let mut parts = key.strip_prefix("topics/")?.split('/');
    Some(PartitionId { topic: parts.next()?.parse().ok()?, index: parts.next()?.parse().ok()? })
}

impl Access {
    fn request<T: Clone + 'static>(
        &self,
        effect: impl FnOnce(&Store) -> Result<T, io::ErrorKind> + 'static,
    ) -> Io<'static, T> {
        let (store, answer) = (self.store.clone(), Rc::new(Latest::new(None)));
        let quick = || store.span(4);
        // When it takes effect, if ever, and when its caller is told of a failure.
        let (effect_after, failure_after) = match self.health.get() {
            Health::Down => (None, Some(store.span(600))),
            Health::Slow => (Some(store.span(500)), None),
            Health::Flaky(rarity) if store.runtime.random().is_multiple_of(rarity) => {
                let delays = [None, Some(Duration::ZERO), Some(store.span(LONGEST_DELAY_MS))];
                (delays[(store.runtime.random() % 3) as usize], Some(quick()))
            }
            Health::Sound | Health::Flaky(_) => (Some(quick()), None),
        };
        if let Some(delay) = effect_after {
            let (store, answer, way_back) = (store.clone(), answer.clone(), quick());
            store.pending.update(|it| it + 1);
            self.store.runtime.spawn(Priority::Request, async move {
                store.runtime.sleep(delay).await;
                let outcome = effect(&store);
                store.pending.update(|it| it - 1);
                store.runtime.sleep(way_back).await;
                if failure_after.is_none() {
                    answer.set(Some(outcome));
                }
            });
        }
        if let Some(delay) = failure_after {
            let answer = answer.clone();
            self.store.runtime.spawn(Priority::Request, async move {
                store.runtime.sleep(delay).await;
                answer.set(Some(Err(io::ErrorKind::ConnectionReset)));
            });
        }
        Box::pin(async move { Ok(answer.until(Option::is_some).await.expect("it is there")?) })
    }
}

impl RemoteStore for Access {
    fn put(&self, key: String, bytes: Vec<u8>) -> Io<'static, ()> {
        self.request(move |store| {
            store.set(key, Some(bytes.into()));
            Ok(())
        })
    }

    fn get(&self, key: String, range: Option<Range<u64>>) -> Io<'static, Bytes> {
        self.request(move |store| {
            let bytes = store.objects.borrow().get(&key).cloned().ok_or(io::ErrorKind::NotFound)?;
            Ok(range.map_or(bytes.clone(), |it| bytes.slice(it.start as usize..it.end as usize)))
        })
    }

    fn list<'a>(&self, dir: String, found: &'a mut dyn FnMut(String)) -> Io<'a, ()> {
        let names = self.request(move |store| Ok(store.under(&dir)));
        Box::pin(async move { names.await.map(|names| names.into_iter().for_each(found)) })
    }

    fn list_dirs(&self, dir: String) -> Io<'static, Vec<String>> {
        self.request(move |store| {
            let rests = store.under(&dir);
            let names = rests.iter().filter_map(|rest| Some(rest.split_once('/')?.0.to_owned()));
            Ok(Vec::from_iter(BTreeSet::from_iter(names)))
        })
    }

    fn delete(&self, keys: Vec<String>) -> Io<'static, ()> {
        self.request(move |store| {
            keys.into_iter().for_each(|key| store.set(key, None));
            Ok(())
        })
    }
}
