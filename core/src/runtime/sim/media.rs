//! What a simulated disk holds: for each file and directory, what is synced and what is not yet.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io,
    path::{Component, Path},
    rc::Rc,
};

use fastrand::Rng;

use crate::runtime::BLOCK_BYTES;

/// The unit that is written whole or not at all.
const SECTOR_BYTES: usize = 512;

/// In place of a change's number: it is synced, and only waits in line behind changes that are not.
const CERTAIN: u64 = u64::MAX;

pub type SharedFile = Rc<RefCell<File>>;
pub type SharedDir = Rc<RefCell<Dir>>;

#[derive(Clone)]
pub enum Node {
    File(SharedFile),
    Dir(SharedDir),
}

#[derive(Clone)]
pub enum FileChange {
    Write(usize, Rc<[u8]>),
    SetLength(usize),
}

#[derive(Default)]
pub struct File {
    pub contents: Vec<u8>,
    synced: Vec<u8>,
    /// Numbered, so that a sync covers only what had completed when it began.
    unsynced: Vec<(u64, FileChange)>,
    changes: u64,
}

/// An unoptimized `Vec::resize` writes byte by byte.
fn resize(contents: &mut Vec<u8>, length: usize) {
    contents.truncate(length);
    contents.extend_from_slice(&vec![0; length - contents.len()]);
}

impl FileChange {
    fn apply(&self, contents: &mut Vec<u8>) {
        match self {
            FileChange::SetLength(length) => resize(contents, *length),
            FileChange::Write(position, bytes) => {
                let end = position + bytes.len();
                if contents.len() < end {
                    resize(contents, end);
                }
                contents[*position..end].copy_from_slice(bytes);
            }
        }
    }

    /// The least length of the file afterwards.
    pub fn end(&self) -> usize {
        match self {
            FileChange::Write(position, bytes) => position + bytes.len(),
            FileChange::SetLength(length) => *length,
        }
    }

    /// What is left of an interrupted change: all of it, none of it, or some of its sectors.
    pub fn tear(&self, rng: &mut Rng) -> Vec<FileChange> {
        match (rng.u8(..3), self) {
            (0, _) => Vec::new(),
            (1, FileChange::Write(position, bytes)) => {
                let end = position + bytes.len();
                let sectors = (position / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES))
                    .map(|sector| sector * SECTOR_BYTES);
                let piece = |start: usize| {
                    let (from, to) = (start.max(*position), (start + SECTOR_BYTES).min(end));
                    FileChange::Write(from, bytes[from - position..to - position].into())
                };
                let loss_in = rng.u8(2..20);
                sectors.filter(|_| rng.u8(..loss_in) != 0).map(piece).collect()
            }
            _ => vec![self.clone()],
        }
    }
}

impl File {
    pub fn synced(contents: Vec<u8>) -> File {
        File { synced: contents.clone(), contents, ..File::default() }
    }

    pub fn change(&mut self, change: FileChange) {
        change.apply(&mut self.contents);
        self.unsynced.push((self.changes, change));
        self.changes += 1;
    }

    /// A write that is synced by itself, as `O_DSYNC` promises: earlier ones stay at risk.
    pub fn change_synced(&mut self, change: FileChange) {
        change.apply(&mut self.contents);
        if self.unsynced.is_empty() {
            change.apply(&mut self.synced);
        } else {
            self.unsynced.push((CERTAIN, change));
        }
    }

    /// The argument for a later [`File::sync`].
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn sync(&mut self, changes: u64) {
        let is_covered = |(number, _): &&(u64, _)| *number < changes || *number == CERTAIN;
        let covered = self.unsynced.iter().take_while(is_covered).count();
        self.unsynced.drain(..covered).for_each(|(_, change)| change.apply(&mut self.synced));
    }

    /// After a failed sync, Linux takes the cached pages for clean: they are read, but never written.
    pub fn abandon_writes(&mut self) {
        self.unsynced.retain(|it| it.0 == CERTAIN || matches!(it.1, FileChange::SetLength(_)));
    }

    pub fn flip(&mut self, position: usize, mask: u8) -> bool {
        self.synced.get_mut(position).into_iter().for_each(|byte| *byte ^= mask);
        self.contents.get_mut(position).map(|byte| *byte ^= mask).is_some()
    }

