//! The end of a run: what has survived is read, and the history is judged.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::Arc,
};

use rdkafka::Offset;
use ringmill_core::batch::Batch;
use ringmill_sim::history::{self, Anomaly, Event, Partition, Promise};

use crate::{
    cluster::Cluster,
    consumers::{NO_GROUP, Reader},
    network::NODES,
    producers::Sender,
    recorder::Recorder,
    topics::{COMPACTED, KEPT, RETAINED_RECORDS, TOPICS, TRIMMED, partitions_of},
    workload::client_config,
};

type Ends = BTreeMap<Partition, i64>;

/// No client may be at work. It stops the cluster.
pub fn run(cluster: &mut Cluster, recorder: &Arc<Recorder>) -> Vec<Anomaly> {
    let ends = mark_ends(cluster, recorder);
    read_everything(cluster, recorder, ends.clone());
    fetch_last_offsets(cluster, recorder);
    cluster.until_healthy();
    cluster.stop();

    let partition = TRIMMED.partition(0);
    recorder.note(Event::Trimmed { partition, start: ends[&partition] + 1 - RETAINED_RECORDS });
    recorder.note(Event::Compacted { topic: COMPACTED.number });
    compare_replicas(cluster, &ends);
    let mut events = recorder.history();
    place_implied_acknowledgements(&mut events);
    history::check(&events)
}

/// librdkafka takes a batch's acknowledgement for those before it too, and gives them no offset.
/// They get the one at which they were read, or one past every end if they should have been.
fn place_implied_acknowledgements(events: &mut Vec<Event>) {
    let (mut read_at, mut promises, mut committed) =
        (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    for event in &*events {
        match *event {
            Event::Read { value, offset, .. } | Event::Survived { value, offset, .. } => {
                read_at.insert(value, offset);
            }
            Event::Sending { value, partition, promise, .. } if partition.topic == KEPT.number => {
                promises.insert(value, promise);
            }
            Event::Committed(transaction) => _ = committed.insert(transaction),
            _ => {}
        }
    }
    events.retain_mut(|event| {
        let Event::Acknowledged { value, offset: offset @ ..0 } = event else { return true };
        let must_survive = match promises.get(value) {
            Some(Promise::Within(transaction)) => committed.contains(transaction),
            promise => promise.is_some(),
        };
        let place = read_at.get(value).copied().or(must_survive.then_some(i64::MAX));
        place.map(|place| *offset = place).is_some()
    });
}

/// Writes a last record to each partition. A transaction that hangs would keep it from a reader.
fn mark_ends(cluster: &mut Cluster, recorder: &Arc<Recorder>) -> Ends {
    let (sender, partitions) = (Sender::idempotent(recorder, "none"), partitions_of(&TOPICS));
    let marks =
        BTreeMap::from_iter(partitions.into_iter().map(|(topic, index)| {
            (sender.send(topic, index, Promise::Once), topic.partition(index))
        }));
    cluster.until("the last records to be acknowledged", |_| sender.unanswered() == 0);
    Ends::from_iter(recorder.history().iter().filter_map(|event| match event {
        Event::Acknowledged { value, offset } => Some((*marks.get(value)?, *offset)),
        _ => None,
    }))
}

fn read_everything(cluster: &mut Cluster, recorder: &Arc<Recorder>, mut unread: Ends) {
    let reader = Reader::new(recorder, NO_GROUP, &mut client_config());
    reader.assign(|_| Offset::Beginning);
    cluster.until_none(|_| {
        while let Some((partition, offset, value)) = reader.poll() {
            recorder.note(Event::Survived { partition, offset, value });
            unread.retain(|&it, &mut end| it != partition || offset < end);
        }
        (!unread.is_empty()).then(|| format!("the last records, which are at {unread:?}"))
    });
}

fn fetch_last_offsets(cluster: &mut Cluster, recorder: &Arc<Recorder>) {
    let mut committed = BTreeMap::<u32, BTreeSet<Partition>>::new();
    for event in recorder.history().iter() {
        if let Event::CommittingOffset { group, partition, .. } = *event {
            committed.entry(group).or_default().insert(partition);
        }
    }
    for (group, partitions) in committed {
        let reader = Reader::new(recorder, group, &mut client_config());
        for it in partitions {
            let topic = TOPICS[it.topic as usize];
            cluster.until("a stable offset", |_| reader.fetch_offset(topic, it.index));
        }
    }
}

/// Each replica deletes and compacts at its own pace, so only logs that do neither can be equal.
fn compare_replicas(cluster: &Cluster, ends: &Ends) {
    for (topic, index) in partitions_of(&[KEPT]) {
        let (name, last) = (format!("{}-{index}", topic.name), ends[&topic.partition(index)]);
        let logs = NODES.map(|node| {
            let entries = fs::read_dir(cluster.data_dir(node).join(&name)).unwrap();
            let mut paths = BTreeSet::from_iter(entries.map(|entry| entry.unwrap().path()));
            paths.retain(|path| path.extension().is_some_and(|it| it == "log"));
            let mut log = Vec::from_iter(paths.iter().map(|it| fs::read(it).unwrap())).concat();
            let marked = Batch::all(&log).take_while(|batch| batch.base_offset().0 <= last);
            log.truncate(marked.map(|batch| batch.size()).sum());
            log
        });
        assert!(logs.iter().all(|log| *log == logs[0]), "the replicas of {name} differ");
    }
}
