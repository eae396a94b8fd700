"""A group outlives the broker that coordinates it."""

import pytest

from harness.broker import OFFSETS_TOPIC
from harness.cluster import SPREAD, Cluster
from harness.form import ROUNDS
from harness.group import PROTOCOLS, Group, places_of


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_killing_the_coordinator_loses_no_offset_and_moves_no_partition(
    cluster: Cluster, topic: str, protocol: str
) -> None:
    cluster.create_topic(topic, SPREAD)

    with Group(cluster.java, topic) as group:
        group.join("busy", protocol)
        group.join("witness", protocol)
        shares = group.wait_for_shares()

        with cluster.stream(topic) as stream:
            stream.trickle()
            group.wait_for(lambda diary: len(diary.acknowledged()) == len(SPREAD), "all commit")
            before = group.diary().rebalances()

            for _ in range(ROUNDS):
                victim = group.describe().coordinator
                stream.wait_for_progress()
                # Later commits would paper over a lost one, so one member makes none for now.
                group.switch("witness", "READING")
                cluster.kill(victim)
                stream.trickle()
                acknowledged = group.diary().acknowledged()

                cluster.wait_for_replicas(topic, SPREAD)
                committed = group.committed()
                assert all(committed[each] == acknowledged[each] for each in shares["witness"])
                assert all(committed[each] >= acknowledged[each] for each in shares["busy"])

                group.switch("witness", "COMMITTING")
                group.wait_for_commits()
                assert group.describe().coordinator != victim
                cluster.start(victim)
                cluster.wait_for_replicas(topic, SPREAD)
                cluster.wait_for_full_isrs(OFFSETS_TOPIC)

        group.wait_for_commits()
        assert group.wait_for_shares() == shares
        assert group.diary().rebalances() == before
        assert group.diary().select("refused") == []
        assert group.committed() == group.diary().acknowledged()
        assert group.diary().read() == places_of(topic, cluster.java.consume(topic))
