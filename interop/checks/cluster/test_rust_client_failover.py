"""The examples of Ringmill's Rust client stay exact while brokers, and they themselves, die."""

import os
import random
import subprocess
from contextlib import ExitStack
from itertools import islice

import pytest

from harness.application import Application
from harness.cluster import SPREAD, VOTERS, Cluster
from harness.diary import Place
from harness.examples import RustMember, example
from harness.form import FULL
from harness.group import Group, places_of
from harness.records import Record
from harness.samples import numbered_records
from harness.waiting import wait_until

SEED = int(os.environ.get("RINGMILL_SEED", "1"))
# Each look at a group's offsets opens an AdminClient.
POLL_SECONDS = 0.05


def test_producer_and_group_follow_leaders(
    pytestconfig: pytest.Config, cluster: Cluster, topic: str
) -> None:
    """The producer gets no further ahead than its pipe holds, so each kill finds it at work."""
    ringmill, between_kills = pytestconfig.option.ringmill, 6000
    cluster.create_topic(topic, SPREAD)
    count = between_kills * (len(VOTERS) + 1)
    command = [example(ringmill, "produce"), cluster.bootstrap, topic, str(count)]
    confirmed: list[list[bytes]] = []

    with ExitStack() as running:
        member = running.enter_context(RustMember(ringmill, cluster.bootstrap, topic, topic, {}))
        producer = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        running.callback(producer.kill)

        def go_on() -> None:
            confirmed.extend(line.split() for line in islice(producer.stdout, between_kills))
            wait_until(lambda: len(member.read()) >= len(confirmed), "the member keeps up")

        go_on()
        # Between them, the nodes lead every partition and coordinate the group.
        for node in VOTERS:
            cluster.kill(node)
            go_on()
            cluster.revive(node)
        assert producer.wait() == 0
        member.leave()
        read = member.read()

    stored = cluster.java.consume(topic)
    assert sorted(int(record.value) for record in stored) == list(range(count))
    assert stored == sorted(stored, key=lambda record: (record.partition, int(record.value)))
    places = {record.key: Place(topic, record.partition, record.offset) for record in stored}
    # Kafka may have forgotten where it put a batch that is sent again.
    for partition, offset, key in confirmed:
        assert places[key].partition == int(partition)
        assert int(offset) in (places[key].offset, -1)
    assert sorted(read, key=lambda place: place.partition) == places_of(topic, stored)


def test_copy_equals_its_input(pytestconfig: pytest.Config, cluster: Cluster, topic: str) -> None:
    """Each stage adds input, and kills a copier and a broker while that is being copied."""
    stages, per_partition = 10 if FULL else 2, 3334
    output = f"{topic}-copy"
    cluster.create_topic(topic, SPREAD)
    cluster.create_topic(output, SPREAD)
    group, dice = Group(cluster.java, topic), random.Random(SEED)
    program = example(pytestconfig.option.ringmill, "copy")
    total = 0

    with ExitStack() as running:
        copiers = [
            running.enter_context(
                Application(program, cluster.bootstrap, group.name, f"copier-{n}", topic, output)
            )
            for n in range(2)
        ]

        def wait_for_progress(goal: int) -> None:
            def reached() -> bool:
                assert all(each.exit_status() is None for each in copiers), "a copier has failed"
                return sum(group.committed().values()) >= goal

            wait_until(reached, f"{goal} records are copied", POLL_SECONDS)

        for stage in range(stages):
            offsets = range(stage * per_partition, (stage + 1) * per_partition)
            records = numbered_records(len(SPREAD), offsets)
            # Held back until the input is there, or they would finish as fast as it is written.
            for each in copiers:
                each.pause()
            cluster.java.produce(topic, records, "none")
            for each in copiers:
                each.resume()
            node = dice.choice(VOTERS)
            moments = sorted(dice.sample(range(1, len(records) // 2), 2))
            for moment, victim in zip(moments, dice.sample(["broker", "copier"], 2), strict=True):
                wait_for_progress(total + moment)
                if victim == "broker":
                    cluster.kill(node)
                else:
                    dice.choice(copiers).restart()
            total += len(records)
            wait_for_progress(total)
            cluster.revive(node)

    def contents(records: list[Record]) -> list[tuple[object, ...]]:
        return [(each.partition, each.timestamp, each.key, each.value) for each in records]

    copied = cluster.java.consume_committed(output, total)
    assert contents(copied) == contents(cluster.java.consume(topic))
    aborted = len(cluster.java.consume(output)) - total
    print(f"{total} records are copied, and {aborted} more were aborted")
    assert aborted > 0 or not FULL, "no kill met an open transaction"
