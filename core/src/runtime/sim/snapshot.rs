//! Copies of a simulated disk, and changes to it that its process knows nothing of.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::media::{self, Dir, File, Node, SharedDir};

/// A file or a directory as it once was. Cheap to clone.
#[derive(Clone)]
pub struct Snapshot {
    path: PathBuf,
    tree: Rc<Tree>,
}

enum Tree {
    File(Vec<u8>),
    Dir(Vec<(String, Tree)>),
}

impl Snapshot {
    pub(super) fn take(root: &SharedDir, path: &Path) -> Option<Snapshot> {
        let tree = Rc::new(Tree::of(&media::find(root, path).ok()?));
        Some(Snapshot { path: path.to_owned(), tree })
    }

    pub(super) fn empty_dir(path: &Path) -> Snapshot {
        Snapshot { path: path.to_owned(), tree: Rc::new(Tree::Dir(Vec::new())) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn restore(&self, root: &SharedDir) -> bool {
        match (self.tree.build(), media::find_parent(root, &self.path)) {
            (node, Ok((parent, name))) => parent.borrow_mut().force(name, Some(node)),
            (Node::Dir(dir), Err(_)) if self.path.parent().is_none() => root.swap(&dir),
            (_, Err(_)) => return false,
        }
        true
    }
}

pub(super) fn remove(root: &SharedDir, path: &Path) {
    match media::find_parent(root, path) {
        Ok((parent, name)) => parent.borrow_mut().force(name, None),
        Err(_) => assert!(path.parent().is_some(), "the root cannot be removed"),
    }
}

impl Tree {
    fn of(node: &Node) -> Tree {
        match node {
            Node::File(file) => Tree::File(file.borrow().contents.clone()),
            Node::Dir(dir) => {
                let copy = |(name, node): (&String, &Node)| (name.clone(), Tree::of(node));
                Tree::Dir(dir.borrow().entries.iter().map(copy).collect())
            }
        }
    }

    fn build(&self) -> Node {
        match self {
            Tree::File(bytes) => Node::File(Rc::new(RefCell::new(File::synced(bytes.clone())))),
            Tree::Dir(entries) => {
                let mut dir = Dir::default();
                entries.iter().for_each(|(name, tree)| dir.force(name.clone(), Some(tree.build())));
                Node::Dir(Rc::new(RefCell::new(dir)))
            }
        }
    }
}
