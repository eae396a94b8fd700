//! Retention, DeleteRecords and compaction on every replica.

use std::{fs, path::PathBuf};

use ringmill_tests::{Cluster, wait_until};

use super::*;
use crate::retention::fill;

const EAGER: [(&str, &str); 2] =
    [("log.retention.check.interval.ms", "20"), ("log.cleaner.backoff.ms", "20")];

#[test]
fn segments_leave_every_replica_and_the_start_holds_under_any_leader() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &EAGER);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[("retention.ms", "3600000")]);
    cluster.kill(3);
    let mut leader = cluster.connect(1);
    fill(&mut leader, &topic);
    let starts_at = |cluster: &Cluster, id: i32, start: i64| {
        let (setup, first) = (&cluster.nodes[&id].setup, format!("{start:020}.log"));
        wait_until("the files to go", || setup.segments(&topic.name, 0)[0].ends_with(&first));
    };
    [1, 2].into_iter().for_each(|id| starts_at(&cluster, id, 2));

    assert_eq!(leader.produce(&topic, 0, batches::plain(["a", "b", "c"])), Ok(5));
    assert_eq!(leader.delete_records(&topic, 6), Ok(6));
    // Its log ends before the leader's starts, and that start is inside a batch.
    cluster.restart(&[3]);
    cluster.until_in_sync(&topic);
    assert_eq!(leader.delete_records(&topic, 6), Ok(6));
    [(1, 4), (2, 4), (3, 5)].into_iter().for_each(|(id, first)| starts_at(&cluster, id, first));
    for next in [2, 3] {
        cluster.kill(next - 1);
        cluster.until(&topic, "the next leader", |view| view.leader == next);
        let mut leader = cluster.connect(next);
        assert_eq!(leader.start_offset(&topic), 6);
        wait_until("the records", || leader.fetch(&topic, 0, 6).is_ok_and(|it| !it.is_empty()));
    }
}

#[test]
fn a_follower_that_was_away_past_delete_retention_brings_no_key_back() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &EAGER);
    let settings = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "1"),
    ];
    let topic = cluster.create_topic(&[&[1, 2]], &settings);
    // Writes until `suits` holds of the keys in a broker's files.
    let churn = |cluster: &Cluster, (leader, id), suits: &dyn Fn(Vec<Option<Vec<u8>>>) -> bool| {
        let mut client = cluster.connect(leader);
        wait_until("compaction", || {
            _ = client.produce(&topic, 0, batches::keyed("churn", Some("v")));
            let segments = cluster.nodes[&id].setup.segments(&topic.name, 0);
            let Ok(files) = segments.iter().map(fs::read).collect::<Result<Vec<_>, _>>() else {
                return false;
            };
            // The newest segments may be in the middle of a write.
            let closed = files.iter().take(files.len().saturating_sub(2));
            let records = closed.flat_map(|bytes| batches::records(bytes));
            suits(records.filter(|it| it.key.as_deref() == Some(b"k")).map(|it| it.value).collect())
        });
    };
    let mut leader = cluster.connect(1);
    leader.produce(&topic, 0, batches::keyed("k", Some("old"))).unwrap();
    cluster.stop(2);
    leader.produce(&topic, 0, batches::keyed("k", None)).unwrap();
    churn(&cluster, (1, 1), &|values| values == [None]);
    // Many more passes, any of which would have dropped the tombstone in Kafka.
    for _ in 0..5 {
        let mark = leader.produce(&topic, 0, batches::keyed("churn", Some("v"))).unwrap();
        wait_until("another pass", || {
            // Only until a later value is in a closed segment, or a starved cleaner falls behind.
            let segments = cluster.nodes[&1].setup.segments(&topic.name, 0);
            let is_later =
                |path: &&PathBuf| path.file_stem() > Some(format!("{mark:020}").as_ref());
            if segments.iter().filter(is_later).count() < 2 {
                leader.produce(&topic, 0, batches::keyed("churn", Some("v"))).unwrap();
            }
            let next = batches::records(&leader.fetch(&topic, 0, mark).unwrap());
            next.first().is_none_or(|record| record.offset > mark)
        });
    }
    churn(&cluster, (1, 1), &|values| values == [None]);

    cluster.restart(&[2]);
    cluster.until_in_sync(&topic);
    cluster.stop(1);
    cluster.until(&topic, "the follower to lead", |view| view.leader == 2);
    churn(&cluster, (2, 2), &|values| values == [None] || values.is_empty());
    cluster.restart(&[1]);
    [1, 2].into_iter().for_each(|id| churn(&cluster, (2, id), &|values| values.is_empty()));
}
