//! Requests about the cluster, its users, its ACLs and its quotas.

use kafka_protocol::messages::{
    AddRaftVoterRequest, AlterClientQuotasRequest, AlterPartitionReassignmentsRequest,
    AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeClientQuotasRequest, DescribeClusterRequest, DescribeLogDirsRequest,
    DescribeQuorumRequest, DescribeUserScramCredentialsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, RemoveRaftVoterRequest, UnregisterBrokerRequest,
    alter_client_quotas_response as quotas,
    alter_user_scram_credentials_response::AlterUserScramCredentialsResult,
    create_acls_response::AclCreationResult,
    delete_acls_response::DeleteAclsFilterResult,
    elect_leaders_response::{PartitionResult, ReplicaElectionResult},
};
use ringmill_controller::metadata::acls::Operation::{
    Alter, AlterConfigs, Describe, DescribeConfigs,
};

use super::{amend, whole};
use crate::security::{Access, Resource::Cluster};

needs!(DescribeQuorumRequest, Describe, |_| Cluster);
needs!(ListPartitionReassignmentsRequest, Describe, |_| Cluster);
needs!(DescribeAclsRequest, Describe, |_| Cluster);
needs!(DescribeUserScramCredentialsRequest, Describe, |_| Cluster);
needs!(DescribeClientQuotasRequest, DescribeConfigs, |_| Cluster);
needs!(AlterPartitionReassignmentsRequest, Alter, |_| Cluster);
needs!(UnregisterBrokerRequest, Alter, |_| Cluster);
needs!(AddRaftVoterRequest, Alter, |_| Cluster);
needs!(RemoveRaftVoterRequest, Alter, |_| Cluster);

/// Whoever may not describe the cluster is told of no right to it.
pub(super) fn narrow(access: &Access<'_>, operations: &mut i32) {
    match *operations == i32::MIN || access.may(Describe, Cluster) {
        true => access.narrow(operations, Cluster),
        false => *operations = 0,
    }
}

// It has nothing that Metadata does not tell anyone.
rule!(DescribeClusterRequest, |_, access, _| {
    amend(move |response: &mut Self::Response| {
        narrow(access, &mut response.cluster_authorized_operations)
    })
});

rule!(DescribeLogDirsRequest, |_, access, version| {
    // Earlier versions have no code, and clients take an empty list for this error.
    whole(access.check(Describe, Cluster), |code| {
        Self::Response::default().with_error_code(if version >= 3 { code } else { 0 })
    })
});

rule!(ElectLeadersRequest, |request, access, version| {
    whole(access.check(Alter, Cluster), |code| {
        let topics = request.topic_partitions.take().into_iter().flatten().map(|topic| {
            let partition = PartitionResult::default().with_error_code(code);
            let partitions =
                topic.partitions.iter().map(|&index| partition.clone().with_partition_id(index));
            ReplicaElectionResult::default()
                .with_partition_result(partitions.collect())
                .with_topic(topic.topic)
        });
        let response = Self::Response::default().with_replica_election_results(topics.collect());
        response.with_error_code(if version >= 1 { code } else { 0 })
    })
});

rule!(CreateAclsRequest, |request, access, _| {
    whole(access.check(Alter, Cluster), |code| {
        let result = AclCreationResult::default().with_error_code(code);
        Self::Response::default().with_results(vec![result; request.creations.len()])
    })
});

rule!(DeleteAclsRequest, |request, access, _| {
    whole(access.check(Alter, Cluster), |code| {
        let result = DeleteAclsFilterResult::default().with_error_code(code);
        Self::Response::default().with_filter_results(vec![result; request.filters.len()])
    })
});

rule!(AlterUserScramCredentialsRequest, |request, access, _| {
    whole(access.check(Alter, Cluster), |code| {
        let users = request
            .deletions
            .iter()
            .map(|it| &it.name)
            .chain(request.upsertions.iter().map(|it| &it.name));
        let result = AlterUserScramCredentialsResult::default().with_error_code(code);
        let results = std::collections::BTreeSet::from_iter(users)
            .into_iter()
            .map(|user| result.clone().with_user(user.clone()));
        Self::Response::default().with_results(results.collect())
    })
});

rule!(AlterClientQuotasRequest, |request, access, _| {
    whole(access.check(AlterConfigs, Cluster), |code| {
        let entries = request.entries.drain(..).map(|entry| {
            let parts = entry.entity.into_iter().map(|part| {
                let echo = quotas::EntityData::default().with_entity_type(part.entity_type);
                echo.with_entity_name(part.entity_name)
            });
            quotas::EntryData::default().with_entity(parts.collect()).with_error_code(code)
        });
        Self::Response::default().with_entries(entries.collect())
    })
});
