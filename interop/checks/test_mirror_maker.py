"""MirrorMaker 2 moves topics and groups from Apache Kafka."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness.application import Application
from harness.broker import Broker, Implementation, apache_kafka, single_node
from harness.commands import kafka_tool
from harness.form import LONG_FORM_ONLY
from harness.group import Group, places_of
from harness.java_client import JavaClient
from harness.programs import program
from harness.records import Record, by_partition
from harness.samples import numbered_records
from harness.waiting import wait_until

pytestmark = LONG_FORM_ONLY

PROPERTIES = Path(__file__).parents[1] / "mirror-maker" / "mm2.properties"
PARTITIONS = 3
RETENTION = "retention.ms=123456789"
# Kafka ignores the second without tiered storage, and that file excludes the third.
SETTINGS = [RETENTION, "local.retention.ms=3600000", "internal.segment.bytes=2000000"]
# These are gone before the copy starts, so that offsets differ between the clusters.
DELETED = 5
WRITTEN = 20


def properties_for(source: Broker, target: Broker) -> str:
    return (
        PROPERTIES.read_text()
        .replace("kafka1:9092", source.address)
        .replace("ringmill1:9092", target.address)
        .replace("replication.factor = 3", "replication.factor = 1")
    )


def moved_back(records: list[Record]) -> list[Record]:
    kept = (each for each in by_partition(records) if each.offset >= DELETED)
    return [replace(each, offset=each.offset - DELETED) for each in kept]


def delete_oldest(broker: Broker, topic: str, plan: Path) -> None:
    entries = ",".join(
        f'{{"topic":"{topic}","partition":{each},"offset":{DELETED}}}' for each in range(PARTITIONS)
    )
    plan.write_text(f'{{"version":1,"partitions":[{entries}]}}')
    kafka_tool("delete-records", "--bootstrap-server", broker.address, "--offset-json-file", plan)


def test_topics_settings_and_group_offsets_arrive(
    pytestconfig: pytest.Config, implementation: Implementation, scratch: Path, topic: str
) -> None:
    build = pytestconfig.option.build_dir
    with ExitStack() as stack:
        source = stack.enter_context(single_node(apache_kafka(), scratch / "source").running())
        target = stack.enter_context(single_node(implementation, scratch / "target").running())
        old, new = (
            stack.enter_context(closing(JavaClient(build / "java-current", broker.address)))
            for broker in (source, target)
        )
        old.create_topic(topic, PARTITIONS, dict(each.split("=") for each in SETTINGS))
        records = old.produce(topic, numbered_records(PARTITIONS, range(WRITTEN)), "zstd")
        delete_oldest(source, topic, scratch / "mirror-deletion.json")
        with Group(old, topic, "movers") as group:
            group.join("before", "classic")
            group.wait_for_commits()

        settings = scratch / "mm2.properties"
        settings.write_text(properties_for(source, target))
        mirror_maker = program("mirror-maker", build)
        with Application(*mirror_maker, settings), Group(new, topic, "movers") as group:
            wait_until(lambda: len(new.list_topics()) > 0, "MirrorMaker has started", 1)
            wait_until(lambda: topic in new.list_topics(), "the topic is there", 1)
            wait_until(lambda: new.consume(topic) == moved_back(records), "it is copied", 1)
            ends = dict.fromkeys(range(PARTITIONS), WRITTEN - DELETED)
            wait_until(lambda: group.committed() == ends, "the group's offsets are copied", 1)

            later = range(WRITTEN - DELETED, WRITTEN)
            fresh = new.produce(topic, numbered_records(PARTITIONS, later), "none")
            group.join("after", "classic")
            group.wait_for_commits()
            assert sorted(group.diary().read()) == sorted(places_of(topic, fresh))

        described = ("--bootstrap-server", target.address, "--describe", "--topic", topic)
        assert RETENTION in kafka_tool("topics", *described)
