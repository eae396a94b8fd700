//! Runs the coordinators' state machines, each on the shard that leads its partition.

mod seat;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use futures_util::future::{join_all, try_join_all};
use kafka_protocol::{ResponseError, protocol::StrBytes};
use ringmill_config::{CoordinatorSettings, InternalTopic};
use ringmill_controller::metadata::Image;
use ringmill_coordinator::{Context, Machine, Topics, partition_for};
use ringmill_core::{BrokerId, PartitionId, ShardId, TopicId};

pub use self::seat::Seat;
use crate::{
    connection::Client,
    ration::Ration,
    shard::{ByShard, Shard},
};

/// What the broker adds to one kind of machine.
pub trait Hosted: Machine + Sized + 'static {
    /// It lasts as long as one machine does.
    type Extra: Default;

    fn new(settings: &CoordinatorSettings) -> Self;
    fn topic(settings: &CoordinatorSettings) -> &InternalTopic;
    fn seats(shard: &Shard) -> &Seats<Self>;
    /// Takes what a call has left besides its records, which have been appended.
    fn after_call(&mut self, extra: &mut Self::Extra, seat: &Rc<Seat<Self>>);
}

/// The partitions of one internal topic that a shard leads.
pub struct Seats<M: Hosted> {
    taken: RefCell<BTreeMap<PartitionId, Rc<Seat<M>>>>,
    ration: Ration,
}

/// A client's request to coordinators.
pub struct Call<'a> {
    pub shard: &'a Rc<Shard>,
    pub client: &'a mut Client,
    pub version: i16,
}

impl<M: Hosted> Seats<M> {
    pub fn new(ration: Ration) -> Self {
        Seats { taken: RefCell::default(), ration }
    }

    pub fn all(&self) -> Vec<Rc<Seat<M>>> {
        self.taken.borrow().values().cloned().collect()
    }

    /// The seat for a partition of this topic, which is taken now if it is still free. A replica
    /// that was being truncated begins to lead with no new image to say so.
    pub fn get(&self, shard: &Rc<Shard>, id: PartitionId) -> Result<Rc<Seat<M>>, ResponseError> {
        let mut seats = self.taken.borrow_mut();
        if let Some(seat) = seats.get(&id) {
            return Ok(seat.clone());
        }
        let replica = shard.replicas().get(id).map_err(|_| ResponseError::NotCoordinator)?;
        let stint = replica.check_leader(None).map_err(|_| ResponseError::NotCoordinator)?;
        Ok(seats.entry(id).or_insert(Seat::take(shard.clone(), replica, stint)).clone())
    }

    /// Gives up the partitions that this shard has ceased to lead, and loads its new ones.
    pub fn follow_leadership(&self, shard: &Rc<Shard>) {
        self.taken
            .borrow_mut()
            .extract_if(.., |_, seat| !seat.leads())
            .for_each(|(_, seat)| seat.vacate());
        let image = shard.image();
        let Some(topic) = image.topic(M::topic(&shard.node.settings.coordinators).name) else {
            return;
        };
        shard.own_share(topic).for_each(|(id, _)| _ = self.get(shard, id));
    }
}

/// The partition that holds `key`, and the shard that has it if this broker does.
pub fn locate<M: Hosted>(
    shard: &Shard,
    key: &str,
) -> Result<(ShardId, PartitionId), ResponseError> {
    let image = shard.image_ref();
    let topic = image.topic(M::topic(&shard.node.settings.coordinators).name);
    let topic = topic.ok_or(ResponseError::NotCoordinator)?;
    let index = partition_for(key, topic.partitions.len());
    let owner = shard.routes.borrow().owner(&topic.partitions[index as usize]);
    Ok((owner, PartitionId { topic: topic.id, index }))
}

/// The broker that leads the partition that holds `key`.
pub fn coordinator_of<M: Hosted>(shard: &Shard, key: &str) -> Result<BrokerId, ResponseError> {
    let (_, id) = locate::<M>(shard, key)?;
    let leader = shard.image_ref().partition(id).and_then(|(_, partition)| partition.leader);
    leader.ok_or(ResponseError::CoordinatorNotAvailable)
}

/// Runs `job` where the machine for `key` is.
pub async fn at_seat<M: Hosted, T: Send + 'static>(
    shard: &Rc<Shard>,
    key: &str,
    job: impl AsyncFnOnce(Rc<Seat<M>>) -> Result<T, ResponseError> + Send + 'static,
) -> Result<T, ResponseError> {
    let (owner, id) = locate::<M>(shard, key)?;
    shard
        .ask(owner, async move |owner: Rc<Shard>| job(M::seats(&owner).get(&owner, id)?).await)
        .await
}

