//! The topics and the clients that a seed picks.

use std::{cell::Cell, rc::Rc};

use fastrand::Rng;
use futures_util::future::{FutureExt, join_all};
use ringmill_controller::metadata::Image;
use ringmill_core::runtime::{
    LocalBoxFuture, Priority,
    sim::{Crash, Simulation},
};

use super::{Actor, Failure, Group, Policy, Topic};
use crate::{
    history::{Isolation, Promise},
    simulation::{World, diary::trace, shape::pick},
};

/// Every run has it. Its retention is the default of seven days, and its records are all new.
pub const KEPT_TOPIC: &str = "kept";

#[derive(Default)]
pub struct Cast {
    clients: Vec<Client>,
    /// It holds the only record of which topic is which, so it never crashes.
    churner: Option<Client>,
    /// The brokers create these when a client first needs them.
    internal_topics: Vec<&'static str>,
}

struct Client {
    actor: Actor,
    program: Box<dyn Fn(Actor) -> LocalBoxFuture<'static, Result<(), Failure>>>,
    is_done: Rc<Cell<bool>>,
}

impl Client {
    fn start<Run: Future<Output = Result<(), Failure>> + 'static>(
        world: &World,
        program: impl Fn(Actor) -> Run + 'static,
    ) -> Client {
        let actor = Actor::new(&world.stage, &world.operator.host);
        let program = Box::new(move |actor| program(actor).boxed_local());
        let client = Client { actor, program, is_done: Rc::default() };
        client.launch();
        client
    }

    fn launch(&self) {
        let (stage, is_done) = (self.actor.stage.clone(), self.is_done.clone());
        let run = (self.program)(self.actor.clone());
        self.actor.runtime.spawn(Priority::Request, async move {
            match run.await {
                Ok(()) => is_done.set(true),
                Err(failure) => stage.failure.set(Some(failure)),
            }
        });
    }
}

impl Cast {
    /// Creates the topics, and starts the clients.
    pub fn draw(world: &mut World) -> Result<Cast, Failure> {
        let mut rng = world.rng.fork();
        let mut wanted = vec![(KEPT_TOPIC, Policy::Keep, rng.i32(1..4))];
        wanted.extend((rng.u8(..3) == 0).then_some(("compacted", Policy::Compact, 1)));
        wanted.extend((rng.u8(..3) == 0).then_some(("trimmed", Policy::Trim, 1)));
        let topics: Rc<[Topic]> = world.perform("the topics are created", async move |it| {
            let create = |(name, policy, partitions)| it.create_topic(name, policy, partitions);
            join_all(wanted.into_iter().map(create)).await.into()
        })?;

        let mut cast = Cast::default();
        let weaker = pick(&mut rng, &[None, None, Some(Promise::None), Some(Promise::AtLeastOnce)]);
        for promise in [Promise::Once].into_iter().chain(weaker) {
            let topics = topics.clone();
            cast.clients.push(Client::start(world, move |it| it.produce(topics.clone(), promise)));
        }
        let followed = pick(&mut rng, &topics);
        let isolation = pick(&mut rng, &[Isolation::Committed, Isolation::Uncommitted]);
        cast.clients.push(Client::start(world, move |it| it.consume(followed.clone(), isolation)));
        for _ in 0..pick(&mut rng, &[0, 0, 0, 1, 2]) {
            let topic = topics[0].clone();
            cast.internal_topics.push("__consumer_offsets");
            cast.clients
                .push(Client::start(world, move |it| it.take_part(Group(0), topic.clone())));
        }
        for group in (1..=pick(&mut rng, &[0, 0, 1, 1, 2])).map(Group) {
            cast.internal_topics.extend(["__consumer_offsets", "__transaction_state"]);
            let topics = topics.clone();
            cast.clients.push(Client::start(world, move |it| it.transact(group, topics.clone())));
        }
        if rng.u8(..5) == 0 {
            let lodger = Actor::new(&world.stage, &world.operator.host);
            cast.churner = Some(Client::start(world, move |it| it.churn(lodger.clone())));
        }
        Ok(cast)
    }

    pub fn may_create_topics(&self, image: &Image) -> bool {
        self.churner.is_some() || self.internal_topics.iter().any(|it| image.topic(it).is_none())
    }

    pub fn hosts(&self) -> Vec<Rc<Simulation>> {
        self.clients.iter().map(|client| client.actor.host.clone()).collect()
    }

    /// It starts again at once, as a new instance.
    pub fn crash_one(&self, rng: &mut Rng) {
        let index = rng.usize(..self.clients.len());
        trace(format_args!("client {index} crashes"));
        self.clients[index].actor.host.restart(pick(rng, &[Crash::Kill, Crash::PowerLoss]));
        self.clients[index].launch();
    }

    pub fn is_done(&self) -> bool {
        self.clients.iter().chain(&self.churner).all(|client| client.is_done.get())
    }
}
