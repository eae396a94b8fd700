//! DescribeTransactions: the state of transactional ids.

use kafka_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse,
    describe_transactions_response::TransactionState,
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::transaction::Transactions;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::per_topic::distinct,
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::code,
};

declare_api! {
    request: DescribeTransactionsRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut DescribeTransactionsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeTransactionsResponse> {
    let refused = remove_denied(
        &mut request.transactional_ids,
        |id| access.check(Operation::Describe, Resource::TransactionalId(id)),
        |id, code| TransactionState::default().with_transactional_id(id).with_error_code(code),
    );
    amend(move |response: &mut DescribeTransactionsResponse| {
        for state in &mut response.transaction_states {
            state.topics.retain(|it| access.may(Operation::Describe, Resource::Topic(&it.topic)));
        }
        response.transaction_states.extend(refused);
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let ids = Vec::from_iter(distinct(request.transactional_ids, Ord::cmp).map(|(id, _)| id));
    let keys = ids.iter().map(|id| (id.0.clone(), ())).collect();
    let outcomes = context
        .decide_each(keys, false, |machine: &mut Transactions, _, id, ()| machine.describe(id))
        .await;
    let report = |(id, outcome): (_, Result<TransactionState, _>)| {
        let error_code = code(&outcome);
        outcome.unwrap_or_default().with_error_code(error_code).with_transactional_id(id)
    };
    DescribeTransactionsResponse::default()
        .with_transaction_states(ids.into_iter().zip(outcomes).map(report).collect())
}
