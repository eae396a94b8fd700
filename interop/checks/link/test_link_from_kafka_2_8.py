"""A link from the oldest Kafka that it supports, under ZooKeeper."""

import socket
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from confluent_kafka.admin import NewTopic

from harness.application import Application
from harness.assortment import Assortment
from harness.broker import HOST, NODE_ID, SINGLE_NODE_SETTINGS, Broker, apache_kafka, free_ports
from harness.form import LONG_FORM_ONLY
from harness.librdkafka import Librdkafka, send
from harness.link import Link
from harness.program_client import ProgramClient
from harness.programs import program
from harness.samples import numbered_records
from harness.security import write_properties
from harness.waiting import wait_until

pytestmark = LONG_FORM_ONLY

LAUNCHER = Path(__file__).parents[2] / "kafka-2.8" / "kafka"


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@pytest.fixture(scope="module")
def old(scratch: Path) -> Iterator[Librdkafka]:
    (home := scratch / "kafka-2.8").mkdir()
    port, keeper_port = free_ports(2)
    keeper = {
        "dataDir": str(home / "zookeeper"),
        "clientPortAddress": HOST,
        "clientPort": str(keeper_port),
        "admin.enableServer": "false",
    }
    settings = (
        *SINGLE_NODE_SETTINGS,
        # Without roles, it uses ZooKeeper.
        "process.roles=",
        f"broker.id={NODE_ID}",
        f"zookeeper.connect={HOST}:{keeper_port}",
        "auto.create.topics.enable=false",
    )
    kafka = replace(apache_kafka(), program=LAUNCHER, overrides=())
    with Application(LAUNCHER, "zookeeper", write_properties(home / "zoo.cfg", keeper)):
        wait_until(lambda: listens(keeper_port), "ZooKeeper's port answers")
        with Broker(kafka, home, NODE_ID, port, {}, settings).running() as broker:
            client = Librdkafka(broker.address)
            wait_until(lambda: bool(client.admin.list_topics().brokers), "Kafka has registered")
            yield client


def test_every_kind_of_topic_is_copied_exactly(
    old: Librdkafka, target: Broker, new: Librdkafka, link: Link, topic: str
) -> None:
    with Assortment(old, topic) as load:
        load.age()
        link.create(old.bootstrap)
        link.wait_for_copy(old, new, *load.topics.values())
        target.kill()
        load.wait_for_progress()
        target.start()
        load.wait_for_progress()
    assert link.verify()["topics"] == len(load.topics)
    link.promote()

    load.check(new.consume)
    starts = new.starts(load.topics["trimmed"])
    target.stop()
    load.check_segments(target.data, starts)
    target.start()


def test_group_resumes(
    pytestconfig: pytest.Config, old: Librdkafka, new: Librdkafka, link: Link, topic: str
) -> None:
    old.create_topic(topic, 3)
    send(old.producer(), topic, records := numbered_records(3, range(50)))
    command = program("librdkafka", pytestconfig.option.build_dir)
    with closing(ProgramClient([*command, old.bootstrap])) as member:
        taken = member.call("take_and_commit", topic=topic, group=topic, count=73)

    link.create(old.bootstrap)
    assert link.promote()["groups"] == 1

    with closing(ProgramClient([*command, new.bootstrap])) as member:
        taken += member.call("take_and_commit", topic=topic, group=topic, count=len(records) - 73)
    assert sorted(each["value"].encode() for each in taken) == sorted(it.value for it in records)


def test_recreated_topic_stops(old: Librdkafka, new: Librdkafka, link: Link, topic: str) -> None:
    """Kafka 2.8 fetches by name, so only its metadata tells the two topics apart."""
    old.create_topic(topic, 1)
    send(old.producer(), topic, records := numbered_records(1, range(10)))
    link.create(old.bootstrap)
    link.wait_for_copy(old, new, topic)
    link.command("pause")

    old.admin.delete_topics([topic])[topic].result()

    def is_created() -> bool:
        return old.admin.create_topics([NewTopic(topic, 1, 1)])[topic].exception() is None

    wait_until(is_created, "ZooKeeper has freed the name", 0.1)
    old.wait_for_partitions(topic, 1)
    for offsets in (range(100, 110), range(110, 120)):
        send(old.producer(), topic, numbered_records(1, offsets))
    link.command("resume")

    link.wait_for_state(topic, "stopped")
    assert new.consume(topic) == records
