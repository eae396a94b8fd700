//! A transactional producer, in either protocol. Its transactions hold records and offsets.

use std::rc::Rc;

use futures_util::future::join_all;
use ringmill_client::{Consumer, Error, PartitionOffset};

use super::{ClientHost, Failure, Group, Sender, Topic, topics::partitions_of};
use crate::{
    history::{Event, Promise, Transaction},
    simulation::{log_capture::trace, spec::pick},
};

struct Transactor {
    client: ClientHost,
    topics: Rc<[Topic]>,
    group: Group,
    consumer: Consumer,
}

#[derive(Default)]
struct Ending {
    has_committed: bool,
    /// An attempt at one of its requests may still be on its way.
    has_stragglers: bool,
}

/// Its offsets are those of a group that has no members.
pub(super) async fn transact(
    client: ClientHost,
    group: Group,
    topics: Rc<[Topic]>,
) -> Result<(), Failure> {
    let (mut rng, consumer) = (client.rng(), client.group_consumer(group).await);
    let (version, this) =
        (rng.u8(1..=2), Transactor { client: client.clone(), topics, group, consumer });
    let config = client
        .producer_config(Promise::Once)
        .set("transactional.id", format!("transactor-{}", group.0))
        .set("transaction.timeout.ms", pick(&mut rng, &[500, 5000]))
        .set("ringmill.transaction.version", version);
    loop {
        let sender = client.sender(&config).await;
        loop {
            let is_last = client.state.is_ending.get();
            let asks = is_last || rng.bool();
            let is_answered =
                asks && client.fetch_offset(&this.consumer, group, &this.topics[0], 0).await;
            match this.run_one(&sender).await {
                Ok(Ending { has_committed: true, .. }) if is_last && is_answered => {
                    return Ok(());
                }
                // In the first protocol, only a new epoch keeps those out of the next transaction.
                Ok(Ending { has_stragglers: true, .. }) if version == 1 => break,
                Ok(_) => client.rest(80).await,
                Err(Error::Fenced) => break,
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Transactor {
    async fn run_one(&self, sender: &Sender) -> Result<Ending, Error> {
        let (client, producer, mut rng) = (&self.client, &sender.producer, self.client.rng());
        let (state, partitions) = (&client.state, Vec::from_iter(partitions_of(&self.topics)));
        let (transaction, mut ending) = (Transaction(state.new_number().into()), Ending::default());
        producer.begin_transaction()?;
        let mut outcomes = Vec::new();
        for _ in 0..rng.u8(1..4) {
            let (topic, index) = pick(&mut rng, &partitions);
            outcomes.push(sender.send(topic, index, Promise::Within(transaction)).await);
        }
        // Otherwise it ends with its records on their way.
        if rng.u8(..4) > 0 {
            join_all(outcomes.drain(..)).await;
            client.rest(if rng.u8(..16) == 0 { 1000 } else { 30 }).await;
        }
        if rng.bool() {
            let position = PartitionOffset::new(self.topics[0].name, 0, transaction.0 as i64);
            client.note_commit(self.group, &self.topics[0], &position, Some(transaction));
            let (membership, began) = (self.consumer.group_metadata()?, client.runtime.now());
            // After a failure the commit fails too.
            _ = producer.send_offsets_to_transaction(&[position], &membership).await;
            ending.has_stragglers |= client.may_have_retried(began);
        }
        if rng.u8(..4) > 0 {
            state.note(Event::Committing(transaction));
            let began = client.runtime.now();
            match until_decided(async || producer.commit_transaction().await).await {
                Ok(()) => ending.has_committed = true,
                Err(error) => trace(format_args!("{transaction:?} cannot commit: {error}")),
            }
            ending.has_stragglers |= client.may_have_retried(began);
        }
        if ending.has_committed {
            state.note(Event::Committed(transaction));
        } else {
            until_decided(async || producer.abort_transaction().await).await?;
            state.note(Event::Aborted(transaction));
        }
        join_all(outcomes).await;
        Ok(ending)
    }
}

async fn until_decided(end: impl AsyncFn() -> Result<(), Error>) -> Result<(), Error> {
    loop {
        match end().await {
            Err(Error::TimedOut { .. }) => {}
            decided => return decided,
        }
    }
}
