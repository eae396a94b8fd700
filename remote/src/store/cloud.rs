//! The real stores. The `object_store` crate needs tokio, so they run on threads of their own.

use std::{error::Error as _, io, iter, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::{
    ClientConfigKey, Error, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use ringmill_core::runtime::Io;
use tokio::{
    runtime::{Builder, Runtime},
    sync::mpsc,
};

use super::{
    RemoteStore, StoreUrl,
    location::{Cloud, Place},
};

/// Callers try again themselves. This only spares them a connection that was closed while idle.
const RETRIES: usize = 2;
const NAMES_PER_CHUNK: usize = 500;

/// Any thread may use a clone.
#[derive(Clone)]
pub struct CloudStore {
    store: Arc<dyn ObjectStore>,
    threads: Arc<Runtime>,
}

impl CloudStore {
    /// Sends no request. The threads may use the CPUs that the calling one may.
    pub fn open(url: &StoreUrl, timeout: Duration, threads: usize) -> io::Result<CloudStore> {
        #[allow(
            deprecated,
            reason = "the provider with post-quantum key exchange is slow to build"
        )]
        let provider = rustls::crypto::ring::default_provider();
        // An error says that there is one already.
        _ = provider.install_default();
        let store: Arc<dyn ObjectStore> = match &url.place {
            Place::Directory(path) => {
                let files = LocalFileSystem::new_with_prefix(path)?;
                Arc::new(files.with_fsync(true).with_automatic_cleanup(true))
            }
            Place::Cloud { cloud, bucket, prefix } => {
                Arc::new(PrefixStore::new(connect(*cloud, bucket, timeout)?, prefix.clone()))
            }
        };
        let mut builder = Builder::new_multi_thread();
        let threads = builder.worker_threads(threads).thread_name("remote").enable_all().build()?;
        Ok(CloudStore { store, threads: Arc::new(threads) })
    }

    /// Dropping the result ends the request.
    fn run<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        request: impl FnOnce(Arc<dyn ObjectStore>) -> F,
    ) -> Io<'static, T> {
        let (task, outcome) = request(self.store.clone()).remote_handle();
        self.threads.spawn(task);
        Box::pin(async { outcome.await.map_err(with_root_cause) })
    }
}

fn connect(cloud: Cloud, bucket: &str, timeout: Duration) -> Result<Box<dyn ObjectStore>, Error> {
    let retry = RetryConfig { max_retries: RETRIES, retry_timeout: timeout, ..Default::default() };
    let (key, timeout) = (ClientConfigKey::Timeout, format!("{}ms", timeout.as_millis()));
    Ok(match cloud {
        Cloud::Amazon => {
            let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
            Box::new(builder.with_config(AmazonS3ConfigKey::Client(key), timeout).build()?)
        }
        Cloud::Google => {
            let builder =
                GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry);
            Box::new(builder.with_config(GoogleConfigKey::Client(key), timeout).build()?)
        }
        Cloud::Azure => {
            let builder =
                MicrosoftAzureBuilder::from_env().with_container_name(bucket).with_retry(retry);
            Box::new(builder.with_config(AzureConfigKey::Client(key), timeout).build()?)
        }
    })
}

/// The crate's text leaves out why a connection has failed.
fn with_root_cause(error: Error) -> io::Error {
    let error = io::Error::from(error);
    let root = iter::successors(error.source(), |&it| it.source()).last().map(|it| it.to_string());
    match root.filter(|root| !error.to_string().contains(root)) {
        Some(root) => io::Error::new(error.kind(), format!("{error}: {root}")),
        None => error,
    }
}

fn last_part(path: &Path) -> String {
    path.filename().unwrap_or_default().to_owned()
}

impl RemoteStore for CloudStore {
    fn put(&self, key: String, bytes: Vec<u8>) -> Io<'static, ()> {
        self.run(async move |store| store.put(&key.into(), bytes.into()).await.map(drop))
    }

    fn get(&self, key: String, range: Option<Range<u64>>) -> Io<'static, Bytes> {
        self.run(async move |store| match range {
            Some(range) => store.get_range(&key.into(), range).await,
            None => store.get(&key.into()).await?.bytes().await,
        })
    }

    fn list<'a>(&self, dir: String, found: &'a mut dyn FnMut(String)) -> Io<'a, ()> {
        let (sender, mut receiver) = mpsc::channel(1);
        let listing = self.run(async move |store| {
            let names = store.list(Some(&dir.into())).map_ok(|it| last_part(&it.location));
            let mut chunks = names.try_chunks(NAMES_PER_CHUNK);
            while let Some(chunk) = chunks.try_next().await.map_err(|it| it.1)? {
                _ = sender.send(chunk).await;
            }
            Ok(())
        });
        Box::pin(async move {
            while let Some(chunk) = receiver.recv().await {
                chunk.into_iter().for_each(&mut *found);
            }
            listing.await
        })
    }

    fn list_dirs(&self, dir: String) -> Io<'static, Vec<String>> {
        self.run(async move |store| {
            let listing = store.list_with_delimiter(Some(&dir.into())).await?;
            Ok(listing.common_prefixes.iter().map(last_part).collect())
        })
    }

    fn delete(&self, keys: Vec<String>) -> Io<'static, ()> {
        self.run(async move |store| {
            let paths = stream::iter(keys).map(|key| Ok(Path::from(key)));
            let mut outcomes = store.delete_stream(paths.boxed());
            while let Some(outcome) = outcomes.next().await {
                if !matches!(outcome, Err(Error::NotFound { .. })) {
                    outcome?;
                }
            }
            Ok(())
        })
    }
}
