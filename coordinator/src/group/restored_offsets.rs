//! Offsets from before a restore. The bucket may have had a group's commit and not the records before
//! it, and the group must not skip those that take their offsets.

use ringmill_core::TopicId;

use super::{
    Groups,
    records::{Change, CommittedOffset},
};
use crate::Context;

/// An offset in a partition that was not restored is dropped.
pub fn clamp(groups: &mut Groups, end_of: &dyn Fn(&str, TopicId, i32) -> Option<i64>) {
    for (id, group) in &mut groups.groups {
        let beyond = group.offsets.all().filter_map(|(topic, index, old)| {
            let end = end_of(topic, old.topic, index);
            let at = |offset| CommittedOffset { offset, leader_epoch: -1, ..old.clone() };
            end.is_none_or(|end| old.offset > end).then(|| (topic.to_owned(), index, end.map(at)))
        });
        for (topic, index, new) in Vec::from_iter(beyond) {
            group.offsets.set(&topic, index, new);
            groups.clamped.push((id.clone(), topic, index));
        }
    }
}

/// Each load clamps alike, but after another restore it would go by other ends.
pub fn store(groups: &mut Groups, cx: &Context) {
    for (id, topic, index) in std::mem::take(&mut groups.clamped) {
        groups.with_group(cx, &id, |group, op| {
            // A later record of the key would overrule the transaction's.
            if !group.pending.has(&topic, index) {
                let committed = group.offsets.get(&topic, index).cloned();
                op.append(&Change::Offset(topic, index, committed));
            }
        });
    }
}
