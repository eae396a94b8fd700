//! A disk that repeats the changes to small files and directories that find no room.

use std::{io, ops::Range, path::Path, rc::Rc};

use ringmill_core::runtime::{Access, Capacity, DirEntry, DirLock, DirectFile, Disk, Io, Runtime};

use super::{Reserve, WriteKind};

/// Direct files are left as they are: their writers repeat from the cache, which saves a copy.
pub struct GuardedDisk {
    pub runtime: Runtime,
    pub reserves: Vec<Reserve>,
}

impl GuardedDisk {
    fn retrying(
        &self,
        path: &Path,
        change: impl Fn(&dyn Disk, &Path) -> Io<'static, ()> + 'static,
    ) -> Io<'static, ()> {
        let Some(reserve) = self.reserves.iter().find(|it| path.starts_with(&it.0.root)) else {
            return change(self.runtime.disk(), path);
        };
        let (runtime, reserve, path) = (self.runtime.clone(), reserve.clone(), path.to_owned());
        Box::pin(async move {
            while let Err(error) = change(runtime.disk(), &path).await {
                reserve.make_room(&runtime, WriteKind::Metadata, error).await?;
            }
            Ok(())
        })
    }
}

impl Disk for GuardedDisk {
    fn attach(&self, dir: &Path) -> Io<'static, ()> {
        self.retrying(dir, |disk, dir| disk.attach(dir))
    }

    fn write_end(&self, path: &Path, position: u64, bytes: Vec<u8>) -> Io<'static, ()> {
        self.retrying(path, move |disk, path| disk.write_end(path, position, bytes.clone()))
    }

    fn create_dir(&self, path: &Path) -> Io<'static, ()> {
        self.retrying(path, |disk, path| disk.create_dir(path))
    }

    fn fill_dir(&self, path: &Path, files: Vec<(String, Vec<u8>)>) -> Io<'static, ()> {
        self.retrying(path, move |disk, path| disk.fill_dir(path, files.clone()))
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<'static, ()> {
        let to = to.to_owned();
        self.retrying(from, move |disk, from| disk.rename(from, &to))
    }

    fn open_direct(&self, path: &Path, access: Access) -> Io<'static, Rc<dyn DirectFile>> {
        self.runtime.disk().open_direct(path, access)
    }

    fn wait_for_writers(&self, path: &Path) -> Io<'static, ()> {
        self.runtime.disk().wait_for_writers(path)
    }

    fn read(&self, path: &Path, range: Range<u64>) -> Io<'static, Vec<u8>> {
        self.runtime.disk().read(path, range)
    }

    fn make_private(&self, dir: &Path) -> Io<'static, ()> {
        self.runtime.disk().make_private(dir)
    }

    fn list(&self, dir: &Path) -> Io<'static, Vec<DirEntry>> {
        self.runtime.disk().list(dir)
    }

    fn remove_file(&self, path: &Path) -> Io<'static, ()> {
        self.runtime.disk().remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> Io<'static, ()> {
        self.runtime.disk().remove_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> Io<'static, ()> {
        self.runtime.disk().sync_dir(path)
    }

    fn lock_dir(&self, path: &Path) -> Io<'static, DirLock> {
        self.runtime.disk().lock_dir(path)
    }

    fn capacity(&self, dir: &Path) -> io::Result<Capacity> {
        self.runtime.disk().capacity(dir)
    }

    fn read_buffer_bytes(&self) -> usize {
        self.runtime.disk().read_buffer_bytes()
    }
}
