//! The released layouts of the messages that hold members.

use ringmill_core::UniqueId;

use super::{BootstrapState, Join, Status};
use crate::{
    metadata::records::layouts::MemberV1,
    quorum::rollback::{LogPosition, LogState},
    tagged::{
        ItemError,
        layout::{Layout, OptionalFields, layout, own_layout},
    },
};

layout! {
    struct JoinV1 for Join {
        member: MemberV1,
        wants_vote: bool,
    }

    struct StatusV1 for Status {
        member: MemberV1,
        bootstrap: BootstrapStateV1,
    }

    struct LogStateV1 for LogState {
        term: u64,
        is_leader: bool,
        last: LogPosition,
        committed: LogPosition,
        members: Vec<MemberV1>,
    }
}

own_layout!(LogPosition);

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum BootstrapStateV1 {
    Unknown,
    Empty { seen: Vec<UniqueId> },
    Bootstrapped { cluster_id: UniqueId, initial_voters: Vec<MemberV1> },
}

impl Layout<BootstrapState> for BootstrapStateV1 {
    fn pack(state: &BootstrapState, fields: &mut OptionalFields) -> Self {
        match state {
            BootstrapState::Unknown => Self::Unknown,
            BootstrapState::Empty { seen } => Self::Empty { seen: seen.clone() },
            BootstrapState::Bootstrapped { cluster_id, initial_voters } => Self::Bootstrapped {
                cluster_id: *cluster_id,
                initial_voters: Layout::pack(initial_voters, fields),
            },
        }
    }

    fn unpack(self, fields: &mut OptionalFields) -> Result<BootstrapState, ItemError> {
        Ok(match self {
            Self::Unknown => BootstrapState::Unknown,
            Self::Empty { seen } => BootstrapState::Empty { seen },
            Self::Bootstrapped { cluster_id, initial_voters } => BootstrapState::Bootstrapped {
                cluster_id,
                initial_voters: initial_voters.unpack(fields)?,
            },
        })
    }
}
