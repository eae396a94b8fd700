"""Java's share consumer and Kafka's tools for share groups, on three brokers."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.cluster import SPREAD, VOTERS, Cluster
from harness.commands import kafka_tool
from harness.form import LONG_FORM_ONLY
from harness.samples import numbered_records
from harness.shares import Place, Queue
from harness.waiting import wait_until

# Each look at the dead letters opens a consumer.
POLL_SECONDS = 0.2
# As in `ShareWorking.java`.
CYCLE = 50
PER_STAGE = 1000


def feed(cluster: Cluster, topic: str, partitions: int, offsets: range) -> set[Place]:
    records = cluster.java.produce(topic, numbered_records(partitions, offsets), "none")
    return {(each.partition, each.offset) for each in records}


def test_members_accept_release_and_reject(
    pytestconfig: pytest.Config, cluster: Cluster, topic: str, scratch: Path
) -> None:
    queue = Queue(cluster, topic, SPREAD, scratch)
    places = feed(cluster, topic, len(SPREAD), range(100))

    with queue.workers(pytestconfig.option.build_dir, 4, "record_limit"):
        wait_until(lambda: queue.finished() == places, "all are finished", POLL_SECONDS)

    queue.check_deliveries()
    assert queue.dead_letters() == {place for place in places if place[1] % CYCLE < 2}
    counts = {(each.place[1] % CYCLE, each.deliveries) for each in queue.entries("got")}
    assert {each for each in counts if each[1] > 1} == {(1, 2), (1, 3), (2, 2)}


def test_the_tools_consume_describe_reset_and_delete(cluster: Cluster, topic: str) -> None:
    def share_groups(*arguments: object) -> str:
        return cluster.tool("share-groups", "--group", topic, *arguments)

    cluster.create_topic(topic, SPREAD[:1])
    feed(cluster, topic, 1, range(10))
    share_groups("--reset-offsets", "--topic", topic, "--to-earliest", "--execute")

    printed = cluster.tool(
        "console-share-consumer", "--group", topic, "--topic", topic, "--max-messages", 10
    )

    assert printed.split() == [f"0@{offset}" for offset in range(10)]
    feed(cluster, topic, 1, range(10, 13))
    assert re.search(rf"{topic} +0 +\d+ +3\b", share_groups("--describe"))
    assert "successful" in share_groups("--delete")


@LONG_FORM_ONLY
def test_share_consumer_performance_and_the_other_commands(cluster: Cluster, topic: str) -> None:
    cluster.create_topic(topic, SPREAD)
    feed(cluster, topic, len(SPREAD), range(5000))
    cluster.java.call(
        "configure_group", group=topic, settings={"share.auto.offset.reset": "earliest"}
    )

    printed = kafka_tool(
        *("share-consumer-perf-test", "--bootstrap-server", cluster.bootstrap, "--topic", topic),
        *("--group", topic, "--num-records", 15_000, "--threads", 3, "--timeout", 30_000),
    )

    assert re.search(r", 15000, ", printed)
    assert topic in cluster.tool("share-groups", "--list")
    assert re.search(rf"{topic} +Share +share", cluster.tool("groups", "--list"))
    assert "Empty" in cluster.tool("share-groups", "--group", topic, "--describe", "--state")
    deleted = cluster.tool("share-groups", "--group", topic, "--delete-offsets", "--topic", topic)
    assert "Successful" in deleted


@LONG_FORM_ONLY
def test_twenty_members_finish_every_record_through_kills(
    pytestconfig: pytest.Config, cluster: Cluster, topic: str, scratch: Path
) -> None:
    queue = Queue(cluster, topic, SPREAD[:2], scratch)
    places: set[Place] = set()

    def keep_busy() -> None:
        """Returns while the members are at work on new records."""
        first, before = len(places) // 2, len(queue.entries("confirmed"))
        places.update(feed(cluster, topic, 2, range(first, first + PER_STAGE)))
        wait_until(lambda: len(queue.entries("confirmed")) > before + 100, "they are at work")

    with ExitStack() as running:
        modes = ("batch_optimized", "record_limit")
        build = pytestconfig.option.build_dir
        workers = [running.enter_context(queue.workers(build, 10, mode)) for mode in modes]
        # Between them, the nodes lead both partitions and coordinate the group.
        for node in VOTERS:
            keep_busy()
            cluster.kill(node)
            keep_busy()
            assert not any(each.exit_status() for each in workers), "a member has failed"
            workers[node % 2].restart()
            cluster.revive(node)
        wait_until(lambda: queue.finished() == places, "all are finished", POLL_SECONDS)

    queue.check_deliveries()
    accepted = {each.place for each in queue.entries("confirmed") if each.verdict == "ACCEPT"}
    assert not accepted & queue.dead_letters()
