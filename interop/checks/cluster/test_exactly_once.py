"""Applications that consume, transform and produce stay exact while they and the brokers die."""

import os
import random
import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.application import Application
from harness.cluster import SPREAD, VOTERS, Cluster
from harness.commands import KAFKA_LAUNCHER
from harness.form import LONG_FORM_ONLY
from harness.group import Group
from harness.programs import program
from harness.samples import numbered_records
from harness.waiting import wait_until

pytestmark = LONG_FORM_ONLY

SEED = int(os.environ.get("RINGMILL_SEED", "1"))
# A copier exits at the end of its input, so the input comes in stages, each with its own kills.
STAGES = 10
PER_STAGE_AND_PARTITION = 3334
# Each look at a group's offsets opens an AdminClient.
POLL_SECONDS = 0.1


def progress(group: Group) -> int:
    return sum(group.committed().values())


def wait_for_progress(group: Group, goal: int, *applications: Application) -> None:
    def reached() -> bool:
        assert not any(each.exit_status() for each in applications), "an application has failed"
        return progress(group) >= goal

    wait_until(reached, f"{goal} records are processed", POLL_SECONDS)


def copier(cluster: Cluster, group: Group, partition: int, output: str) -> Application:
    return Application(
        *("env", "KAFKA_HEAP_OPTS=-Xmx256M -XX:TieredStopAtLevel=1", KAFKA_LAUNCHER),
        "org.apache.kafka.tools.TransactionalMessageCopier",
        *("--broker-list", cluster.bootstrap, "--consumer-group", group.name),
        *("--input-topic", group.topic, "--input-partition", partition, "--output-topic", output),
        *("--transactional-id", f"copier-{partition}", "--transaction-timeout", 20_000),
        *("--transaction-size", 50, "--enable-random-aborts"),
    )


def test_copier_output_equals_its_input(cluster: Cluster, topic: str) -> None:
    output = f"{topic}-copy"
    cluster.create_topic(topic, SPREAD)
    cluster.create_topic(output, SPREAD)
    group = Group(cluster.java, topic)
    dice = random.Random(SEED)
    records = []

    for stage in range(STAGES):
        done = len(records)
        offsets = range(stage * PER_STAGE_AND_PARTITION, (stage + 1) * PER_STAGE_AND_PARTITION)
        records += cluster.java.produce(topic, numbered_records(len(SPREAD), offsets), "none")
        node, partition = dice.choice(VOTERS), dice.randrange(len(SPREAD))
        # Early enough for every copier to be at work still.
        moments = sorted(dice.sample(range(1, PER_STAGE_AND_PARTITION), 2))

        with ExitStack() as running:
            copiers = [
                running.enter_context(copier(cluster, group, each, output))
                for each in range(len(SPREAD))
            ]
            for moment, victim in zip(moments, dice.sample(["broker", "copier"], 2), strict=True):
                wait_for_progress(group, done + moment, *copiers)
                if victim == "broker":
                    cluster.kill(node)
                else:
                    copiers[partition].restart()
            wait_for_progress(group, len(records), *copiers)
        cluster.revive(node)

    copied = cluster.java.consume_committed(output, len(records))
    assert [each.value for each in copied] == [each.value for each in cluster.java.consume(topic)]
    assert len(cluster.java.consume(output)) > len(copied), "nothing was aborted"


def test_streams_counts_are_exact(
    pytestconfig: pytest.Config, cluster: Cluster, topic: str, scratch: Path
) -> None:
    output = f"{topic}-counts"
    cluster.create_topic(topic, SPREAD)
    cluster.create_topic(output, SPREAD)
    group = Group(cluster.java, topic)
    command = program("streams", pytestconfig.option.build_dir)
    arguments = (cluster.bootstrap, group.name, topic, output, scratch / "streams", "classic")

    with Application(*command, *arguments) as application:
        with cluster.stream(topic) as stream:

            def wait_until_busy() -> None:
                """Leaves the application with fresh commits and a backlog."""
                stream.trickle()
                sent = len(cluster.java.consume(topic))
                wait_for_progress(group, sent + 1, application)
                stream.wait_for_progress()
                stream.trickle()

            # Between them, the nodes lead every partition and hold both coordinators.
            for node in VOTERS:
                wait_until_busy()
                cluster.kill(node)
                wait_until_busy()
                application.restart()
                cluster.revive(node)

        check_counts(cluster, group, output)


