//! A fault at every I/O of seeded workloads, and another at every I/O of the recovery after it.

use fastrand::Rng;
use futures_util::future::join_all;
use ringmill_core::sync::Latest;

use super::*;

const CLIENTS: usize = 3;
const REQUESTS_PER_CLIENT: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash(Crash),
    /// An I/O error, which ends the process.
    Error,
}

const FAULTS: [Fault; 3] =
    [Fault::Crash(Crash::PowerLoss), Fault::Crash(Crash::Kill), Fault::Error];

/// The partition count of each of one client's topics.
type Counts = BTreeMap<String, i32>;

/// What callers have been told, which no fault may take back.
#[derive(Default)]
struct Ledger {
    /// By client: what its topics become if its unanswered request takes effect.
    unanswered: BTreeMap<usize, Counts>,
    producer_ids: Vec<Range<i64>>,
}

struct Trial {
    node: Node,
    rng: Rng,
    ledger: Rc<RefCell<Ledger>>,
    /// Enough to run it again.
    story: String,
}

impl Trial {
    fn new(seed: u64) -> Trial {
        let mut node = Node::new(seed);
        // About every third round ends in a snapshot.
        node.config.snapshot_threshold_bytes = 1500;
        let story = format!("seed {seed}");
        Trial { node, rng: Rng::with_seed(seed), ledger: Rc::default(), story }
    }

    /// Runs `phase` with a fault after `changes` disk changes. Gives whether it got that far.
    fn interrupt(&mut self, fault: Fault, changes: u64, phase: fn(&mut Trial) -> bool) -> bool {
        self.story += &format!(", {fault:?} after {changes}");
        match fault {
            Fault::Crash(_) => self.node.simulation.crash_after(changes),
            Fault::Error => self.node.simulation.fail_after(changes),
        }
        let finished = phase(self);
        self.node.simulation.restart(match fault {
            Fault::Crash(crash) => crash,
            Fault::Error => Crash::Kill,
        });
        !finished
    }

    /// Starts the controller and checks what it found. False if a fault struck first.
    fn recover(&mut self) -> bool {
        let (published, story) = (self.node.image(), &self.story);
        match self.node.try_start() {
            Some(Ok(())) => self.node.config.cluster_id = Some(self.node.image().cluster_id()),
            None | Some(Err(ControllerError::Disk(_))) => return false,
            Some(Err(error)) => panic!("{story}: {error}"),
        }
        let found = self.node.image();
        assert!([UniqueId::NONE, found.cluster_id()].contains(&published.cluster_id()), "{story}");
        let unanswered = std::mem::take(&mut self.ledger.borrow_mut().unanswered);
        let shape = |topic: &Arc<Topic>| (topic.id, topic.partitions.len());
        for client in 0..CLIENTS {
            let unchanged =
                topics_of(client, &found).map(shape).eq(topics_of(client, &published).map(shape));
            let took_effect = unanswered.get(&client) == Some(&counts_of(client, &found));
            assert!(unchanged || took_effect, "{story}: {published:#?} became {found:#?}");
        }
        let blocks = &self.ledger.borrow().producer_ids;
        assert!(blocks.iter().all(|block| block.end <= found.next_producer_id()), "{story}");
        true
    }

    /// False if a fault struck first.
    fn recover_and_work(&mut self) -> bool {
        if !self.recover() {
            return false;
        }
        let clients = Vec::from_iter((0..CLIENTS).map(|number| Client {
            number,
            rng: self.rng.fork(),
            handle: self.node.handle.clone(),
            image: self.node.published.clone(),
            ledger: self.ledger.clone(),
        }));
        let handle = self.node.handle.clone();
        let work = async move {
            join_all(clients.into_iter().map(Client::work)).await;
            // Answered only after the last round's snapshot, and only by a living controller.
            errors(handle.delete_topics(vec![named("nope")]).await) == "UnknownTopicOrPartition"
        };
        self.node.run(work) == Some(true)
    }

    /// What a recovery showed must outlast a power cut, and so must what is added to it.
    fn finish(mut self, work: bool) {
        assert!(if work { self.recover_and_work() } else { self.recover() }, "{}", self.story);
        self.node.simulation.restart(Crash::PowerLoss);
        assert!(self.recover(), "{}", self.story);
    }
}

