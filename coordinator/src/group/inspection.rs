//! What administrators ask of groups.

use std::{collections::BTreeSet, sync::Arc};

use kafka_protocol::{
    ResponseError,
    messages::{
        ListGroupsRequest, consumer_group_describe_response, describe_groups_response,
        list_groups_response::ListedGroup,
    },
    protocol::StrBytes,
};

use super::{Groups, Membership, embedded::CONSUMER};
use crate::{Context, codec::text};

/// In lower case. An empty set lets all pass.
pub struct GroupFilter {
    types: BTreeSet<String>,
    states: BTreeSet<String>,
}

/// How far a group has read.
pub struct GroupOffsets {
    pub id: Arc<str>,
    pub members: usize,
    /// Rises with each rebalance.
    pub generation: i32,
    pub is_share_group: bool,
    /// By topic: each partition's index and committed offset. For a share group, the offset
    /// from which its lag counts.
    pub offsets: Vec<(String, Vec<(i32, i64)>)>,
}

impl From<&ListGroupsRequest> for GroupFilter {
    fn from(request: &ListGroupsRequest) -> GroupFilter {
        let words = |list: &[StrBytes]| list.iter().map(|it| it.trim().to_lowercase()).collect();
        GroupFilter { types: words(&request.types_filter), states: words(&request.states_filter) }
    }
}

impl Groups {
    pub fn list(&self, filter: &GroupFilter) -> Vec<ListedGroup> {
        let passes = |words: &BTreeSet<String>, value: &str| {
            words.is_empty() || words.contains(&value.to_lowercase())
        };
        let listed = self.groups.iter().filter_map(|(id, group)| {
            let (kind, protocol_type, state) = match &group.membership {
                Membership::Classic(classic) => {
                    ("classic", classic.protocol_type(), classic.state_name())
                }
                Membership::Consumer(consumer) => ("consumer", CONSUMER, consumer.state_name()),
                Membership::Share(share) => ("share", "share", share.state_name()),
                Membership::Streams(streams) => ("streams", "streams", streams.state_name()),
            };
            (passes(&filter.types, kind) && passes(&filter.states, state)).then(|| {
                ListedGroup::default()
                    .with_group_id(text(id).into())
                    .with_protocol_type(text(protocol_type))
                    .with_group_state(state.into())
                    .with_group_type(kind.into())
            })
        });
        listed.collect()
    }

    pub fn all_offsets(&self, cx: &Context) -> Vec<GroupOffsets> {
        let each = self.groups.iter().map(|(id, group)| GroupOffsets {
            id: id.clone(),
            members: of_any_type!(&group.membership, it => it.member_count()),
            generation: of_any_type!(&group.membership, it => it.generation()),
            is_share_group: matches!(group.membership, Membership::Share(_)),
            offsets: match &group.membership {
                Membership::Share(share) => share.kind.progress(cx.topics),
                _ => group.offsets.positions(),
            },
        });
        each.collect()
    }

    /// `None` unless it is a classic group.
    pub fn describe_classic(
        &self,
        group_id: &str,
    ) -> Option<describe_groups_response::DescribedGroup> {
        let Membership::Classic(classic) = &self.groups.get(group_id)?.membership else {
            return None;
        };
        Some(classic.describe())
    }

    /// `None` unless it is a consumer group.
    pub fn describe_consumer(
        &self,
        cx: &Context,
        group_id: &str,
    ) -> Option<consumer_group_describe_response::DescribedGroup> {
        let Membership::Consumer(consumer) = &self.groups.get(group_id)?.membership else {
            return None;
        };
        Some(consumer.describe(cx, &self.settings))
    }

    pub fn delete(&mut self, cx: &Context, group_id: &str) -> Result<(), ResponseError> {
        self.with_group(cx, group_id, |group, op| {
            group.exists().then_some(()).ok_or(ResponseError::GroupIdNotFound)?;
            group.is_empty().then_some(()).ok_or(ResponseError::NonEmptyGroup)?;
            group.drop_all_offsets(op);
            group.delete_membership(op);
            Ok(())
        })
    }
}
