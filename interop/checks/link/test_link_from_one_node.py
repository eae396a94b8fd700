"""A link from one node of Apache Kafka: the whole move, its refusals, and what it follows."""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    ResourceType,
)

from harness.broker import Broker, apache_kafka, single_node
from harness.form import LONG_FORM_ONLY
from harness.java_client import JavaClient
from harness.librdkafka import Librdkafka, send
from harness.link import Link
from harness.records import by_partition
from harness.samples import PARTITIONS, awkward_records, numbered_records
from harness.waiting import DEADLINE_SECONDS, wait_until

IMPATIENT = ("--quiet-period", 1, "--timeout", 1)


@pytest.fixture(scope="module")
def kafka(scratch: Path) -> Iterator[Broker]:
    settings = ("auto.create.topics.enable=false", "message.max.bytes=3000000")
    with single_node(apache_kafka(), scratch / "link-source", *settings).running() as broker:
        yield broker


@pytest.fixture
def old(kafka: Broker) -> Librdkafka:
    return Librdkafka(kafka.address)


def identified_producer(client: Librdkafka) -> tuple[Producer, int]:
    """An idempotent producer, and the id that the broker has given it."""
    ids = [-1]

    def note(statistics: str) -> None:
        ids.append(json.loads(statistics)["eos"]["producer_id"])

    producer = client.producer({"statistics.interval.ms": 20, "stats_cb": note, "linger.ms": 1000})
    producer.list_topics(timeout=DEADLINE_SECONDS)
    wait_until(lambda: producer.poll(0) >= 0 and ids[-1] >= 0, "the producer has an id")
    return producer, ids[-1]


def test_records_and_a_group_move_with_their_offsets(
    pytestconfig: pytest.Config, old: Librdkafka, new: Librdkafka, link: Link, topic: str
) -> None:
    old.create_topic(topic, PARTITIONS)
    records = awkward_records()
    build = pytestconfig.option.build_dir / "java-current"
    with closing(JavaClient(build, old.bootstrap)) as java:
        java.produce(topic, records, "lz4")
        taken = java.call("take_and_commit", topic=topic, group=topic, count=73)

    assert link.create(old.bootstrap)["topics"] == [topic]
    link.wait_for_copy(old, new, topic)
    end = len(records) // PARTITIONS
    fresh = numbered_records(PARTITIONS, range(end, end + 1))
    with pytest.raises(KafkaException) as refused:
        send(new.producer(), topic, fresh)
    assert refused.value.args[0].code() == KafkaError.POLICY_VIOLATION
    verified = link.verify()
    assert (verified["partitions"], verified["groups"]) == (PARTITIONS, 1)
    link.promote()

    send(new.producer(), topic, fresh)
    records = by_partition(records + fresh)
    assert new.consume(topic) == records
    with closing(JavaClient(build, new.bootstrap)) as java:
        taken += java.call("take_and_commit", topic=topic, group=topic, count=len(records) - 73)
    places = sorted((each["partition"], each["offset"]) for each in taken)
    assert places == [record.position[:2] for record in records]


@LONG_FORM_ONLY
@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_new_producer_with_an_id_of_the_source_loses_nothing(
    old: Librdkafka, target: Broker, new: Librdkafka, link: Link, topic: str, restarts: bool
) -> None:
    # With the same id, epoch and sequence numbers, the second batch looks like a retry.
    first, second = numbered_records(1, range(10)), numbered_records(1, range(10, 20))
    old.create_topic(topic, 1)
    theirs, their_id = identified_producer(old)
    send(theirs, topic, first)
    link.create(old.bootstrap)
    link.promote()

    # Both clusters count from 0, and this one is the younger. Each shard has its own block.
    ours, our_id = identified_producer(new)
    while our_id < their_id or our_id // 1000 != their_id // 1000:
        ours, our_id = identified_producer(new)
    assert our_id == their_id
    if restarts:
        target.kill()
        target.start()

    assert send(ours, topic, second) == list(range(10, 20))
    assert new.consume(topic) == first + second