/// Changes topics of its own, one request at a time.
struct Client {
    number: usize,
    rng: Rng,
    handle: ControllerHandle,
    image: Rc<Latest<Arc<Image>>>,
    ledger: Rc<RefCell<Ledger>>,
}

impl Client {
    async fn work(mut self) {
        for _ in 0..REQUESTS_PER_CLIENT {
            self.request().await.unwrap();
            self.ledger.borrow_mut().unanswered.remove(&self.number);
        }
    }

    async fn request(&mut self) -> Result<(), Refusal> {
        let mut counts = counts_of(self.number, &self.image.get());
        let announce = |counts: &Counts| {
            self.ledger.borrow_mut().unanswered.insert(self.number, counts.clone());
        };
        match (self.rng.u8(..5), self.rng.choice(counts.clone())) {
            (0, _) => {
                let block = self.handle.allocate_producer_ids().await?;
                let earlier = &mut self.ledger.borrow_mut().producer_ids;
                assert!(earlier.iter().all(|it| it.end <= block.start || block.end <= it.start));
                earlier.push(block);
            }
            (1, Some((name, _))) => {
                counts.remove(&name);
                announce(&counts);
                self.handle.delete_topics(vec![named(&name)]).await.remove(0)?;
            }
            (2, Some((name, count))) => {
                counts.insert(name.clone(), count + 2);
                announce(&counts);
                let growth = vec![growth(&name, count + 2)];
                self.handle.create_partitions(growth, false).await.remove(0)?;
            }
            // Two topics, which must appear together, in a frame that spans sectors.
            _ => {
                let topics = [self.rng.i32(1..8), 1]
                    .map(|count| topic(&format!("{}-{}", self.number, self.rng.u64(..)), count));
                counts.extend(topics.iter().map(|new| (new.name.clone(), new.partitions)));
                announce(&counts);
                self.handle.create_topics(topics.into(), false).await.remove(0)?;
            }
        }
        assert_eq!(counts_of(self.number, &self.image.get()), counts, "published by now");
        Ok(())
    }
}

fn topics_of(client: usize, image: &Image) -> impl Iterator<Item = &Arc<Topic>> {
    let prefix = format!("{client}-");
    image.topics().filter(move |topic| topic.name.starts_with(&prefix))
}

fn counts_of(client: usize, image: &Image) -> Counts {
    topics_of(client, image).map(|it| (it.name.clone(), it.partitions.len() as i32)).collect()
}

#[test]
fn a_fault_at_any_point_loses_nothing_that_was_published() {
    for (seed, fault) in seeds(4).flat_map(|seed| FAULTS.map(|fault| (seed, fault))) {
        for changes in 0.. {
            let mut trial = Trial::new(seed);
            if !trial.interrupt(fault, changes, Trial::recover_and_work) {
                let first_frame =
                    u64::from_le_bytes(trial.node.read(LOG)[16..24].try_into().unwrap());
                assert!(first_frame > 1, "seed {seed} takes no snapshot");
                break;
            }
            trial.finish(true);
        }
    }
}

#[test]
fn a_second_fault_at_any_point_of_the_recovery_loses_nothing_either() {
    for seed in seeds(2) {
        // The seeds go through the pairs of faults in turn.
        let [first, second] = [seed / 3 + seed, seed].map(|turn| FAULTS[turn as usize % 3]);
        'workload: for changes in 0.. {
            for recovery_changes in 0.. {
                let mut trial = Trial::new(seed);
                if !trial.interrupt(first, changes, Trial::recover_and_work) {
                    break 'workload;
                }
                if !trial.interrupt(second, recovery_changes, Trial::recover) {
                    break;
                }
                trial.finish(false);
            }
        }
    }
}

#[test]
fn a_seed_replays_to_the_same_bytes() {
    let log = |seed| {
        let mut trial = Trial::new(seed);
        assert!(trial.interrupt(FAULTS[0], 25, Trial::recover_and_work));
        assert!(trial.recover_and_work());
        (trial.node.read(LOG), trial.node.simulation.runtime().now())
    };
    assert_eq!(log(1), log(1));
    assert_ne!(log(1), log(2));
}
