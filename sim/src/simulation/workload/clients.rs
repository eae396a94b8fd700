//! The topics and the clients that a seed picks.

use std::{cell::Cell, rc::Rc};

use fastrand::Rng;
use futures_util::future::{FutureExt, join_all};
use ringmill_controller::metadata::Image;
use ringmill_core::{
    planted::Bug,
    runtime::{
        LocalBoxFuture, Priority,
        sim::{Crash, Simulation},
    },
};

use super::{ClientHost, Failure, Group, Policy, ShareClient, Topic, transactions::transact};
use crate::{
    history::{Isolation, Promise},
    simulation::{World, log_capture::trace, spec::pick},
};

/// Every run has it. Its retention is the default of seven days, and its records are all new.
pub const KEPT_TOPIC: &str = "kept";
pub const TRIMMED_TOPIC: &str = "trimmed";

#[derive(Default)]
pub struct Workload {
    clients: Vec<Client>,
    /// It holds the only record of which topic is which, so it never crashes.
    churner: Option<Client>,
    /// The brokers create these when a client first needs them.
    internal_topics: Vec<&'static str>,
    /// The topic that a share group reads, if there is one.
    pub shared: Option<Topic>,
}

struct Client {
    machine: ClientHost,
    program: Box<dyn Fn(ClientHost) -> LocalBoxFuture<'static, Result<(), Failure>>>,
    is_done: Rc<Cell<bool>>,
}

impl Client {
    fn start<Run: Future<Output = Result<(), Failure>> + 'static>(
        world: &World,
        program: impl Fn(ClientHost) -> Run + 'static,
    ) -> Client {
        let machine = ClientHost::new(&world.state, &world.operator.host);
        let program = Box::new(move |machine| program(machine).boxed_local());
        let client = Client { machine, program, is_done: Rc::default() };
        client.launch();
        client
    }

    fn launch(&self) {
        let (state, is_done) = (self.machine.state.clone(), self.is_done.clone());
        let run = (self.program)(self.machine.clone());
        self.machine.runtime.spawn(Priority::Request, async move {
            match run.await {
                Ok(()) => is_done.set(true),
                Err(failure) => state.failure.set(Some(failure)),
            }
        });
    }
}

impl Workload {
    /// Creates the topics, and starts the clients.
    pub fn draw(world: &mut World) -> Result<Workload, Failure> {
        let mut rng = world.rng.fork();
        let mut wanted = vec![(KEPT_TOPIC, Policy::Keep, rng.i32(1..4))];
        wanted.extend((rng.u8(..3) == 0).then_some(("compacted", Policy::Compact, 1)));
        wanted.extend((rng.u8(..3) == 0).then_some((TRIMMED_TOPIC, Policy::Trim, 1)));
        let topics: Rc<[Topic]> = world.perform("the topics are created", async move |it| {
            let create = |(name, policy, partitions)| it.create_topic(name, policy, partitions);
            join_all(wanted.into_iter().map(create)).await.into()
        })?;

        let mut workload = Workload::default();
        // Without a share group, a run would be wasted on a bug that only those meet.
        let needs_one = [Bug::ForgottenAcceptances, Bug::UncheckedLockHolder].map(Bug::is_planted);
        if rng.u8(..3) == 0 || needs_one.contains(&true) {
            world.perform("a share group is prepared", async |it| {
                ShareClient(it).prepare_group().await
            })?;
            workload.internal_topics.push("__consumer_offsets");
            workload.shared = Some(topics[0].clone());
            for _ in 0..rng.u8(2..5) {
                let topic = topics[0].clone();
                workload
                    .clients
                    .push(Client::start(world, move |it| ShareClient(it).work(topic.clone())));
            }
        }
        let weaker = pick(&mut rng, &[None, None, Some(Promise::None), Some(Promise::AtLeastOnce)]);
        for promise in [Promise::Once].into_iter().chain(weaker) {
            let topics = topics.clone();
            workload
                .clients
                .push(Client::start(world, move |it| it.produce(topics.clone(), promise)));
        }
        let followed = pick(&mut rng, &topics);
        let isolation = pick(&mut rng, &[Isolation::Committed, Isolation::Uncommitted]);
        workload
            .clients
            .push(Client::start(world, move |it| it.consume(followed.clone(), isolation)));
        for _ in 0..pick(&mut rng, &[0, 0, 0, 1, 2]) {
            let topic = topics[0].clone();
            workload.internal_topics.push("__consumer_offsets");
            workload
                .clients
                .push(Client::start(world, move |it| it.consume_in_group(Group(0), topic.clone())));
        }
        for group in (1..=pick(&mut rng, &[0, 0, 1, 1, 2])).map(Group) {
            workload.internal_topics.extend(["__consumer_offsets", "__transaction_state"]);
            let topics = topics.clone();
            workload
                .clients
                .push(Client::start(world, move |it| transact(it, group, topics.clone())));
        }
        if rng.u8(..5) == 0 {
            let producer_host = ClientHost::new(&world.state, &world.operator.host);
            workload.churner =
                Some(Client::start(world, move |it| it.churn(producer_host.clone())));
        }
        Ok(workload)
    }

    /// For a link's target, which has a producer of its own.
    pub fn beside_mirrors(world: &mut World) -> Result<Workload, Failure> {
        let create = async move |it: ClientHost| it.create_topic("own", Policy::Keep, 1).await;
        let topics: Rc<[Topic]> = [world.perform("the topic is created", create)?].into();
        let producer = Client::start(world, move |it| it.produce(topics.clone(), Promise::Once));
        Ok(Workload { clients: vec![producer], ..Workload::default() })
    }

    pub fn may_create_topics(&self, image: &Image) -> bool {
        self.churner.is_some()
            || image.links().all().len() > 0
            || self.internal_topics.iter().any(|it| image.topic(it).is_none())
    }

    pub fn hosts(&self) -> Vec<Rc<Simulation>> {
        self.clients.iter().map(|client| client.machine.host.clone()).collect()
    }

    /// It starts again at once, as a new instance.
    pub fn crash_one(&self, rng: &mut Rng) {
        let index = rng.usize(..self.clients.len());
        trace(format_args!("client {index} crashes"));
        self.clients[index].machine.host.restart(pick(rng, &[Crash::Kill, Crash::PowerLoss]));
        self.clients[index].launch();
    }

    pub fn is_done(&self) -> bool {
        self.clients.iter().chain(&self.churner).all(|client| client.is_done.get())
    }
}
