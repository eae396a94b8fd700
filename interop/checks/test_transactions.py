"""Transactions are atomic, fenced and bounded in time, for each client as writer and as reader.

Java 4.4.0 and franz-go speak the protocol of KIP-890, and the other two the original one. The
expected offsets leave room for one marker per transaction.
"""

import time
from collections.abc import Iterator
from contextlib import closing

import pytest

from harness.broker import Broker
from harness.client import Client, ClientError
from harness.group import Group
from harness.java_client import JavaClient
from harness.program_client import ProgramClient
from harness.programs import program
from harness.records import Record, by_partition
from harness.samples import PARTITIONS, numbered_records
from harness.transactions import Transactor
from harness.waiting import wait_until

FENCED = "(?i)fenced|old epoch"
TIMEOUT_SECONDS = 3


@pytest.fixture(scope="module", params=["java", "java-2.3.0", "librdkafka", "franz-go"])
def client(
    request: pytest.FixtureRequest, broker: Broker, clients: dict[str, Client]
) -> Iterator[Client]:
    if request.param in clients:
        yield clients[request.param]
    else:
        command = program(request.param, request.config.option.build_dir)
        with closing(ProgramClient([*command, broker.address])) as started:
            yield started


def everywhere(start: int, stop: int) -> list[Record]:
    return numbered_records(PARTITIONS, range(start, stop))


def assert_committed(client: ProgramClient, topic: str, records: list[Record]) -> None:
    assert client.consume_committed(topic, len(records)) == by_partition(records)


def test_commit_shows_on_all_partitions_and_abort_on_none(
    java: JavaClient, client: ProgramClient, topic: str
) -> None:
    java.create_topic(topic, PARTITIONS)
    first, aborted, last = everywhere(0, 10), everywhere(11, 20), everywhere(21, 30)

    with Transactor(client, topic) as producer:
        producer.begin(first)
        assert_committed(client, topic, [])
        producer.commit()

        producer.begin(aborted)
        assert_committed(client, topic, first)
        producer.abort()

        producer.begin(last)
        producer.commit()

    assert_committed(client, topic, first + last)
    assert java.consume(topic) == by_partition(first + aborted + last)


@pytest.mark.parametrize("step", ["send", "commit"])
def test_second_instance_fences_the_first(
    java: JavaClient, client: ProgramClient, topic: str, step: str
) -> None:
    java.create_topic(topic, PARTITIONS)
    aborted, kept = everywhere(0, 10), everywhere(11, 20)

    with Transactor(client, topic) as zombie:
        zombie.begin(aborted)
        with Transactor(client, topic) as successor:
            successor.begin(kept)
            with pytest.raises(ClientError, match=FENCED):
                zombie.commit() if step == "commit" else zombie.send(everywhere(20, 21))
            successor.commit()

    assert_committed(client, topic, kept)
    assert java.consume(topic) == by_partition(aborted + kept)


def test_abandoned_transaction_times_out_and_frees_readers(
    java: JavaClient, client: ProgramClient, topic: str
) -> None:
    java.create_topic(topic, 1)

    with Transactor(client, topic, timeout_ms=TIMEOUT_SECONDS * 1000) as producer:
        began = time.monotonic()
        producer.begin(numbered_records(1, range(10)))
        # On a busy machine the marker may come first, so the offsets are not known.
        plain = numbered_records(1, range(10, 20))
        java.send(topic, plain, "none")

        freed = client.consume_committed(topic, len(plain))

        assert time.monotonic() - began >= TIMEOUT_SECONDS
        assert [each.value for each in freed] == [each.value for each in plain]
        with pytest.raises(ClientError, match=f"{FENCED}|invalid.?txn.?state"):
            producer.commit()
    assert client.consume_committed(topic) == freed


def test_offsets_count_only_on_commit(
    java: JavaClient, client: ProgramClient, group: Group
) -> None:
    java.create_topic(group.topic, 1)
    java.produce(group.topic, numbered_records(1, range(10)), "none")

    with Transactor(client, group.topic, group=group.name) as producer:
        producer.begin([])
        assert producer.take(7) == list(range(7))
        producer.abort()

        producer.begin([])
        assert producer.take(4) == list(range(4))
        assert group.committed() == {}
        producer.commit()

        wait_until(lambda: group.committed() != {}, "the offset counts")
        assert group.committed() == {0: 4}


def test_repeated_commit_is_harmless(
    java: JavaClient, clients: dict[str, ProgramClient], topic: str
) -> None:
    java.create_topic(topic, PARTITIONS)
    first, second = everywhere(0, 10), everywhere(11, 20)

    with Transactor(clients["franz-go"], topic) as producer:
        producer.begin(first)
        producer.commit()
        assert_committed(java, topic, first)

        producer.repeat_commit()

        producer.begin(second)
        producer.commit()
    assert_committed(java, topic, first + second)
