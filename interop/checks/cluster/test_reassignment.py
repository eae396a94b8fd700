"""Under load, a new broker joins and takes partitions, and an old one is drained and removed."""

import json
from pathlib import Path

import pytest

from harness.client import ClientError
from harness.cluster import NEWCOMER, SPREAD, Cluster, rack
from harness.samples import timed_records
from harness.waiting import wait_until

Plan = dict[str, list[list[int]]]

BULK = "bulk"
LOAD = "load"
# In bytes per second. At the first, the bulk topic would take minutes to copy.
CRAWL = 10_000
RUSH = 1_000_000_000


def reassign(cluster: Cluster, file: Path, plan: Plan, *arguments: object) -> str:
    partitions = [
        {"topic": topic, "partition": partition, "replicas": replicas}
        for topic, assignment in plan.items()
        for partition, replicas in enumerate(assignment)
    ]
    file.write_text(json.dumps({"version": 1, "partitions": partitions}))
    return cluster.tool("reassign-partitions", "--reassignment-json-file", file, *arguments)


def wait_and_verify(cluster: Cluster, file: Path, plan: Plan) -> None:
    for topic, assignment in plan.items():
        cluster.wait_for_replicas(topic, assignment)
    printed = reassign(cluster, file, plan, "--verify")
    for topic, assignment in plan.items():
        for partition in range(len(assignment)):
            assert f"Reassignment of partition {topic}-{partition} is completed." in printed


def throttled_followers(cluster: Cluster) -> str:
    settings = cluster.java.call("describe_configs", topic=BULK)
    return settings["follower.replication.throttled.replicas"]["value"]


def check_newcomer_observes_the_quorum(cluster: Cluster) -> None:
    printed = cluster.tool("metadata-quorum", "describe", "--replication")

    header, *lines = (line.split() for line in printed.splitlines())
    rows = {int(line[0]): dict(zip(header, line, strict=True)) for line in lines}
    assert all(int(row["LogEndOffset"]) > 0 for row in rows.values())
    assert rows.pop(NEWCOMER)["Status"] == "Observer"
    assert sorted(row["Status"] for row in rows.values()) == ["Follower", "Follower", "Leader"]


def test_new_broker_replaces_the_first(cluster: Cluster, tmp_path: Path) -> None:
    file = tmp_path / "plan.json"
    cluster.create_topic(LOAD, SPREAD)
    cluster.create_topic(BULK, [[1, 2, 3]])
    # Several fetches' worth, because a throttle lets the first one through.
    bulk = cluster.java.produce(BULK, timed_records(80, 100_000, partitions=1), "none")

    with cluster.stream(LOAD) as stream:
        stream.wait_for_progress()
        stream.trickle()
        cluster.start(NEWCOMER)
        check_newcomer_observes_the_quorum(cluster)

        grow = {BULK: [[4, 2, 3]], LOAD: [[1, 2, 4], [4, 3, 1], [3, 1, 2]]}
        printed = reassign(cluster, file, grow, "--execute", "--throttle", CRAWL)
        assert "Successfully started partition reassignment" in printed
        wait_until(lambda: throttled_followers(cluster) == "0:4", "the topic has its throttle")
        listed = cluster.tool("reassign-partitions", "--list")
        assert f"{BULK}-0: replicas: 4,2,3,1. adding: 4. removing: 1." in listed
        stream.wait_for_progress()
        stream.trickle()

        reassign(cluster, file, grow, "--execute", "--additional", "--throttle", RUSH)
        wait_and_verify(cluster, file, grow)
        wait_until(lambda: not throttled_followers(cluster), "--verify has lifted the throttle")
        cluster.wait_for_leader(BULK, 0, NEWCOMER)

        drain = {LOAD: [[3, 2, 4], [4, 3, 2], [3, 4, 2]]}
        reassign(cluster, file, drain, "--execute")
        stream.wait_for_progress()
        stream.trickle()
        wait_and_verify(cluster, file, drain)
        data = cluster.nodes[1].data
        wait_until(
            lambda: not [*data.glob(f"{BULK}-?"), *data.glob(f"{LOAD}-?")],
            "the drained broker has given up its partitions' directories",
        )

        cluster.stop(1)
        cluster.wait_for_brokers()
        # A broker that is only down may still be given replicas. An unregistered one may not.
        cluster.java.call("create_topic", topic="while-down", assignment={0: [2, 1]})
        cluster.java.call("delete_topic", topic="while-down")
        printed = cluster.tool("cluster", "--id", 1, command="unregister")
        assert "Broker 1 is no longer registered." in printed
        with pytest.raises(ClientError, match="InvalidReplicaAssignmentException"):
            cluster.java.call("create_topic", topic="once-gone", assignment={0: [2, 1]})
        stream.wait_for_progress()

    stream.check(cluster.java.consume(LOAD))
    stream.check(cluster.java.consume_in_rack(LOAD, rack(NEWCOMER))[0])
    assert cluster.java.consume(BULK) == bulk
