//! Members of a group, and their commits.

use std::collections::BTreeSet;

use ringmill_client::{Event, PartitionOffset};

use super::*;

const STRATEGY: &str = "partition.assignment.strategy";
const MANUAL: (&str, &str) = ("enable.auto.commit", "false");

/// What some members have been told, which fails as soon as a partition has two owners.
#[derive(Default)]
struct Diary {
    owned: BTreeSet<i32>,
    revoked: usize,
    lost: usize,
    read: Vec<i64>,
}

impl Diary {
    async fn poll(&mut self, member: &mut Consumer) {
        match member.poll_event(MOMENT).await.unwrap() {
            Some(Event::Records(records)) => self.read.extend(numbers(records)),
            Some(Event::Assigned(added)) => {
                assert!(added.iter().all(|it| self.owned.insert(it.partition)), "two owners");
            }
            Some(Event::Revoking(gone)) => {
                assert!(gone.iter().all(|it| self.owned.remove(&it.partition)));
                self.revoked += gone.len();
            }
            Some(Event::Lost(gone)) => self.lost += gone.len(),
            _ => {}
        }
    }

    /// Polls until the members have shares of these sizes, in any order, and `read` records.
    async fn settle(&mut self, members: &mut [Consumer], sizes: &[usize], read: usize) {
        until(&format!("the shares are {sizes:?}"), async || {
            for member in members.iter_mut() {
                self.poll(member).await;
            }
            let mut shares = Vec::from_iter(members.iter().map(|it| it.positions().len()));
            shares.sort();
            shares == sizes
                && self.owned.len() == sizes.iter().sum::<usize>()
                && self.read.len() >= read
        })
        .await
    }

    async fn close(&mut self, member: Consumer) {
        member.assignment().iter().for_each(|it| _ = self.owned.remove(&it.partition));
        member.close().await.unwrap();
    }
}

#[test]
fn under_each_assignor_members_come_and_go_and_every_record_is_read_once() {
    for strategy in ["range", "roundrobin", "sticky", "cooperative-sticky"] {
        on_stage(5, async |stage| {
            let (mut diary, mut members, mut sent) = (Diary::default(), Vec::new(), 0);
            for sizes in [&[5][..], &[2, 3], &[1, 2, 2], &[2, 3]] {
                match members.len() < sizes.len() {
                    true => members.push(stage.member(&[(STRATEGY, strategy)]).await),
                    false => diary.close(members.remove(0)).await,
                }
                for partition in 0..5 {
                    stage.fill(partition, sent..sent + 2).await;
                    sent += 2;
                }
                diary.settle(&mut members, sizes, sent as usize).await;
            }
            diary.read.sort();
            assert!(diary.read.iter().copied().eq(0..sent), "{strategy}: {:?}", diary.read);
            assert_eq!(diary.lost, 0);
            // Two to the second member, and one to the third.
            assert_eq!(diary.revoked == 3, strategy == "cooperative-sticky");
        });
    }
}

#[test]
fn an_automatic_commit_covers_only_what_earlier_polls_gave() {
    on_stage(1, async |stage| {
        stage.fill(0, 0..4).await;
        let often = [("auto.commit.interval.ms", "1"), ("max.poll.records", "2")];
        let mut member = stage.member(&often).await;
        assert_eq!(read_numbers(&mut member, 2).await, [0, 1]);
        assert!(stage.committed(0).await <= Some(0));
        assert_eq!(read_numbers(&mut member, 2).await, [2, 3]);
        assert!(stage.committed(0).await <= Some(2));
        until("a waiting poll has committed", async || {
            assert!(member.poll(MOMENT).await.unwrap().is_none());
            stage.committed(0).await == Some(4)
        })
        .await;
    });
}

#[test]
fn manual_commits_are_where_the_next_reader_starts() {
    on_stage(1, async |stage| {
        stage.fill(0, 0..4).await;
        let mut strict = stage.member(&[MANUAL, ("auto.offset.reset", "none")]).await;
        assert!(matches!(
            strict.poll(WAIT_TIMEOUT).await,
            Err(Error::NoOffset { partition: 0, .. })
        ));
        strict.seek(&stage.name, 0, Position::Earliest).unwrap();
        assert_eq!(read_numbers(&mut strict, 4).await, [0, 1, 2, 3]);
        strict.commit_offsets(&[PartitionOffset::new(&stage.name, 0, 3)]).await.unwrap();

        let mut outsider =
            stage.reader(Position::Committed, &[("group.id", &stage.name), MANUAL]).await;
        assert_eq!(read_numbers(&mut outsider, 1).await, [3]);
        assert!(matches!(outsider.commit().await, Err(Error::Rebalanced)), "the group is in use");
        strict.close().await.unwrap();
        assert_eq!(stage.committed(0).await, Some(3));
        outsider.commit().await.unwrap();
        assert_eq!(stage.committed(0).await, Some(4));
    });
}

#[test]
fn a_member_that_stops_polling_loses_its_partitions_and_cannot_commit() {
    on_stage(1, async |stage| {
        stage.fill(0, 0..2).await;
        let mut idle = stage.member(&[MANUAL, ("max.poll.interval.ms", "1000")]).await;
        assert_eq!(read_numbers(&mut idle, 2).await, [0, 1]);
        let mut other = stage.member(&[MANUAL]).await;
        assert_eq!(read_numbers(&mut other, 2).await, [0, 1]);
        other.close().await.unwrap();
        assert!(matches!(idle.commit().await, Err(Error::Rebalanced)));
        assert!(
            matches!(idle.poll_event(MOMENT).await, Ok(Some(Event::Lost(lost))) if lost.len() == 1)
        );
        assert_eq!(read_numbers(&mut idle, 2).await, [0, 1], "it joins again");
    });
}

#[test]
fn a_static_member_takes_the_place_of_its_older_self() {
    on_stage(1, async |stage| {
        stage.fill(0, 0..1).await;
        let same = [MANUAL, ("group.instance.id", "one")];
        let (mut older, mut newer) = (stage.member(&same).await, stage.member(&same).await);
        assert_eq!(read_numbers(&mut older, 1).await, [0]);
        assert_eq!(read_numbers(&mut newer, 1).await, [0]);
        for _ in 0..2 {
            assert!(matches!(older.poll(WAIT_TIMEOUT).await, Err(Error::Fenced)));
        }
        newer.commit().await.unwrap();
    });
}

#[test]
fn a_subscription_follows_topics_that_come_later_and_refuses_a_bad_name() {
    on_stage(2, async |stage| {
        let (mut member, later) = (
            stage.member(&[(STRATEGY, "cooperative-sticky")]).await,
            format!("{}-later", stage.name),
        );
        let settle = async |member: &mut Consumer, count| {
            until("the assignment has changed", async || {
                member.poll(MOMENT).await.unwrap();
                member.assignment().len() == count
            })
            .await
        };
        member.subscribe(&[&stage.name, &later]).unwrap();
        settle(&mut member, 2).await;
        stage.create(NewTopic::new(&later).partitions(3), &later).await;
        settle(&mut member, 5).await;
        member.subscribe(&[&later]).unwrap();
        settle(&mut member, 3).await;
        member.subscribe(&["no spaces"]).unwrap();
        assert!(is_broker_error(
            member.poll(WAIT_TIMEOUT).await,
            ResponseError::InvalidTopicException
        ));
    });
}
