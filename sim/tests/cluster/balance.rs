//! How evenly three brokers of 32 shards spread their work. `--nocapture` shows the table that
//! `docs/internals/scaling.md` has.
//!
//! This is a model: it counts work, and takes the busiest shard for the limit of a broker.

use std::time::Duration;

use futures_util::future::join_all;
use ringmill_core::runtime::Tick;
use ringmill_net::client::ClientConnection;
use ringmill_sim::simulation::{
    ClusterSpec, Role, World,
    workload::{ClientHost, Policy},
};

use crate::messages::produce_request;

const BROKERS: usize = 3;
const SHARDS: usize = 32;
const BATCHES_PER_REQUEST: usize = 16;
const INTERVAL: Duration = Duration::from_millis(2000);
/// The load of an interval comes in this part of it, so that every report has all of it or none.
const BURST_MS: std::ops::Range<u64> = 1000..1700;
const LEAST_SPEED_UP: f64 = 24.0;

struct Model {
    world: World,
    /// Each with the partitions of the requests that it sends in one interval.
    producers: Vec<(ClientConnection, Vec<Vec<i32>>)>,
}

/// By broker and shard: appends, bytes, messages, and the appends and messages together.
type Work = Vec<Vec<[u64; 4]>>;

impl Model {
    /// Partition `n` gets `batches[n]` batches in each interval.
    fn start(batches: &[usize]) -> Model {
        let mut spec = ClusterSpec::of(&[Role::Both; BROKERS]);
        spec.settings.extend([
            format!("ringmill.shards={SHARDS}"),
            format!("ringmill.shard.balance.interval.ms={}", INTERVAL.as_millis()),
        ]);
        let patient = [
            "ringmill.shard.hot.percent=0",
            "replica.lag.time.max.ms=30000",
            "ringmill.scrub.interval.ms=86400000",
        ];
        spec.settings.extend(patient.map(String::from));
        let (mut world, count) = (World::new(1, spec, false), batches.len() as i32);
        world.settle().unwrap();
        world
            .perform("a topic", async move |it| it.create_topic("t", Policy::Keep, count).await)
            .unwrap();
        world.settle().unwrap();
        let (image, mut producers) = (world.newest_image().unwrap(), Vec::new());
        for node in 0..BROKERS {
            let leads = |index: &i32| {
                image.topic("t").unwrap().partitions[*index as usize].leader.unwrap().0
                    == node as i32
            };
            let mut all = Vec::from_iter(
                (0..count).filter(leads).flat_map(|it| vec![it; batches[it as usize]]),
            );
            world.rng.shuffle(&mut all);
            for share in all.chunks(all.len().div_ceil(SHARDS)) {
                let connection = world
                    .perform("a connection", async move |it| it.connect(node).await)
                    .unwrap()
                    .unwrap();
                producers
                    .push((connection, share.chunks(BATCHES_PER_REQUEST).map(Vec::from).collect()));
            }
        }
        Model { world, producers }
    }

    fn work(&self) -> Work {
        let of_node = |node: &ringmill_sim::simulation::Node| {
            let shards = node.replicas_by_shard().into_iter().zip(node.mail_counts());
            Vec::from_iter(shards.map(|(replicas, mail)| {
                let logs = || replicas.iter().map(|it| it.log());
                let (appends, messages) =
                    (logs().map(|it| it.end_offset().0 as u64).sum(), mail.received + mail.batches);
                [appends, logs().map(|it| it.size()).sum(), messages, appends + messages]
            }))
        };
        self.world.nodes.iter().map(of_node).collect()
    }

    /// The busiest shard's share of each kind of work in one interval, on the broker where that is
    /// highest. `None` if a replica has moved meanwhile.
    fn run_interval(&mut self) -> Option<[f64; 4]> {
        let places = |world: &World| {
            Vec::from_iter(
                world
                    .nodes
                    .iter()
                    .flat_map(|it| it.replicas_by_shard())
                    .map(|it| Vec::from_iter(it.iter().map(|it| it.id()))),
            )
        };
        let since_start = self.world.now() - Tick::default();
        let wait_ms = (BURST_MS.start + INTERVAL.as_millis() as u64
            - since_start.as_millis() as u64 % INTERVAL.as_millis() as u64)
            % INTERVAL.as_millis() as u64;
        let placed = places(&self.world);
        self.world.run_for(Duration::from_millis(wait_ms), |_| false).unwrap();
        let (before, start, burst) =
            (self.work(), self.world.now(), Duration::from_millis(BURST_MS.end - BURST_MS.start));
        let mut producers = std::mem::take(&mut self.producers);
        let send = async move |host: ClientHost| {
            join_all(producers.iter_mut().map(async |(connection, requests)| {
                for (step, partitions) in (0..).zip(requests.iter()) {
                    host.runtime.sleep_until(start + burst * step / requests.len() as u32).await;
                    let response = connection
                        .call(&produce_request(partitions.clone()).with_timeout_ms(30_000), 9)
                        .await
                        .unwrap();
                    assert!(
                        response.responses[0]
                            .partition_responses
                            .iter()
                            .all(|it| it.error_code == 0)
                    );
                }
            }))
            .await;
            producers
        };
        self.producers = self.world.perform("acknowledgements", send).unwrap();

        let after = (places(&self.world) == placed).then(|| self.work())?;
        let share = |kind: usize, (after, before): (&Vec<[u64; 4]>, &Vec<[u64; 4]>)| {
            let done = Vec::from_iter(
                after.iter().zip(before).map(|(after, before)| after[kind] - before[kind]),
            );
            *done.iter().max().unwrap() as f64 / done.iter().sum::<u64>() as f64
        };
        Some(
            [0, 1, 2, 3].map(|kind| {
                after.iter().zip(&before).map(|it| share(kind, it)).fold(0.0, f64::max)
            }),
        )
    }
}

/// Gives the speed-up that the shares allow. The batches are small and of one size, so the work is in
/// the appends and the messages, which cost about the same.
fn report(load: &str, shares: [f64; 4]) -> f64 {
    let [appends, bytes, messages, both] = shares.map(|share| 100.0 * share);
    let speed_up = 100.0 / both;
    println!(
        "| {load} | {appends:.2}% | {bytes:.2}% | {messages:.2}% | {both:.2}% | {speed_up:.1} |"
    );
    speed_up
}

#[test]
fn keyed_load_is_even_from_the_start() {
    let mut model = Model::start(&[16; 384]);
    model.run_interval();
    assert!(
        report("Keyed", model.run_interval().expect("nothing needs to move")) >= LEAST_SPEED_UP
    );
}

#[test]
fn skewed_load_is_evened_out() {
    // By Zipf's law with an exponent of a half: the busiest has 2.6% of all.
    let mut batches =
        Vec::from_iter((1..=384).map(|rank| (160.0 / f64::from(rank).sqrt()) as usize));
    fastrand::Rng::with_seed(1).shuffle(&mut batches);
    let mut model = Model::start(&batches);
    let first =
        report("Skewed, as placed", model.run_interval().expect("no shard has reported yet"));
    let mut calm = 0;
    let settled = (0..20).find_map(|_| {
        let shares = model.run_interval();
        calm = if shares.is_some() { calm + 1 } else { 0 };
        shares.filter(|_| calm == 4)
    });
    assert!(first < LEAST_SPEED_UP);
    assert!(report("Skewed, after the moves", settled.expect("the moves end")) >= LEAST_SPEED_UP);
}