@LONG_FORM_ONLY
def test_promote_names_a_producer_that_still_writes(
    old: Librdkafka, new: Librdkafka, link: Link, topic: str
) -> None:
    old.create_topic(topic, 2)
    link.create(old.bootstrap)
    producer, producer_id = identified_producer(old)
    finishing = threading.Event()

    def write() -> None:
        while not finishing.wait(0.02):
            send(producer, topic, numbered_records(1, range(1)))

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write)
        try:
            wait_until(lambda: new.ends(topic).get(0, 0) > 0, "the first record is copied")
            refusal = link.refusal("promote", *IMPATIENT)
        finally:
            finishing.set()
        writing.result()

    assert f"producers still write to {topic}-0 (producer id {producer_id})" in refusal
    assert link.topics()[topic]["state"] == "mirroring"
    link.promote()
    assert new.consume(topic) == old.consume(topic)


@LONG_FORM_ONLY
def test_promote_names_an_open_transaction(
    old: Librdkafka, new: Librdkafka, link: Link, topic: str
) -> None:
    old.create_topic(topic, 1)
    link.create(old.bootstrap)
    producer = old.producer({"transactional.id": "lingering"})
    producer.init_transactions(DEADLINE_SECONDS)
    producer.begin_transaction()
    send(producer, topic, records := numbered_records(1, range(5)))
    link.wait_for_copy(old, new, topic)

    refusal = link.refusal("promote", *IMPATIENT)

    assert f'transactions are open in {topic}-0 (transactional id "lingering")' in refusal
    assert new.consume(topic, "read_committed") == []
    producer.commit_transaction(DEADLINE_SECONDS)
    link.promote()
    assert new.consume(topic, "read_committed") == records


@LONG_FORM_ONLY
@pytest.mark.parametrize("unseen", [False, True], ids=["while-running", "while-paused"])
def test_recreated_topic_stops_and_keeps_its_records(
    old: Librdkafka, new: Librdkafka, link: Link, topic: str, unseen: bool
) -> None:
    old.create_topic(topic, 1)
    send(old.producer(), topic, records := numbered_records(1, range(10)))
    link.create(old.bootstrap)
    link.wait_for_copy(old, new, topic)

    if unseen:
        link.command("pause")
    old.admin.delete_topics([topic])[topic].result()
    if not unseen:
        assert "deleted" in link.wait_for_state(topic, "stopped")["detail"]
    old.create_topic(topic, 1)
    # Batches that would fit the mirror's end.
    for offsets in (range(100, 110), range(110, 120)):
        send(old.producer(), topic, numbered_records(1, offsets))
    link.command("resume")

    link.wait_for_state(topic, "stopped")
    assert topic in link.refusal("verify", "--timeout", 1, status=5)
    assert f"mirror {topic} has stopped" in link.refusal("promote", *IMPATIENT)
    assert new.consume(topic) == records


@LONG_FORM_ONLY
def test_partitions_settings_and_new_topics_follow(
    old: Librdkafka, new: Librdkafka, link: Link, topic: str
) -> None:
    old.create_topic(topic, 1, {"retention.ms": 123_456_789, "retention.bytes": 10**9})
    link.create(old.bootstrap)
    new.wait_for_partitions(topic, 1)
    settings = new.settings(topic)
    assert (settings["retention.ms"], settings["retention.bytes"]) == ("123456789", "1000000000")
    # The topic inherits this one from Kafka's file.
    assert settings["max.message.bytes"] == "3000000"

    changes = [
        ConfigEntry("retention.ms", "987654321", incremental_operation=AlterConfigOpType.SET),
        ConfigEntry("retention.bytes", None, incremental_operation=AlterConfigOpType.DELETE),
    ]
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=changes)
    old.admin.incremental_alter_configs([resource])[resource].result()
    old.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    old.wait_for_partitions(topic, 3)
    old.create_topic(unmatched := f"other-{topic}", 1)
    old.create_topic(later := f"{topic}-later", 3)
    records = numbered_records(3, range(10))
    for name in (topic, later):
        send(old.producer(), name, records)

    link.wait_for_copy(old, new, topic, later)
    assert new.consume(topic) == new.consume(later) == records
    wanted = {"retention.ms": "987654321", "retention.bytes": "-1"}
    wait_until(lambda: wanted.items() <= new.settings(topic).items(), "the settings follow")
    assert new.partitions(unmatched) == []
    assert link.verify()["topics"] == 2
