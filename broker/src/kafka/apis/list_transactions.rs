//! ListTransactions: the transactional ids that this broker coordinates.

use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use ringmill_controller::metadata::acls::Operation;
use ringmill_coordinator::transaction::{TransactionFilter, Transactions};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend},
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
    wire::{self, code},
};

declare_api! {
    request: ListTransactionsRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut ListTransactionsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ListTransactionsResponse> {
    amend(move |response: &mut ListTransactionsResponse| {
        response.transaction_states.retain(|it| {
            access.may(Operation::Describe, Resource::TransactionalId(&it.transactional_id))
        })
    })
}

/// The ids of this broker alone. Clients ask each.
async fn handle(
    context: &CoordinatorContext<'_>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let filter = match TransactionFilter::new(&request) {
        Ok(filter) => filter,
        Err(error) => return ListTransactionsResponse::default().with_error_code(error.code()),
    };
    let unknown_states = filter.unknown_states().map(wire::text).collect();
    let listed = context.gather(move |machine: &Transactions, cx| machine.list(cx, &filter)).await;
    ListTransactionsResponse::default()
        .with_error_code(code(&listed))
        .with_unknown_state_filters(unknown_states)
        .with_transaction_states(listed.unwrap_or_default())
}
