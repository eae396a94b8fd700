"""A cluster keeps what it acknowledged while nodes die, hang and restart."""

import pytest

from harness.client import ClientError
from harness.cluster import SPREAD, VOTERS, Cluster, rack
from harness.form import ROUNDS
from harness.samples import timed_records


def describe(cluster: Cluster, topic: str) -> list[dict[str, str]]:
    """TopicCommand's fields for each partition."""
    _summary, *lines = cluster.tool("topics", "--describe", "--topic", topic).splitlines()
    rows = [[field.partition(":") for field in line.strip().split("\t")] for line in lines]
    return [{name: value.strip() for name, _, value in row} for row in rows]


def test_leaders_are_spread(cluster: Cluster, topic: str) -> None:
    cluster.java.call("create_topic", topic=topic, partitions=3, replicas=3)
    cluster.wait_for_topic(topic)

    partitions = describe(cluster, topic)

    assert sorted(each["Leader"] for each in partitions) == ["1", "2", "3"]
    for each in partitions:
        replicas = each["Replicas"].split(",")
        assert each["Leader"] == replicas[0]
        assert sorted(replicas) == sorted(each["Isr"].split(",")) == ["1", "2", "3"]


def test_next_replica_leads_until_a_preferred_election(cluster: Cluster, topic: str) -> None:
    assignment = [[3, 1, 2]]
    cluster.create_topic(topic, assignment)
    records = timed_records(200, value_bytes=100, partitions=1)
    cluster.java.produce(topic, records[:100], "none")

    cluster.kill(3)
    cluster.wait_for_replicas(topic, assignment)
    [partition] = describe(cluster, topic)
    assert [partition[name] for name in ("Leader", "Replicas", "Isr")] == ["1", "3,1,2", "1,2"]
    cluster.java.produce(topic, records[100:], "none")

    cluster.start(3)
    cluster.wait_for_replicas(topic, assignment)
    cluster.wait_for_leader(topic, 0, 1)

    printed = cluster.tool(
        "leader-election", "--election-type", "preferred", "--topic", topic, "--partition", 0
    )
    assert f"Successfully completed leader election (PREFERRED) for partitions {topic}-0" in printed
    cluster.wait_for_leader(topic, 0, 3)
    assert cluster.java.consume(topic) == records


@pytest.mark.parametrize("role", ["standby", "active_controller"])
@pytest.mark.parametrize("fault", ["kill", "pause", "kill_and_start_at_once"])
def test_acknowledged_records_are_there_once_in_order(
    cluster: Cluster, topic: str, fault: str, role: str
) -> None:
    """In either role, the first victim leads one partition and follows two."""
    cluster.create_topic(topic, SPREAD)
    victims = set()

    with cluster.stream(topic) as stream:
        stream.trickle()
        for round_number in range(ROUNDS):
            active = cluster.active_controller()
            standbys = [node for node in VOTERS if node != active]
            victim = standbys[round_number % 2] if role == "standby" else active
            victims.add(victim)

            stream.wait_for_progress()
            if fault == "pause":
                cluster.pause(victim)
            else:
                cluster.kill(victim)
            stream.trickle()

            if fault != "kill_and_start_at_once":
                cluster.wait_for_replicas(topic, SPREAD)
                stream.wait_for_progress()
                stream.trickle()

            if fault == "pause":
                cluster.resume(victim)
            else:
                cluster.start(victim)
            cluster.wait_for_replicas(topic, SPREAD)
        stream.wait_for_progress()

    stream.check(cluster.java.consume(topic))
    # A victim's own copy must have lost whatever the new leader never had.
    for victim in victims:
        stream.check(cluster.java.consume_in_rack(topic, rack(victim))[0])


def test_writes_are_refused_below_min_insync_replicas(cluster: Cluster, topic: str) -> None:
    # Two replicas, so that one node less leaves too few of them but a majority of the voters.
    assignment = [[1, 2]]
    cluster.create_topic(topic, assignment)
    before, after = timed_records(2, value_bytes=100, partitions=1)
    cluster.java.produce(topic, [before], "none")

    cluster.stop(2)
    cluster.wait_for_replicas(topic, assignment)
    no_retries = {"enable.idempotence": "false", "acks": "all", "retries": "0"}
    with pytest.raises(ClientError, match="NotEnoughReplicasException"):
        cluster.java.send(topic, [after], "none", settings=no_retries)
    assert cluster.java.consume(topic) == [before]

    cluster.start(2)
    cluster.wait_for_replicas(topic, assignment)
    cluster.java.produce(topic, [after], "none")
    assert cluster.java.consume(topic) == [before, after]


def test_rolling_restart_fails_no_send(cluster: Cluster, topic: str) -> None:
    cluster.create_topic(topic, SPREAD)

    with cluster.stream(topic) as stream:
        for node in VOTERS * ROUNDS:
            stream.wait_for_progress()
            stream.trickle()
            cluster.stop(node)
            stream.wait_for_progress()
            stream.trickle()
            cluster.start(node)
            cluster.wait_for_replicas(topic, SPREAD)
        stream.wait_for_progress()

    stream.check(cluster.java.consume(topic))