pub fn code<T>(outcome: &Result<T, ResponseError>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

impl Call<'_> {
    /// As [`at_seat`], and draws the connection towards that shard.
    pub async fn at_seat<M: Hosted, T: Send + 'static>(
        &mut self,
        key: &str,
        job: impl AsyncFnOnce(Rc<Seat<M>>) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        self.client.affinity.note(locate::<M>(self.shard, key)?.0, 0);
        at_seat(self.shard, key, job).await
    }

    /// Calls the machine for `key`, and gives the outcome once all that it rests on has committed.
    pub async fn decide<M: Hosted, T: Send + 'static>(
        &mut self,
        key: &str,
        act: impl FnOnce(&mut M, &Context) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        self.at_seat(key, async |seat: Rc<Seat<M>>| seat.decide(act).await).await
    }

    /// What all of this broker's machines of one kind have to `list`.
    pub async fn gather<M: Hosted, T: Send + 'static>(
        &self,
        list: impl Fn(&M, &Context) -> Vec<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>, ResponseError> {
        let list = Arc::new(list);
        let of_shard = async move |shard: Rc<Shard>| {
            let mut listed = Vec::new();
            for seat in M::seats(&shard).all() {
                match seat.call(|machine, cx| list(machine, cx)) {
                    Err(ResponseError::NotCoordinator) => {}
                    items => listed.extend(items?),
                }
                shard.runtime.yield_if_needed().await;
            }
            Ok(listed)
        };
        Ok(try_join_all(self.shard.ask_all(of_shard)).await?.into_iter().flatten().collect())
    }

    /// As [`Call::decide`] for many keys, with one hop to each shard. `must_confirm` ends with
    /// [`Seat::confirmed`].
    pub async fn decide_each<M: Hosted, I: Send + 'static, T: Send + 'static>(
        &mut self,
        items: Vec<(StrBytes, I)>,
        must_confirm: bool,
        act: fn(&mut M, &Context, &str, I) -> Result<T, ResponseError>,
    ) -> Vec<Result<T, ResponseError>> {
        let (mut outcomes, mut by_shard) = (Vec::new(), ByShard::default());
        for (position, (key, item)) in items.into_iter().enumerate() {
            outcomes.push(Err(ResponseError::NotCoordinator));
            if let Ok((owner, id)) = locate::<M>(self.shard, &key) {
                by_shard.push(owner, (position, id, key, item));
            }
        }
        let ask = |(owner, items): (_, Vec<_>)| {
            self.shard.ask(owner, move |owner| decide_all(owner, items, must_confirm, act))
        };
        for (position, outcome) in
            join_all(by_shard.0.into_iter().map(ask)).await.into_iter().flatten()
        {
            outcomes[position] = outcome;
        }
        outcomes
    }
}

async fn decide_all<M: Hosted, I, T>(
    owner: Rc<Shard>,
    items: Vec<(usize, PartitionId, StrBytes, I)>,
    must_confirm: bool,
    act: fn(&mut M, &Context, &str, I) -> Result<T, ResponseError>,
) -> Vec<(usize, Result<T, ResponseError>)> {
    let (mut by_seat, mut outcomes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    items.into_iter().for_each(|(position, id, key, item)| {
        by_seat.entry(id).or_default().push((position, key, item))
    });
    let at_seat = async |(id, items): (_, Vec<(usize, StrBytes, I)>)| {
        let (seat, mut decided) = (M::seats(&owner).get(&owner, id), Vec::new());
        for (position, key, item) in items {
            decided.push((
                position,
                seat.clone().and_then(|it| it.call(|machine, cx| act(machine, cx, &key, item))?),
            ));
            owner.runtime.yield_if_needed().await;
        }
        if let Ok(seat) = seat
            && let Err(error) =
                if must_confirm { seat.confirmed().await } else { seat.committed().await }
        {
            decided.iter_mut().for_each(|(_, outcome)| *outcome = Err(error));
        }
        decided
    };
    join_all(by_seat.into_iter().map(at_seat)).await.into_iter().for_each(|it| outcomes.extend(it));
    outcomes
}

struct KnownTopics<'a> {
    image: &'a Image,
    version: u64,
}

impl Topics for KnownTopics<'_> {
    fn version(&self) -> u64 {
        self.version
    }

    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        self.image.topic(name).map(|topic| (topic.id, topic.partitions.len() as i32))
    }

    fn name(&self, id: TopicId) -> Option<&str> {
        self.image.topic_by_id(id).map(|topic| topic.name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.image.topics().map(|topic| topic.name.as_str()))
    }

    fn was_deleted(&self, id: TopicId) -> bool {
        self.image.was_deleted(id)
    }
}
