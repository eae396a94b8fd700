//! The seam to an object store. The simulator has one of its own.

mod cloud;
mod location;

use std::ops::Range;

use bytes::Bytes;
use ringmill_core::runtime::Io;

pub use self::{cloud::CloudStore, location::StoreUrl};

/// A read or a listing sees every write that completed before it began. A write that fails, or is
/// dropped, may still take effect at any later time, and then as a whole.
pub trait RemoteStore {
    fn put(&self, key: String, bytes: Vec<u8>) -> Io<'static, ()>;
    /// Fails with [`std::io::ErrorKind::NotFound`] if there is no such object.
    fn get(&self, key: String, range: Option<Range<u64>>) -> Io<'static, Bytes>;
    /// Gives the last part of each key under `dir`, in any order, and keeps only a few at a time.
    fn list<'a>(&self, dir: String, found: &'a mut dyn FnMut(String)) -> Io<'a, ()>;
    /// The names of the directories right under `dir`.
    fn list_dirs(&self, dir: String) -> Io<'static, Vec<String>>;
    /// An object that is missing is no error.
    fn delete(&self, keys: Vec<String>) -> Io<'static, ()>;
}
