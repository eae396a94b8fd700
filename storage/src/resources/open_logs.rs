//! The open logs of a store. It refers to them weakly: whoever opened a log owns it.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ops::Bound,
    rc::{Rc, Weak},
};

use ringmill_core::PartitionId;

pub struct OpenLogs<L>(RefCell<BTreeMap<PartitionId, Weak<L>>>);

impl<L> Default for OpenLogs<L> {
    fn default() -> OpenLogs<L> {
        OpenLogs(RefCell::default())
    }
}

impl<L> OpenLogs<L> {
    pub fn insert(&self, id: PartitionId, log: &Rc<L>) {
        let earlier = self.0.borrow_mut().insert(id, Rc::downgrade(log));
        assert!(earlier.is_none(), "a log is open twice");
    }

    pub fn remove(&self, id: PartitionId) {
        self.0.borrow_mut().remove(&id);
    }

    pub fn get(&self, id: PartitionId) -> Option<Rc<L>> {
        self.0.borrow().get(&id)?.upgrade()
    }

    pub fn first_from(&self, from: Bound<PartitionId>) -> Option<Rc<L>> {
        self.0.borrow().range((from, Bound::Unbounded)).find_map(|(_, log)| log.upgrade())
    }

    pub fn all(&self) -> Vec<Rc<L>> {
        self.0.borrow().values().filter_map(Weak::upgrade).collect()
    }
}