    fn lose_power(&mut self, rng: &mut Rng) {
        for (number, change) in self.unsynced.drain(..) {
            let kept = if number == CERTAIN { vec![change] } else { change.tear(rng) };
            kept.iter().for_each(|piece| piece.apply(&mut self.synced));
        }
        self.contents.clone_from(&self.synced);
    }
}

/// Names to set or remove together.
pub type DirChange = Vec<(String, Option<Node>)>;

#[derive(Default)]
pub struct Dir {
    pub entries: BTreeMap<String, Node>,
    synced: BTreeMap<String, Node>,
    unsynced: Vec<DirChange>,
}

fn apply(change: &DirChange, entries: &mut BTreeMap<String, Node>) {
    for (name, node) in change {
        match node {
            Some(node) => entries.insert(name.clone(), node.clone()),
            None => entries.remove(name),
        };
    }
}

impl Dir {
    pub fn change(&mut self, change: DirChange) {
        apply(&change, &mut self.entries);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| apply(&change, &mut self.synced));
    }

    /// Sets or removes a name for good, whatever changes of it are not yet synced.
    pub fn force(&mut self, name: String, node: Option<Node>) {
        self.unsynced.iter_mut().for_each(|change| change.retain(|it| it.0 != name));
        let change = vec![(name, node)];
        apply(&change, &mut self.entries);
        apply(&change, &mut self.synced);
    }

    /// Each file below this directory, which is at `path`.
    pub fn walk(&self, path: &Path, visit: &mut dyn FnMut(&Path, &File)) {
        for (name, node) in &self.entries {
            match node {
                Node::File(file) => visit(&path.join(name), &file.borrow()),
                Node::Dir(dir) => dir.borrow().walk(&path.join(name), visit),
            }
        }
    }

    /// The blocks that it and all below it take.
    pub fn blocks(&self) -> usize {
        let blocks = |node: &Node| match node {
            Node::File(file) => file.borrow().contents.len().div_ceil(BLOCK_BYTES),
            Node::Dir(dir) => dir.borrow().blocks(),
        };
        1 + self.entries.values().map(blocks).sum::<usize>()
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        self.unsynced.retain(|_| rng.bool());
        self.sync();
        self.entries.clone_from(&self.synced);
        for node in self.entries.values() {
            match node {
                Node::File(file) => file.borrow_mut().lose_power(rng),
                Node::Dir(dir) => dir.borrow_mut().lose_power(rng),
            }
        }
    }
}

pub fn error(kind: io::ErrorKind, path: &Path) -> io::Error {
    io::Error::new(kind, format!("{path:?}: {kind}"))
}

pub fn find(root: &SharedDir, path: &Path) -> io::Result<Node> {
    let mut node = Node::Dir(root.clone());
    for component in path.components() {
        let Component::Normal(name) = component else { continue };
        let Node::Dir(dir) = node else { return Err(error(io::ErrorKind::NotADirectory, path)) };
        let child = dir.borrow().entries.get(&*name.to_string_lossy()).cloned();
        node = child.ok_or_else(|| error(io::ErrorKind::NotFound, path))?;
    }
    Ok(node)
}

pub fn find_file(root: &SharedDir, path: &Path) -> io::Result<SharedFile> {
    match find(root, path)? {
        Node::File(file) => Ok(file),
        Node::Dir(_) => Err(error(io::ErrorKind::IsADirectory, path)),
    }
}

pub fn find_dir(root: &SharedDir, path: &Path) -> io::Result<SharedDir> {
    match find(root, path)? {
        Node::Dir(dir) => Ok(dir),
        Node::File(_) => Err(error(io::ErrorKind::NotADirectory, path)),
    }
}

/// The directory that holds `path`, and its name there.
pub fn find_parent(root: &SharedDir, path: &Path) -> io::Result<(SharedDir, String)> {
    let (parent, name) = (path.parent().zip(path.file_name()))
        .ok_or_else(|| error(io::ErrorKind::AlreadyExists, path))?;
    Ok((find_dir(root, parent)?, name.to_string_lossy().into_owned()))
}
