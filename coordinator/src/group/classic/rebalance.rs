//! The phases of a classic group, and its timeouts.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{JoinGroupResponse, join_group_response::JoinGroupResponseMember},
};

use super::{ClassicGroup, InitialDelay, Member, Parked, Phase};
use crate::{
    group::{Reply, Step},
    text,
};

impl ClassicGroup {
    /// Starts to gather joins, unless it does so already, and ends that if all are there.
    pub fn rebalance(&mut self, step: &mut Step) {
        if self.phase == Phase::Syncing {
            let syncing = self.members.iter_mut().filter(|(_, member)| !member.has_joined());
            syncing.for_each(|(id, it)| {
                super::dismiss(step, id, it, ResponseError::RebalanceInProgress)
            });
        }
        if !matches!(self.phase, Phase::Joining { .. }) {
            let (timeout_ms, delay_ms) =
                (self.rebalance_timeout_ms(), step.settings.initial_rebalance_delay_ms);
            let delay = (self.is_empty() && delay_ms > 0)
                .then(|| InitialDelay { until: step.deadline(delay_ms), has_newcomer: false });
            let deadline = step.deadline(timeout_ms);
            self.enter(step, Phase::Joining { deadline, delay });
            self.sync_deadline = None;
        }
        self.end_joining_if_complete(step);
    }

    pub fn on_alarm(&mut self, step: &mut Step) {
        let now = step.cx.now;
        self.pending.retain(|_, expiry| *expiry > now);
        let is_sync_overdue = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_gone = |it: &Member| {
            it.parked.is_none() && it.expires_at <= now || is_sync_overdue && !it.has_synced
        };
        if self.remove_where(step, "it has fallen silent", is_gone) {
            self.rebalance(step);
        }
        match self.phase {
            Phase::Joining { deadline, delay: Some(InitialDelay { until, has_newcomer }) }
                if until <= now =>
            {
                if has_newcomer && now < deadline {
                    let until =
                        step.deadline(step.settings.initial_rebalance_delay_ms).min(deadline);
                    let delay = Some(InitialDelay { until, has_newcomer: false });
                    self.phase = Phase::Joining { deadline, delay };
                } else {
                    self.end_joining(step);
                }
            }
            Phase::Joining { deadline, delay: None } if deadline <= now => self.end_joining(step),
            _ => self.end_joining_if_complete(step),
        }

        let phase_ends = match self.phase {
            Phase::Joining { deadline, delay } => Some(delay.map_or(deadline, |delay| delay.until)),
            _ => self.sync_deadline,
        };
        let sessions =
            self.members.values().filter(|it| it.parked.is_none()).map(|it| it.expires_at);
        sessions
            .chain(self.pending.values().copied())
            .chain(phase_ends)
            .for_each(|at| _ = step.wake_at(at));
    }

    pub(super) fn end_joining_if_complete(&mut self, step: &mut Step) {
        if matches!(self.phase, Phase::Joining { delay: None, .. })
            && self.joined == self.members.len()
            && self.pending.is_empty()
        {
            self.end_joining(step);
        }
    }

    /// Each member votes for its favourite among the protocols that all speak.
    pub(super) fn choose_protocol(&self) -> Option<String> {
        let mut votes = BTreeMap::<_, usize>::new();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|(name, _)| name);
            *votes.entry(names.find(|name| self.is_spoken_by_all(name))).or_default() += 1;
        }
        votes.into_iter().max_by_key(|&(_, count)| count)?.0.cloned()
    }

    /// Only the leader is told who the members are.
    pub(super) fn join_response(&self, member_id: &str, leader: &str) -> JoinGroupResponse {
        let describe = |(id, member): (&String, &Member)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_metadata(member.metadata(&self.protocol))
        };
        let members = (member_id == leader).then(|| self.members.iter().map(describe).collect());
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(self.protocol.as_deref().unwrap_or_default())))
            .with_leader(text(leader))
            .with_member_id(text(member_id))
            .with_members(members.unwrap_or_default())
    }

    fn end_joining(&mut self, step: &mut Step) {
        self.remove_where(step, "it has not rejoined in time", |it| {
            !it.has_joined() && it.instance_id.is_none()
        });
        let has_joined = |id: &String| self.members.get(id).is_some_and(Member::has_joined);
        self.leader =
            self.leader.iter().chain(self.members.keys()).find(|id| has_joined(id)).cloned();
        let Some(leader) = self.leader.clone() else {
            if self.members.is_empty() {
                (self.generation, self.protocol) = (self.generation.wrapping_add(1), None);
                self.enter(step, Phase::Empty);
                return self.store(step);
            }
            // Only static members are left. One returns, or their sessions end.
            let deadline = step.deadline(self.rebalance_timeout_ms().max(1000));
            return self.phase = Phase::Joining { deadline, delay: None };
        };

        (self.generation, self.protocol) =
            (self.generation.wrapping_add(1), self.choose_protocol());
        self.enter(step, Phase::Syncing);
        self.sync_deadline = Some(step.deadline(self.rebalance_timeout_ms()));
        let (group, generation, members) = (step.group_id, self.generation, self.members.len());
        tracing::info!(?group, generation, members, "a group has rebalanced");
        for (id, member) in &self.members {
            if let Some(Parked::Join(ticket)) = member.parked {
                step.reply(ticket, Reply::Join(self.join_response(id, &leader)));
            }
        }
        for member in self.members.values_mut() {
            // An absent static member keeps its place until its session ends.
            member.has_synced = !member.has_joined();
            if member.parked.take().is_some() {
                member.keep_alive(step);
            }
        }
        self.joined = 0;
    }

    /// Says whether there were any.
    fn remove_where(
        &mut self,
        step: &mut Step,
        reason: &str,
        is_gone: impl Fn(&Member) -> bool,
    ) -> bool {
        let gone = Vec::from_iter(
            self.members.iter().filter(|(_, it)| is_gone(it)).map(|(id, _)| id.clone()),
        );
        for member in &gone {
            tracing::info!(group = ?step.group_id, ?member, "removing a member: {reason}");
            self.extract(step, member, ResponseError::UnknownMemberId);
        }
        !gone.is_empty()
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }
}
