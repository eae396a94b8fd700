//! Holds changes to topics to the client's `controller_mutation_rate` (KIP-599).

use kafka_protocol::ResponseError;
use ringmill_controller::{MAX_PARTITIONS_PER_REQUEST, Refusal};

use super::per_topic;
use crate::kafka::context::ClusterContext;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Enforcement {
    Off,
    /// The change is made, and the client pauses afterwards.
    Permissive,
    /// A client that is in debt is refused.
    Strict,
}

impl Enforcement {
    pub fn of(validate_only: bool, knows_refusal: bool) -> Enforcement {
        match (validate_only, knows_refusal) {
            (true, _) => Enforcement::Off,
            (false, false) => Enforcement::Permissive,
            (false, true) => Enforcement::Strict,
        }
    }
}

/// As [`per_topic::submit`], and counts the `partitions` that each change creates or deletes. Also
/// gives the milliseconds for which the client must pause.
pub async fn submit<Change, Done>(
    context: &ClusterContext<'_>,
    (checked, enforcement): (Vec<Result<Change, Refusal>>, Enforcement),
    partitions: impl Fn(&Change) -> i64,
    ask: impl AsyncFnOnce(Vec<Change>) -> Vec<Result<Done, Refusal>>,
) -> (Vec<Result<Done, Refusal>>, i32) {
    let quota = context.mutation_quota.as_ref().filter(|_| enforcement != Enforcement::Off);
    let Some(account) = quota else {
        return (per_topic::submit(checked, ask).await.collect(), 0);
    };
    let (now, mut must_pause) = (context.runtime.now(), enforcement == Enforcement::Permissive);
    let admit = |change: Result<Change, Refusal>| {
        let count = change.as_ref().map_or(0, &partitions);
        let cost = count.clamp(0, MAX_PARTITIONS_PER_REQUEST as i64) as f64;
        if cost == 0.0 {
            return (change, cost);
        }
        let mut balance = account.lock();
        if enforcement == Enforcement::Strict && !balance.debt(now).is_zero() {
            must_pause = true;
            let message = "This client is over its controller_mutation_rate.";
            return (Err(Refusal::new(ResponseError::ThrottlingQuotaExceeded, message)), 0.0);
        }
        balance.spend(cost, now);
        (change, cost)
    };
    let (admitted, costs): (Vec<_>, Vec<_>) = checked.into_iter().map(admit).unzip();
    let outcomes = Vec::from_iter(per_topic::submit(admitted, ask).await);
    let mut balance = account.lock();
    balance.refund(outcomes.iter().zip(costs).filter(|it| it.0.is_err()).map(|it| it.1).sum());
    let pause_ms = if must_pause { balance.debt(context.runtime.now()).as_millis() } else { 0 };
    (outcomes, pause_ms as i32)
}
