//! The states of a classic group, and its timeouts.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{JoinGroupResponse, join_group_response::JoinGroupResponseMember},
};
use ringmill_core::summary::{Listing, Quoted};

use super::{ClassicGroup, InitialDelay, Member, PendingRequest, State};
use crate::{
    codec::text,
    group::{Operation, Reply, reasons},
};

impl ClassicGroup {
    /// Starts to gather joins, unless it does so already, and ends that if all are there.
    pub fn rebalance(&mut self, op: &mut Operation, reason: &str) {
        if self.state == State::CompletingRebalance {
            let syncing = self.members.iter_mut().filter(|(_, member)| !member.has_joined());
            syncing.for_each(|(id, it)| {
                super::dismiss(op, id, it, ResponseError::RebalanceInProgress)
            });
        }
        if !matches!(self.state, State::PreparingRebalance { .. }) {
            tracing::info!(group = %Quoted(op.group_id), "a group starts to rebalance, as {reason}");
            let (timeout_ms, delay_ms) =
                (self.rebalance_timeout_ms(), op.settings.initial_rebalance_delay_ms);
            let delay = (self.is_empty() && delay_ms > 0)
                .then(|| InitialDelay { until: op.deadline(delay_ms), has_new_member: false });
            let deadline = op.deadline(timeout_ms);
            self.enter(op, State::PreparingRebalance { deadline, delay });
            self.sync_deadline = None;
        }
        self.try_complete_join(op);
    }

    pub fn on_timeout(&mut self, op: &mut Operation) {
        let now = op.cx.now;
        self.pending.retain(|_, expiry| *expiry > now);
        let is_sync_overdue = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_silent = |it: &Member| it.pending_request.is_none() && it.expires_at <= now;
        let has_no_assignment = |it: &Member| is_sync_overdue && !it.has_synced;
        if self.remove_where(op, reasons::SESSION_TIMEOUT, is_silent)
            | self.remove_where(op, "sent no SyncGroup in time", has_no_assignment)
        {
            self.rebalance(op, "a member has timed out");
        }
        match self.state {
            State::PreparingRebalance {
                deadline,
                delay: Some(InitialDelay { until, has_new_member }),
            } if until <= now => {
                if has_new_member && now < deadline {
                    let until = op.deadline(op.settings.initial_rebalance_delay_ms).min(deadline);
                    let delay = Some(InitialDelay { until, has_new_member: false });
                    self.state = State::PreparingRebalance { deadline, delay };
                } else {
                    self.complete_join(op);
                }
            }
            State::PreparingRebalance { deadline, delay: None } if deadline <= now => {
                self.complete_join(op)
            }
            _ => self.try_complete_join(op),
        }

        let phase_ends = match self.state {
            State::PreparingRebalance { deadline, delay } => {
                Some(delay.map_or(deadline, |delay| delay.until))
            }
            _ => self.sync_deadline,
        };
        let sessions =
            self.members.values().filter(|it| it.pending_request.is_none()).map(|it| it.expires_at);
        sessions
            .chain(self.pending.values().copied())
            .chain(phase_ends)
            .for_each(|at| _ = op.wake_at(at));
    }

    pub(super) fn try_complete_join(&mut self, op: &mut Operation) {
        if matches!(self.state, State::PreparingRebalance { delay: None, .. })
            && self.joined == self.members.len()
            && self.pending.is_empty()
        {
            self.complete_join(op);
        }
    }

    /// Each member votes for its favourite among the protocols that all support.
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

    fn complete_join(&mut self, op: &mut Operation) {
        self.remove_where(op, "did not rejoin within the rebalance timeout", |it| {
            !it.has_joined() && it.instance_id.is_none()
        });
        let has_joined = |id: &String| self.members.get(id).is_some_and(Member::has_joined);
        self.leader =
            self.leader.iter().chain(self.members.keys()).find(|id| has_joined(id)).cloned();
        let Some(leader) = self.leader.clone() else {
            if self.members.is_empty() {
                (self.generation, self.protocol) = (self.generation.wrapping_add(1), None);
                self.enter(op, State::Empty);
                let (group, generation) = (Quoted(op.group_id), self.generation);
                tracing::info!(%group, generation, "a group has no members left");
                return self.store(op);
            }
            // Only static members are left. One returns, or their sessions end.
            let deadline = op.deadline(self.rebalance_timeout_ms().max(1000));
            return self.state = State::PreparingRebalance { deadline, delay: None };
        };

        (self.generation, self.protocol) =
            (self.generation.wrapping_add(1), self.choose_protocol());
        self.enter(op, State::CompletingRebalance);
        self.sync_deadline = Some(op.deadline(self.rebalance_timeout_ms()));
        let (group, generation, members) =
            (Quoted(op.group_id), self.generation, self.members.len());
        tracing::info!(%group, generation, members, "a group has rebalanced");
        for (id, member) in &self.members {
            if let Some(PendingRequest::Join(request_id)) = member.pending_request {
                op.reply(request_id, Reply::Join(self.join_response(id, &leader)));
            }
        }
        for member in self.members.values_mut() {
            // An absent static member keeps its place until its session ends.
            member.has_synced = !member.has_joined();
            if member.pending_request.take().is_some() {
                member.keep_alive(op);
            }
        }
        self.joined = 0;
    }

    /// Says whether there were any.
    fn remove_where(
        &mut self,
        op: &mut Operation,
        reason: &str,
        is_gone: impl Fn(&Member) -> bool,
    ) -> bool {
        let gone = Vec::from_iter(
            self.members.iter().filter(|(_, it)| is_gone(it)).map(|(id, _)| id.clone()),
        );
        let mut members = Listing::default();
        for id in &gone {
            members.push(reasons::member(id, &self.members[id].client));
            self.extract(op, id, ResponseError::UnknownMemberId);
        }
        reasons::log_removal(op.group_id, &members, reason);
        !gone.is_empty()
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }
}
