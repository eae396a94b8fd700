//! What the heartbeats of all three types of group do: joining, staying and leaving.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::{ResponseError, protocol::StrBytes};

use super::{Kind, Reconciler};
use crate::{
    codec::MAX_TEXT_BYTES,
    group::{
        Operation,
        records::{CurrentAssignment, MemberChange, MemberMetadata, MemberState},
    },
};

pub const JOIN: i32 = 0;
pub const LEAVE: i32 = -1;
/// A static member that means to come back.
pub const LEAVE_STATIC: i32 = -2;

pub type Refusal = (ResponseError, &'static str);

const UNKNOWN_MEMBER: Refusal = (ResponseError::UnknownMemberId, "The group has no such member.");

pub struct Beat<'a, U> {
    pub id: &'a str,
    pub epoch: i32,
    pub instance_id: Option<&'a str>,
    /// What the member says that it has, if it says so.
    pub owned: Option<&'a BTreeSet<U>>,
}

pub fn require(holds: bool, rule: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err((ResponseError::InvalidRequest, rule)) }
}

/// No id may be blank, and all `texts` must fit a record too.
pub fn check_ids<'a>(
    ids: [Option<&'a StrBytes>; 3],
    texts: impl Iterator<Item = &'a StrBytes>,
) -> Result<(), Refusal> {
    require(
        ids.into_iter().flatten().all(|id| !id.trim().is_empty()),
        "A group, instance or rack id is empty.",
    )?;
    let fits = ids.into_iter().flatten().chain(texts).all(|it| it.len() <= MAX_TEXT_BYTES);
    require(fits, "A string is longer than 32,767 bytes.")
}

impl<K: Kind> Reconciler<K> {
    /// Checks a heartbeat, and lets its member leave if it wants to. Says whether it stays.
    pub fn receive(&mut self, op: &mut Operation, beat: &Beat<K::Unit>) -> Result<bool, Refusal> {
        match beat.epoch {
            JOIN => self.admit(op, beat.id, beat.instance_id)?,
            _ => self.check_member(beat.id, beat.instance_id)?,
        }
        match beat.epoch {
            LEAVE => self.remove(op, beat.id, "has left"),
            LEAVE_STATIC => self.leave_static(op, beat.id),
            JOIN => {}
            _ => self.check_epoch(beat.id, beat.epoch, beat.owned)?,
        }
        Ok(beat.epoch >= JOIN)
    }

    /// For a member that stays. Says whether it must be sent its assignment.
    pub fn advance(
        &mut self,
        op: &mut Operation,
        beat: &Beat<K::Unit>,
        metadata: Option<MemberMetadata>,
    ) -> bool {
        self.update(op, beat.id, metadata);
        let has_moved = self.reconcile(op, beat.id, beat.owned);
        let member = self.member(beat.id);
        member.keep_alive(op, K::TYPE);
        if has_moved || beat.epoch == JOIN {
            member.start_revocation_timeout(op);
        }
        has_moved || beat.epoch != member.current.epoch
    }

    pub fn check_member(&self, id: &str, instance_id: Option<&str>) -> Result<(), Refusal> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if holder != id => {
                Err((ResponseError::FencedInstanceId, "Another member has this instance id."))
            }
            Some(None) => Err(UNKNOWN_MEMBER),
            _ => self.members.contains_key(id).then_some(()).ok_or(UNKNOWN_MEMBER),
        }
    }

    pub fn check_group_size(&self, op: &Operation, id: &str) -> Result<(), Refusal> {
        match self.members.len() < op.settings.of(K::TYPE).max_size || self.members.contains_key(id)
        {
            true => Ok(()),
            false => Err((ResponseError::GroupMaxSizeReached, K::TYPE.full_message())),
        }
    }

    /// Unlike in a classic group, it is the newcomer who loses a fight for an instance id.
    fn admit(
        &mut self,
        op: &mut Operation,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<(), Refusal> {
        let Some(holder) = instance_id.and_then(|it| self.instances.get(it)).cloned() else {
            return self.check_group_size(op, id);
        };
        let member = &self.members[&holder];
        if member.current.epoch == LEAVE_STATIC || member.metadata.classic.is_some() {
            self.replace(op, &holder, id);
        } else if holder != id {
            return Err((
                ResponseError::UnreleasedInstanceId,
                "The member that has this instance id has not left.",
            ));
        }
        Ok(())
    }

    /// The previous epoch will do if the member has only missed a reply.
    fn check_epoch(
        &self,
        id: &str,
        epoch: i32,
        owned: Option<&BTreeSet<K::Unit>>,
    ) -> Result<(), Refusal> {
        let current = &self.members[id].current;
        let owns_nothing_else =
            owned.is_some_and(|it| it.iter().all(|id| current.assigned.contains_key(id)));
        match epoch == current.epoch
            || epoch == current.previous_epoch && epoch < current.epoch && owns_nothing_else
        {
            true => Ok(()),
            false => Err((
                ResponseError::FencedMemberEpoch,
                "The member must give up its partitions and rejoin.",
            )),
        }
    }

    fn leave_static(&mut self, op: &mut Operation, id: &str) {
        let member = self.member(id);
        member.deadline = None;
        let paused = CurrentAssignment {
            epoch: LEAVE_STATIC,
            state: MemberState::Stable,
            revoking: BTreeMap::new(),
            ..member.current.clone()
        };
        self.write(op, MemberChange::CurrentAssignment(id.to_owned(), Some(paused)));
    }
}
