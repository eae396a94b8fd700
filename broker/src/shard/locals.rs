//! The state that the layers above keep on each shard, stored by its type.
//!
//! Mail hands a job only the receiving shard. This is how the job finds its own layer's state
//! there, without the shard naming that layer.

use std::any::{Any, type_name};

/// One value of each type. It is filled before the shard starts, and never changes.
#[derive(Default)]
pub struct Locals(Vec<Box<dyn Any>>);

impl Locals {
    pub fn insert<T: Any>(&mut self, value: T) {
        assert!(self.get::<T>().is_none(), "{} is installed twice", type_name::<T>());
        self.0.push(Box::new(value));
    }

    pub(super) fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().find_map(|value| value.downcast_ref())
    }
}
