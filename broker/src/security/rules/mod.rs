//! The right that each request needs, and what the reply says when it is missing. A handler can
//! be called only with a request that has a rule here, and never sees what that has taken out.
//!
//! Produce and Fetch check each partition as they route it, with [`super::Identity::guard`].

use kafka_protocol::{ResponseError, protocol::Request};

use super::Access;

/// Completes the handler's reply with the refusals, and hides what the client may not see.
type Amendment<'a, Response> = Box<dyn FnOnce(&mut Response) + 'a>;

pub trait Guarded: Request {
    /// Takes out of the request what is denied. An error is the whole reply.
    fn screen<'a>(
        &mut self,
        access: &'a Access<'a>,
        version: i16,
    ) -> Result<Amendment<'a, Self::Response>, Self::Response>;
}

macro_rules! rule {
    ($type:ty, |$request:pat_param, $access:pat_param, $version:pat_param| $body:expr) => {
        impl super::Guarded for $type {
            fn screen<'a>(
                &mut self,
                $access: &'a crate::security::Access<'a>,
                $version: i16,
            ) -> Result<super::Amendment<'a, Self::Response>, Self::Response> {
                let $request = self;
                $body
            }
        }
    };
}

/// For a request that needs one right, and whose reply has one error code.
macro_rules! needs {
    ($type:ty, $operation:expr, |$request:pat_param| $resource:expr) => {
        rule!($type, |$request, access, _| {
            super::whole(access.check($operation, $resource), |code| {
                Self::Response::default().with_error_code(code)
            })
        });
    };
}

mod cluster;
mod groups;
mod topics;
mod transactions;

/// All of the request, or none of it.
fn whole<'a, Response>(
    verdict: Result<(), ResponseError>,
    refuse: impl FnOnce(i16) -> Response,
) -> Result<Amendment<'a, Response>, Response> {
    match verdict {
        Ok(()) => amend(|_| {}),
        Err(error) => Err(refuse(error.code())),
    }
}

fn amend<'a, Response>(
    amendment: impl FnOnce(&mut Response) + 'a,
) -> Result<Amendment<'a, Response>, Response> {
    Ok(Box::new(amendment))
}

/// Takes out the items that `check` denies, and gives what `refuse` makes of each with its code.
fn sift<Item, Refusal>(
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
