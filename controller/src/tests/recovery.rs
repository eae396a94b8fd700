//! A quorum that is rebuilt from one survivor.

use super::*;
use crate::{metadata::BrokerState, quorum::recovery::recover_quorum};

fn recover(node: &Node) -> Option<()> {
    let runtime = node.simulation.runtime();
    node.simulation.run(async move { recover_quorum(&runtime, DIRECTORY.as_ref()).await.unwrap() })
}

/// Node 1 is down, and lacks topic `b` and much else. Node 4 is only a broker.
fn with_stale_survivor(seed: u64) -> Group {
    let mut group = Group::bootstrapped(seed, 3);
    let mut broker = Node::on(group.nodes[0].simulation.add_host(), 4, &[1, 2, 3]);
    broker.config.controller = None;
    broker.try_start().unwrap().unwrap();
    group.nodes.push(broker);
    group.nodes[0].create([NewTopic { replication_factor: 3, ..topic("a", 4) }]);
    group.nodes[0].simulation.restart(Crash::Kill);
    group.nodes[0].published = Rc::default();
    assert_eq!(errors(group.nodes[3].create([topic("b", 1)])), "ok");
    (0..5).for_each(|_| _ = group.nodes[3].producer_ids());
    for _ in 0..3 {
        group.nodes[3].restart();
    }
    group
}

#[test]
fn nothing_is_handed_out_twice_whatever_became_of_the_old_voters() {
    for (seed, fate) in
        seeds(3).flat_map(|seed| ["wiped", "stopped", "running"].map(|it| (seed, it)))
    {
        let mut group = with_stale_survivor(seed);
        group.story += &format!(", {fate}");
        let term = |node: &Node| node.ask(async |it| it.describe_quorum().await).unwrap().term;
        let (old, old_term) = (group.nodes[3].image(), term(&group.nodes[3]));
        recover(&group.nodes[0]).unwrap();
        for node in group.nodes[1..3].iter_mut().filter(|_| fate != "running") {
            node.simulation.restart(Crash::Kill);
            if fate == "wiped" {
                node.wipe();
            }
            node.spawn();
        }
        group.nodes[0].spawn();
        group.until("whole", |group| {
            let is_new = |node: &Node| node.topics() == ["a:4"];
            group.nodes.iter().all(is_new) && group.is_whole(&[0, 1, 2])
        });

        let (node, story) = (&group.nodes[3], &group.story);
        assert!(
            term(node) > old_term && node.producer_ids().start >= old.next_producer_id(),
            "{story}"
        );
        let new = node.image();
        assert!(new.brokers().all(|it| old.brokers().all(|old| it.epoch > old.epoch)), "{story}");
        for (id, before) in old.topic("a").unwrap().partitions_with_ids() {
            let after = new.partition(id).unwrap().1;
            assert!(after.leader_epoch > before.leader_epoch, "{story}");
            assert!(after.partition_epoch > before.partition_epoch, "{story}");
        }
        let forgotten = old.topic("b").unwrap().partitions_with_ids().next().unwrap().0;
        assert!(!new.may_delete_replica(forgotten), "{story}");
    }
}

#[test]
fn a_crash_leaves_the_old_log_or_one_that_trusts_no_isr() {
    for changes in 0.. {
        let group = with_stale_survivor(1);
        let node = &group.nodes[0];
        node.simulation.crash_after(changes);
        let has_finished = recover(node).is_some();
        node.simulation.restart(Crash::PowerLoss);
        let runtime = node.simulation.runtime();
        let read =
            async move { crate::StoredMetadata::read(runtime.disk(), DIRECTORY.as_ref()).await };
        let image = node.simulation.run(read).unwrap().unwrap().unwrap().image;
        let voters = image.members().iter().filter(|it| it.is_voter).count();
        if voters == 3 && !has_finished {
            continue;
        }
        assert_eq!(voters, 1);
        assert!(image.brokers().all(|broker| broker.state == BrokerState::Fenced));
        for (id, it) in image.topic("a").unwrap().partitions_with_ids() {
            assert!(it.leader.is_none() && it.isr.is_empty() && it.elr == it.replicas, "{it:?}");
            assert!(!image.may_delete_replica(id), "a later move may be missing");
        }
        if has_finished {
            break;
        }
    }
}
