//! A group's offsets, which a share group keeps apart from the other types.

use std::collections::BTreeMap;

use ringmill_client::{
    Admin, Error,
    admin::{GroupDescription, TopicPartition},
};

const SHARE: &str = "share";

pub type Offsets = BTreeMap<TopicPartition, i64>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Store {
    Committed,
    Share,
}

/// How far a group has got in one partition.
pub struct Progress {
    /// The committed offset, or a share group's start offset.
    pub offset: i64,
    share_lag: Option<i64>,
}

impl Progress {
    /// A share group may be done with records beyond its offset, which only the broker knows.
    pub fn lag(&self, end: i64) -> i64 {
        self.share_lag.unwrap_or(end - self.offset)
    }
}

impl Store {
    pub fn of(protocol: &str) -> Store {
        if protocol == SHARE { Store::Share } else { Store::Committed }
    }

    pub async fn progress(
        self,
        admin: &Admin,
        id: &str,
    ) -> Result<BTreeMap<TopicPartition, Progress>, Error> {
        Ok(match self {
            Store::Committed => (admin.group_offsets(id).await?.into_iter())
                .map(|(partition, offset)| (partition, Progress { offset, share_lag: None }))
                .collect(),
            Store::Share => (admin.share_group_offsets(id).await?.into_iter())
                .map(|(partition, it)| {
                    (partition, Progress { offset: it.start_offset, share_lag: it.lag })
                })
                .collect(),
        })
    }

    pub async fn offsets(self, admin: &Admin, id: &str) -> Result<Offsets, Error> {
        let progress = self.progress(admin, id).await?;
        Ok(progress.into_iter().map(|(partition, it)| (partition, it.offset)).collect())
    }

    pub async fn set(self, admin: &Admin, id: &str, offsets: &Offsets) -> Result<(), Error> {
        match self {
            Store::Committed => admin.set_group_offsets(id, offsets).await,
            Store::Share => admin.set_share_group_offsets(id, offsets).await,
        }
    }

    /// For a command that sets offsets, and may create the group. It must have no members.
    pub fn to_change(
        id: &str,
        group: Option<&GroupDescription>,
        wants_share: bool,
    ) -> anyhow::Result<Store> {
        let Some(group) = group else {
            return Ok(if wants_share { Store::Share } else { Store::Committed });
        };
        let (store, protocol) = (Store::of(&group.protocol), &group.protocol);
        anyhow::ensure!(
            store == Store::Share || !wants_share,
            "group {id} is a {protocol} group, so it cannot take --share"
        );
        super::require_empty(id, group).map(|()| store)
    }
}
