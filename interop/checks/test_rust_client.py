"""Ringmill's Rust client agrees with Java's on where keys go and on how a group divides a topic."""

import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from harness.broker import Broker
from harness.commands import run
from harness.diary import Place
from harness.examples import RustMember, example
from harness.group import Group, Shares, assignor, places_of
from harness.java_client import JavaClient
from harness.samples import numbered_records
from harness.waiting import wait_until

PARTITIONS = 7
# By client id, which member ids begin with.
EXACT_SHARES = {
    "Range": {"a": [0, 1, 2], "b": [3, 4], "c": [5, 6]},
    "RoundRobin": {"a": [0, 3, 6], "b": [1, 4], "c": [2, 5]},
}
# Each look at the group opens an AdminClient.
POLL_SECONDS = 0.05


def test_keys_go_where_java_puts_them(
    pytestconfig: pytest.Config, broker: Broker, java: JavaClient, topic: str
) -> None:
    java.create_topic(topic, PARTITIONS)
    # Keys of four lengths, which is every way for murmur2's last word to be filled.
    count = 1500

    printed = run(example(pytestconfig.option.ringmill, "produce"), broker.address, topic, count)

    sent = [line.split() for line in printed.stdout.splitlines()]
    [blank] = numbered_records(1, range(1))
    unplaced = [replace(blank, partition=-1, key=key) for _, _, key in sent]
    chosen = [position.partition for position in java.send(topic, unplaced, "none")]
    assert [int(partition) for partition, _, _ in sent] == chosen
    assert (len(chosen), len(set(chosen))) == (count, PARTITIONS)


@pytest.mark.parametrize("leader", ["rust", "java"])
@pytest.mark.parametrize("name", ["Range", "RoundRobin", "Sticky", "CooperativeSticky"])
def test_a_mixed_group_divides_a_topic(
    pytestconfig: pytest.Config,
    broker: Broker,
    java: JavaClient,
    group: Group,
    name: str,
    leader: str,
) -> None:
    """The first member leads, and so computes the shares of two members of the other kind."""
    java.create_topic(group.topic, PARTITIONS)
    rust: dict[str, RustMember] = {}
    shares: Shares = {}
    written: list[Place] = []

    def share(member: str) -> list[int]:
        return rust[member].share() if member in rust else group.diary().share(member, group.topic)

    def is_settled() -> bool:
        shares.update({member: share(member) for member in shares})
        whole = sorted(each for own in shares.values() for each in own) == list(range(PARTITIONS))
        return whole and all(shares.values()) and group.describe().shares == shares

    def read() -> list[Place]:
        return sorted([*group.diary().read(), *(at for it in rust.values() for at in it.read())])

    with ExitStack() as running:
        for turn, member in enumerate("abc"):
            before = dict(shares)
            if (turn == 0) == (leader == "rust"):
                settings = {"client.id": member, **assignor(name)}
                where = (pytestconfig.option.ringmill, broker.address, group.name, group.topic)
                rust[member] = running.enter_context(RustMember(*where, settings))
            else:
                group.join(member, "classic", assignor(name))
            shares[member] = []
            wait_until(is_settled, f"{list(shares)} share the topic", POLL_SECONDS)

            sizes = [len(own) for own in shares.values()]
            assert max(sizes) - min(sizes) <= 1
            if name not in EXACT_SHARES:
                assert all(set(shares[old]) <= set(before[old]) for old in before), "not sticky"
            records = numbered_records(PARTITIONS, range(2 * turn, 2 * turn + 2))
            written += places_of(group.topic, java.produce(group.topic, records, "none"))
            ends = dict.fromkeys(range(PARTITIONS), 2 * turn + 2)
            wait_until(
                lambda ends=ends: group.committed() == ends, "all is committed", POLL_SECONDS
            )

        assert shares == EXACT_SHARES.get(name, shares)
        assert read() == sorted(written)
        for each in rust.values():
            each.leave()
        group.wait_for_shares()


def test_the_librarys_own_tests_hold_for_kafka(pytestconfig: pytest.Config, broker: Broker) -> None:
    if pytestconfig.option.against != "kafka":
        pytest.skip("cargo test runs them against Ringmill")
    command = ["cargo", "test", "--locked", "--workspace", "--test", "client", "portable::"]
    environment = os.environ | {"RINGMILL_KAFKA_PORT": broker.address.rpartition(":")[2]}

    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=False)

    assert done.returncode == 0
