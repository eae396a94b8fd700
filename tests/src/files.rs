//! Copies of directories.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

/// Everything under `dir` by relative path, with the contents of files.
pub fn snapshot(dir: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), PathBuf::from(entry.file_name()));
        if path.is_dir() {
            all.extend(snapshot(&path).into_iter().map(|(inner, bytes)| (name.join(inner), bytes)));
        }
        all.insert(name, path.is_file().then(|| fs::read(path).unwrap()));
    }
    all
}

/// Makes `dir` what it was at a [`snapshot`].
pub fn restore(dir: &Path, copy: BTreeMap<PathBuf, Option<Vec<u8>>>) {
    fs::remove_dir_all(dir).unwrap();
    fs::create_dir(dir).unwrap();
    for (path, bytes) in copy {
        let path = dir.join(path);
        bytes.map_or_else(|| fs::create_dir(&path), |it| fs::write(&path, it)).unwrap();
    }
}
