//! What the requests that list topics have in common.

use std::cmp::Ordering;

use kafka_protocol::{ResponseError, messages::TopicName};
use ringmill_controller::{MAX_TOPIC_NAME_BYTES, Refusal};

/// The most topics in a request that changes metadata. It bounds what waits for the controller.
pub const MAX_CHANGED_TOPICS: usize = 10_000;
const MAX_CHANGED_PARTITIONS: usize = 50_000;

/// The first of each set of equal items, in their order, and whether there were more like it.
pub fn distinct<T>(
    items: Vec<T>,
    compare: impl Fn(&T, &T) -> Ordering,
) -> impl Iterator<Item = (T, bool)> {
    let mut sorted = Vec::from_iter(0..items.len());
    sorted.sort_by(|&a, &b| compare(&items[a], &items[b]));
    let mut repeated = vec![None; items.len()];
    for equals in sorted.chunk_by(|&a, &b| compare(&items[a], &items[b]).is_eq()) {
        repeated[equals[0]] = Some(equals.len() > 1);
    }
    items.into_iter().zip(repeated).filter_map(|(item, repeated)| Some((item, repeated?)))
}

/// Refuses one topic of a request that lists `listed` in all, if it is too many or is `repeated`.
pub fn check_listing(listed: usize, repeated: bool) -> Result<(), Refusal> {
    if listed > MAX_CHANGED_TOPICS {
        let message = format!("Over {MAX_CHANGED_TOPICS} topics.");
        Err(Refusal::new(ResponseError::PolicyViolation, message))
    } else if repeated {
        Err(Refusal::invalid("The request lists this twice."))
    } else {
        Ok(())
    }
}

/// Refuses a request that names too many partitions, or a topic by a name that none can have.
/// Each partition goes to the controller with a copy of that name.
pub fn check_partitions<'a>(
    mut topics: impl Iterator<Item = (&'a TopicName, usize)>,
) -> Result<(), Refusal> {
    let total = topics.try_fold(0, |total, (name, count)| {
        (name.len() <= MAX_TOPIC_NAME_BYTES).then_some(total + count)
    });
    match total {
        Some(..=MAX_CHANGED_PARTITIONS) => Ok(()),
        Some(_) => Err(Refusal::new(
            ResponseError::PolicyViolation,
            format!("Over {MAX_CHANGED_PARTITIONS} partitions."),
        )),
        None => {
            Err(Refusal::new(ResponseError::InvalidTopicException, "A topic's name is too long."))
        }
    }
}

/// Puts the changes that passed their checks to the controller, and gives every outcome in order.
pub async fn submit<Change, Done>(
    checked: Vec<Result<Change, Refusal>>,
    ask: impl AsyncFnOnce(Vec<Change>) -> Vec<Result<Done, Refusal>>,
) -> impl Iterator<Item = Result<Done, Refusal>> {
    let mut changes = Vec::new();
    let checks =
        Vec::from_iter(checked.into_iter().map(|change| change.map(|it| changes.push(it))));
    let mut answers = if changes.is_empty() { Vec::new() } else { ask(changes).await }.into_iter();
    checks.into_iter().map(move |check| {
        check.and_then(|()| answers.next().expect("the controller answers for each topic"))
    })
}