def test_a_streams_group_with_standbys_counts_exactly(
    pytestconfig: pytest.Config, cluster: Cluster, topic: str, scratch: Path
) -> None:
    output = f"{topic}-counts"
    cluster.create_topic(topic, SPREAD)
    cluster.create_topic(output, SPREAD)
    group = Group(cluster.java, topic)
    settings = {"streams.num.standby.replicas": "1", "streams.initial.rebalance.delay.ms": "0"}
    cluster.java.call("configure_group", group=group.name, settings=settings)

    def instance(name: str) -> Application:
        command = program("streams", pytestconfig.option.build_dir)
        state = scratch / f"streams-{name}"
        return Application(*command, cluster.bootstrap, group.name, topic, output, state, "streams")

    def streams_groups(*arguments: object) -> str:
        return cluster.tool("streams-groups", "--group", group.name, *arguments)

    with instance("first") as first:
        with cluster.stream(topic) as stream:

            def wait_until_busy() -> None:
                stream.trickle()
                wait_for_progress(group, len(cluster.java.consume(topic)) + 1, first)

            wait_until_busy()
            with instance("second"):
                wait_until(
                    lambda: streams_groups("--describe", "--members").count("STANDBY:") == 2,
                    "both instances have standbys",
                )
                coordinator = coordinator_in(streams_groups("--describe", "--state"))
                cluster.kill(coordinator)
                wait_until_busy()
                cluster.revive(coordinator)
            wait_until_busy()
        check_counts(cluster, group, output)
        assert group.name in cluster.tool("streams-groups", "--list")
        assert re.search(rf"{topic} +2 +0\b", streams_groups("--describe", "--offsets"))

    wait_until(lambda: "Empty" in streams_groups("--describe", "--state"), "the group is empty")
    streams_groups("--reset-offsets", "--input-topic", topic, "--to-earliest", "--execute")
    assert "successful" in streams_groups("--delete", "--delete-all-internal-topics")
    wait_until(
        lambda: not any(group.name in name for name in cluster.java.list_topics()),
        "the internal topics are gone",
    )


def coordinator_in(description: str) -> int:
    found = re.search(r":\d+ +\((\d+)\)", description)
    assert found
    return int(found[1])


def check_counts(cluster: Cluster, group: Group, output: str) -> None:
    """The application must still be running."""
    totals = Counter(record.key[-1:] for record in cluster.java.consume(group.topic))
    counts = cluster.java.consume_committed(output, totals.total())

    assert len(counts) == totals.total()
    for digit, total in totals.items():
        seen = [int(record.value) for record in counts if record.key == digit]
        assert seen == list(range(1, total + 1)), f"the counts of {digit!r}"
    internal = {
        name.rpartition("-")[2] for name in cluster.java.list_topics() if group.name in name
    }
    assert internal == {"repartition", "changelog"}


def test_flinks_sink_is_exact(pytestconfig: pytest.Config, cluster: Cluster, topic: str) -> None:
    output = f"{topic}-copy"
    cluster.create_topic(topic, SPREAD)
    cluster.create_topic(output, SPREAD)
    group = Group(cluster.java, topic)
    command = program("flink", pytestconfig.option.build_dir)
    records = []

    def feed() -> None:
        offset = len(records) // len(SPREAD)
        stage = numbered_records(len(SPREAD), range(offset, offset + PER_STAGE_AND_PARTITION))
        records.extend(cluster.java.produce(topic, stage, "none"))

    # Near the end of the second stage, so that there is a checkpoint and something to abort.
    fatal = f"0@{2 * PER_STAGE_AND_PARTITION - 1}"
    with Application(*command, cluster.bootstrap, group.name, topic, output, fatal) as job:
        feed()
        # Between them, the nodes lead every partition and coordinate every transaction.
        for node in VOTERS:
            wait_for_progress(group, len(records), job)
            # The kill comes before the checkpoint that commits this stage.
            feed()
            cluster.kill(node)
            feed()
            wait_for_progress(group, len(records), job)
            cluster.revive(node)
        copied = cluster.java.consume_committed(output, len(records))

    assert Counter(each.value for each in copied) == Counter(each.value for each in records)
    assert len(cluster.java.consume(output)) > len(copied), "nothing was aborted"
