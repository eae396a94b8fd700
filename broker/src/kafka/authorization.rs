//! The parts that an API's ACL rule is made of. A handler never sees what its rule has taken out.

use kafka_protocol::{ResponseError, protocol::Request};
use ringmill_controller::metadata::acls::Operation;

use crate::services::security::{Access, Resource};

/// Takes out of a request what its client may not do. It is given the request's version, and is
/// not called for a client that may do anything.
pub type AclRule<R> =
    for<'a> fn(&mut R, &'a Access<'a>, i16) -> Authorized<'a, <R as Request>::Response>;

/// An error is the whole reply, and the handler is not called.
pub type Authorized<'a, Response> = Result<Amendment<'a, Response>, Response>;

/// Completes the handler's reply with the refusals, and hides what the client may not see.
type Amendment<'a, Response> = Box<dyn FnOnce(&mut Response) + 'a>;

/// The rule of an API that needs no permission.
pub fn allow_anyone<'a, R: Request>(
    _: &mut R,
    _: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, R::Response> {
    amend(|_| {})
}

/// All of the request, or none of it.
pub fn all_or_nothing<'a, Response>(
    allowed: Result<(), ResponseError>,
    refuse: impl FnOnce(i16) -> Response,
) -> Authorized<'a, Response> {
    match allowed {
        Ok(()) => amend(|_| {}),
        Err(error) => Err(refuse(error.code())),
    }
}

/// Lets the handler run, and then changes its reply.
pub fn amend<'a, Response>(amendment: impl FnOnce(&mut Response) + 'a) -> Authorized<'a, Response> {
    Ok(Box::new(amendment))
}

/// Takes out the items that `check` denies, and gives what `refuse` makes of each with its code.
pub fn remove_denied<Item, Refusal>(
    items: &mut Vec<Item>,
    check: impl Fn(&Item) -> Result<(), ResponseError>,
    refuse: impl Fn(Item, i16) -> Refusal,
) -> Vec<Refusal> {
    let mut refusals = Vec::new();
    for item in std::mem::take(items) {
        match check(&item) {
            Ok(()) => items.push(item),
            Err(error) => refusals.push(refuse(item, error.code())),
        }
    }
    refusals
}

/// A permission to the cluster may stand in for one to each topic.
pub fn check_cluster_or_topic(
    access: &Access<'_>,
    for_all: Operation,
    operation: Operation,
    name: &str,
) -> Result<(), ResponseError> {
    if access.may(for_all, Resource::Cluster) {
        Ok(())
    } else {
        access.check(operation, Resource::Topic(name))
    }
}

/// Whoever may not describe the cluster is told of no permission to it.
pub fn narrow_cluster_operations(access: &Access<'_>, operations: &mut i32) {
    match *operations == i32::MIN || access.may(Operation::Describe, Resource::Cluster) {
        true => access.narrow(operations, Resource::Cluster),
        false => *operations = 0,
    }
}
