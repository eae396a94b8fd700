//! Members of a group, and their commits.

use std::collections::BTreeSet;

use ringmill_client::{Event, PartitionOffset};

use super::*;

const STRATEGY: &str = "partition.assignment.strategy";
const REMOTE_ASSIGNOR: &str = "group.remote.assignor";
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
    let classic = ["range", "roundrobin", "sticky", "cooperative-sticky"];
    let classic = classic.map(|name| [CLASSIC, (STRATEGY, name)]);
    let remote = ["uniform", "range"].map(|name| [CONSUMER, (REMOTE_ASSIGNOR, name)]);
    for properties @ [protocol, (_, strategy)] in classic.into_iter().chain(remote) {
        on_stage(5, async |stage| {
            let (mut diary, mut members, mut sent) = (Diary::default(), Vec::new(), 0);
            for sizes in [&[5][..], &[2, 3], &[1, 2, 2], &[2, 3]] {
                match members.len() < sizes.len() {
                    true => members.push(stage.member(&properties).await),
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
            let is_sticky = ["cooperative-sticky", "uniform"].contains(&strategy);
            assert!(diary.revoked == 3 || !is_sticky, "{strategy}: {}", diary.revoked);
            assert!(diary.revoked > 3 || is_sticky || protocol == CONSUMER);
            let group = stage.admin().await.describe_group(&stage.name).await.unwrap().unwrap();
            assert_eq!((&*group.protocol, &*group.assignor), (protocol.1, strategy));
        });
    }
}

#[test]
fn an_automatic_commit_covers_only_what_earlier_polls_gave() {
    for protocol in [CLASSIC, CONSUMER] {
        on_stage(1, async |stage| {
            stage.fill(0, 0..4).await;
            let often = [protocol, ("auto.commit.interval.ms", "1"), ("max.poll.records", "2")];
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
}

#[test]
fn manual_commits_are_where_the_next_reader_starts() {
    for protocol in [CLASSIC, CONSUMER] {
        on_stage(1, async |stage| {
            stage.fill(0, 0..4).await;
            let mut strict = stage.member(&[protocol, MANUAL, ("auto.offset.reset", "none")]).await;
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
            assert!(
                matches!(outsider.commit().await, Err(Error::Rebalanced)),
                "the group is in use"
            );
            strict.close().await.unwrap();
            assert_eq!(stage.committed(0).await, Some(3));
            outsider.commit().await.unwrap();
            assert_eq!(stage.committed(0).await, Some(4));
        });
    }
}

#[test]
fn a_member_that_stops_polling_loses_its_partitions_and_cannot_commit() {
    for protocol in [CLASSIC, CONSUMER] {
        on_stage(1, async |stage| {
            stage.fill(0, 0..2).await;
            let mut idle =
                stage.member(&[protocol, MANUAL, ("max.poll.interval.ms", "1000")]).await;
            assert_eq!(read_numbers(&mut idle, 2).await, [0, 1]);
            let mut other = stage.member(&[protocol, MANUAL]).await;
            assert_eq!(read_numbers(&mut other, 2).await, [0, 1]);
            other.close().await.unwrap();
            assert!(matches!(idle.commit().await, Err(Error::Rebalanced)));
            assert!(
                matches!(idle.poll_event(MOMENT).await, Ok(Some(Event::Lost(lost))) if lost.len() == 1)
            );
            assert_eq!(read_numbers(&mut idle, 2).await, [0, 1], "it joins again");
        });
    }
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
    for cooperative in [(STRATEGY, "cooperative-sticky"), CONSUMER] {
        on_stage(2, async |stage| {
            let (mut member, later) =
                (stage.member(&[cooperative]).await, format!("{}-later", stage.name));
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
}

#[test]
fn under_the_consumer_protocol_a_static_member_comes_back_only_once_it_has_left() {
    on_stage(1, async |stage| {
        stage.fill(0, 0..1).await;
        let same = [CONSUMER, MANUAL, ("group.instance.id", "one")];
        let (mut older, mut newer) = (stage.member(&same).await, stage.member(&same).await);
        assert_eq!(read_numbers(&mut older, 1).await, [0]);
        let refused = newer.poll(WAIT_TIMEOUT).await;
        assert!(is_broker_error(refused, ResponseError::UnreleasedInstanceId));
        older.close().await.unwrap();
        let group = stage.admin().await.describe_group(&stage.name).await.unwrap().unwrap();
        assert_eq!(group.members.len(), 1, "its place is kept");
        assert_eq!(read_numbers(&mut newer, 1).await, [0]);
        newer.commit().await.unwrap();
    });
}

#[test]
fn a_transaction_commits_offsets_with_the_member_epoch_of_the_moment() {
    on_stage(2, async |stage| {
        let (mut diary, mut members) = (Diary::default(), Vec::new());
        let producer = stage.producer(&[("transactional.id", &stage.name)]).await;
        for sizes in [&[2][..], &[1, 1]] {
            members.push(stage.member(&[CONSUMER, MANUAL]).await);
            diary.settle(&mut members, sizes, 0).await;
        }
        let (member, partition) = (&members[0], members[0].assignment()[0].partition);
        producer.begin_transaction().unwrap();
        let offsets = [PartitionOffset::new(&stage.name, partition, 7)];
        let metadata = member.group_metadata().unwrap();
        producer.send_offsets_to_transaction(&offsets, &metadata).await.unwrap();
        producer.commit_transaction().await.unwrap();
        assert_eq!(stage.committed(partition).await, Some(7));
    });
}

#[test]
fn what_does_not_suit_a_protocol_is_refused_by_name() {
    on_stage(1, async |stage| {
        for properties @ [_, (wrong, _)] in [
            [CONSUMER, (STRATEGY, "range")],
            [CONSUMER, ("session.timeout.ms", "9000")],
            [CLASSIC, (REMOTE_ASSIGNOR, "range")],
        ] {
            let refused = Consumer::new(&stage.config(&properties)).await;
            assert!(matches!(refused, Err(Error::Config { name, .. }) if name == wrong));
        }
        let mut member = stage.member(&[CONSUMER, (REMOTE_ASSIGNOR, "none")]).await;
        let refused = member.poll(WAIT_TIMEOUT).await;
        assert!(is_broker_error(refused, ResponseError::UnsupportedAssignor));
    });
}
