//! The [samples](super) of the APIs of logins, users, ACLs and quotas. None changes anything.

use kafka_protocol::{
    ResponseError::{IllegalSaslState, InvalidRequest, ResourceNotFound, SecurityDisabled},
    messages::{
        AlterClientQuotasRequest, AlterUserScramCredentialsRequest, ApiKey, CreateAclsRequest,
        DeleteAclsRequest, DescribeAclsRequest, DescribeClientQuotasRequest,
        DescribeUserScramCredentialsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
        alter_client_quotas_request::EntryData,
        alter_user_scram_credentials_request::ScramCredentialDeletion,
        create_acls_request::AclCreation, delete_acls_request::DeleteAclsFilter,
        describe_user_scram_credentials_request::UserName,
    },
};

use super::{Sample, sample};

pub fn for_version(key: ApiKey, version: i16) -> Option<Sample> {
    Some(match key {
        ApiKey::SaslHandshake => {
            let request = SaslHandshakeRequest::default().with_mechanism("PLAIN".into());
            sample(version, request, |reply| reply.error_code == IllegalSaslState.code())
        }
        ApiKey::SaslAuthenticate => sample(version, SaslAuthenticateRequest::default(), |reply| {
            reply.error_code == IllegalSaslState.code()
        }),
        ApiKey::DescribeAcls => {
            let request = DescribeAclsRequest::default()
                .with_resource_type_filter(1)
                .with_pattern_type_filter(1);
            sample(version, request.with_operation(1).with_permission_type(1), |reply| {
                [0, SecurityDisabled.code()].contains(&reply.error_code)
            })
        }
        ApiKey::CreateAcls => {
            let nameless =
                AclCreation::default().with_resource_type(2).with_resource_pattern_type(3);
            let nameless =
                nameless.with_principal("User:a".into()).with_operation(3).with_permission_type(3);
            sample(version, CreateAclsRequest::default().with_creations(vec![nameless]), |reply| {
                [SecurityDisabled.code(), InvalidRequest.code()]
                    .contains(&reply.results[0].error_code)
            })
        }
        ApiKey::DeleteAcls => {
            let filter = DeleteAclsFilter::default()
                .with_resource_type_filter(2)
                .with_pattern_type_filter(3);
            let filter = filter.with_operation(3).with_permission_type(3);
            sample(version, DeleteAclsRequest::default().with_filters(vec![filter]), |reply| {
                [0, SecurityDisabled.code()].contains(&reply.filter_results[0].error_code)
            })
        }
        ApiKey::DescribeUserScramCredentials => {
            let users = vec![UserName::default().with_name("nobody".into())];
            sample(
                version,
                DescribeUserScramCredentialsRequest::default().with_users(Some(users)),
                |reply| reply.results[0].error_code == ResourceNotFound.code(),
            )
        }
        ApiKey::AlterUserScramCredentials => {
            let deletion =
                ScramCredentialDeletion::default().with_name("nobody".into()).with_mechanism(1);
            sample(
                version,
                AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]),
                |reply| reply.results[0].error_code == ResourceNotFound.code(),
            )
        }
        ApiKey::DescribeClientQuotas => {
            sample(version, DescribeClientQuotasRequest::default(), |reply| {
                reply.entries == Some(vec![])
            })
        }
        ApiKey::AlterClientQuotas => {
            let for_nobody =
                AlterClientQuotasRequest::default().with_entries(vec![EntryData::default()]);
            sample(version, for_nobody, |reply| {
                reply.entries[0].error_code == InvalidRequest.code()
            })
        }
        _ => return None,
    })
}
