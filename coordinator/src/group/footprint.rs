//! About how much memory groups take, and how much a request would add.

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, JoinGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};

use super::{Group, Groups, Membership, records::Protocols};
use crate::Growth;

/// Each with the nodes of the maps that it is in, and without its strings.
const GROUP_BYTES: usize = 1024;
pub const MEMBER_BYTES: usize = 2048;
pub const TOPIC_BYTES: usize = 1024;
pub const OFFSET_BYTES: usize = 160;
pub const NAME_BYTES: usize = 96;
/// In a target, in an assignment and among the holders.
pub const PARTITION_BYTES: usize = 48;
/// Compiled, and with its search cache.
pub const PATTERN_BYTES: usize = 128 << 10;

pub fn of_protocols(protocols: &Protocols) -> usize {
    protocols.iter().map(|(name, metadata)| NAME_BYTES + 2 * name.len() + metadata.len()).sum()
}

impl Group {
    fn has_member(&self, id: &str, instance_id: Option<&str>) -> bool {
        match &self.membership {
            Membership::Classic(classic) => classic.has_member(id, instance_id),
            Membership::Consumer(consumer) => consumer.has_member(id, instance_id),
        }
    }
}

impl Groups {
    pub(super) fn footprint(&self) -> usize {
        let of_group = |(id, group): (&std::sync::Arc<str>, &Group)| {
            let members = match &group.membership {
                Membership::Classic(classic) => classic.footprint(),
                Membership::Consumer(consumer) => consumer.footprint(),
            };
            let pending = group.pending.footprint(id);
            GROUP_BYTES + 2 * id.len() + members + group.offsets.footprint() + pending
        };
        self.groups.iter().map(of_group).sum()
    }

    pub fn growth_by_join(&self, request: &JoinGroupRequest) -> Growth {
        let protocols = request.protocols.iter().map(|it| 2 * it.name.len() + it.metadata.len());
        let bytes = protocols.map(|bytes| NAME_BYTES + bytes).sum();
        let member = (&*request.member_id, request.group_instance_id.as_deref());
        self.growth_by_member(&request.group_id, member, bytes)
    }

    pub fn growth_by_sync(request: &SyncGroupRequest) -> Growth {
        let bytes = request.assignments.iter().map(|it| it.assignment.len()).sum();
        Growth { bytes, is_resident: true }
    }

    pub fn growth_by_heartbeat(&self, request: &ConsumerGroupHeartbeatRequest) -> Growth {
        let names = request.subscribed_topic_names.iter().flatten();
        let has_pattern = request.subscribed_topic_regex.as_ref().is_some_and(|it| !it.is_empty());
        let bytes = names.map(|name| 2 * (NAME_BYTES + name.len())).sum::<usize>()
            + usize::from(has_pattern) * PATTERN_BYTES;
        let member = (&*request.member_id, request.instance_id.as_deref());
        self.growth_by_member(&request.group_id, member, bytes)
    }

    /// Nothing, for a commit that only replaces offsets.
    pub fn growth_by_commit(&self, request: &OffsetCommitRequest) -> Growth {
        let group = self.groups.get(request.group_id.as_str());
        let mut bytes = if group.is_some() { 0 } else { GROUP_BYTES + 2 * request.group_id.len() };
        for topic in &request.topics {
            let mut is_new = true;
            for partition in &topic.partitions {
                let metadata = partition.committed_metadata.as_ref().map_or(0, |it| it.len());
                let known =
                    group.and_then(|it| it.offsets.get(&topic.name, partition.partition_index));
                is_new &= known.is_none();
                bytes += known.map_or(OFFSET_BYTES + metadata, |known| {
                    metadata.saturating_sub(known.metadata.len())
                });
            }
            bytes += usize::from(is_new) * TOPIC_BYTES;
        }
        Growth { bytes, is_resident: group.is_some() }
    }

    fn growth_by_member(
        &self,
        group_id: &str,
        (id, instance_id): (&str, Option<&str>),
        bytes: usize,
    ) -> Growth {
        match self.groups.get(group_id).is_some_and(|it| it.has_member(id, instance_id)) {
            // A member's usual request fits in what it was counted as.
            true => Growth { bytes: bytes.saturating_sub(MEMBER_BYTES), is_resident: true },
            false => {
                let ids = 2 * group_id.len() + 4 * id.len() + instance_id.map_or(0, str::len);
                Growth { bytes: GROUP_BYTES + MEMBER_BYTES + ids + bytes, is_resident: false }
            }
        }
    }
}
