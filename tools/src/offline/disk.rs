//! A disk that cannot write. It needs neither io_uring nor direct I/O, so a copy of a data
//! directory can be read anywhere.

use std::{
    fs::{self, File},
    future::ready,
    io::{self, Read, Seek},
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use bytes::Bytes;
use ringmill_core::runtime::{Access, Capacity, DirEntry, DirLock, DirectFile, Disk, Io};

pub struct ReadOnlyDisk;

struct ReadOnlyFile(File, PathBuf);

fn reading<T: 'static>(path: &Path, read: impl FnOnce() -> io::Result<T>) -> Io<'static, T> {
    let name = |it: io::Error| io::Error::new(it.kind(), format!("cannot read {path:?}: {it}"));
    Box::pin(ready(read().map_err(name)))
}

fn read_range(mut file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(io::SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes).and(Ok(bytes))
}

/// Declares the methods that would write, lock or wait.
macro_rules! refused {
    ($(fn $name:ident($($argument:ty),*) -> $outcome:ty;)*) => {$(
        fn $name(&self, $(_: $argument),*) -> Io<'static, $outcome> {
            Box::pin(ready(Err(io::ErrorKind::ReadOnlyFilesystem.into())))
        }
    )*};
}

impl Disk for ReadOnlyDisk {
    fn open_direct(&self, path: &Path, _: Access) -> Io<'static, Rc<dyn DirectFile>> {
        reading(path, || Ok(Rc::new(ReadOnlyFile(File::open(path)?, path.to_owned())) as _))
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Io<'static, Vec<u8>> {
        reading(path, || read_range(&File::open(path)?, range))
    }

    fn list(&self, dir: &Path) -> Io<'static, Vec<DirEntry>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let file_bytes = (!path.is_dir()).then(|| path.metadata().map_or(0, |it| it.len()));
            Ok(DirEntry { name, file_bytes })
        };
        reading(dir, || {
            let mut entries = fs::read_dir(dir)?.map(describe).collect::<io::Result<Vec<_>>>()?;
            entries.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(entries)
        })
    }

    fn capacity(&self, _: &Path) -> io::Result<Capacity> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn read_buffer_bytes(&self) -> usize {
        0
    }

    /// Only a writer must wait for the one before it.
    fn wait_for_writers(&self, _: &Path) -> Io<'static, ()> {
        Box::pin(ready(Ok(())))
    }

    refused! {
        fn attach(&Path) -> ();
        fn write_end(&Path, u64, Vec<u8>) -> ();
        fn create_dir(&Path) -> ();
        fn fill_dir(&Path, Vec<(String, Vec<u8>)>) -> ();
        fn make_private(&Path) -> ();
        fn rename(&Path, &Path) -> ();
        fn remove_file(&Path) -> ();
        fn remove_dir(&Path) -> ();
        fn sync_dir(&Path) -> ();
        fn lock_dir(&Path) -> DirLock;
    }
}

impl DirectFile for ReadOnlyFile {
    fn read_at(&self, position: u64, length: usize) -> Io<'_, Bytes> {
        reading(&self.1, || {
            read_range(&self.0, position..position + length as u64).map(Bytes::from)
        })
    }

    fn length(&self) -> Io<'_, u64> {
        reading(&self.1, || Ok(self.0.metadata()?.len()))
    }

    refused! {
        fn write_at(u64, usize, &mut dyn FnMut(&mut [u8])) -> ();
        fn sync() -> ();
        fn allocate(u64) -> ();
        fn truncate(u64) -> ();
    }
}
