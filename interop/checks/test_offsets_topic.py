"""Kafka's formatters and DumpLogSegments decode what the coordinator writes."""

from pathlib import Path

import pytest

from harness.broker import OFFSETS_TOPIC, Broker
from harness.group import PROTOCOLS, Group
from harness.internal_topics import Json, decoded, formatted, partition_of
from harness.java_client import JavaClient
from harness.samples import numbered_records
from harness.segments import segment_logs

TOPIC = "offsets-source"
# Their records share a partition, so that one run of a tool shows both.
GROUPS = {"classic": "decoded-classic", "consumer": "decoded-consumer-4"}
PARTITION = partition_of(GROUPS["classic"])


@pytest.fixture(scope="module", autouse=True)
def history(java: JavaClient) -> None:
    """In each group, one member takes both partitions, commits 10 for each, and leaves."""
    java.create_topic(TOPIC, 2)
    java.produce(TOPIC, numbered_records(2, range(10)), "none")
    for protocol in PROTOCOLS:
        with Group(java, TOPIC, GROUPS[protocol]) as group:
            group.join("only", protocol)
            group.wait_for_commits()


def test_offsets_formatter_shows_the_commits(broker: Broker, java: JavaClient) -> None:
    last = {
        (key["group"], key["partition"]): each["value"]["data"]["offset"]
        for each in formatted(broker, java, OFFSETS_TOPIC, PARTITION, "OffsetsMessageFormatter")
        if (key := each["key"]["data"])["topic"] == TOPIC
    }

    assert last == {(group, partition): 10 for group in GROUPS.values() for partition in (0, 1)}


def test_group_formatter_shows_the_generations(broker: Broker, java: JavaClient) -> None:
    *_, stable, empty = (
        each["value"]["data"]
        for each in formatted(
            broker, java, OFFSETS_TOPIC, PARTITION, "GroupMetadataMessageFormatter"
        )
        if each["key"]["data"]["group"] == GROUPS["classic"]
    )

    (member,) = stable["members"]
    assert (stable["protocolType"], stable["protocol"]) == ("consumer", "range")
    assert (stable["leader"], member["clientId"]) == (member["memberId"], "only")
    assert (empty["generation"], empty["members"]) == (stable["generation"] + 1, [])


def test_offsets_decoder_shows_the_records_of_both_protocols(broker: Broker, scratch: Path) -> None:
    broker.restart_and_copy_data(scratch / "offsets")
    logs = segment_logs(scratch / "offsets", OFFSETS_TOPIC, PARTITION)

    values: dict[tuple[str, int], list[Json]] = {}
    for key, value in decoded(logs, "--offsets-decoder"):
        group = key["data"].get("group") or key["data"]["groupId"]
        values.setdefault((group, int(key["type"])), []).append(value["data"])
    classic, consumer = GROUPS.values()
    commit, generation, member, target, owned = 1, 2, 5, 7, 8
    assert values[classic, commit][-1]["offset"] == values[consumer, commit][-1]["offset"] == 10
    (assigned,) = values[classic, generation][-2]["members"][0]["assignment"]["assignedPartitions"]
    assert (assigned["topic"], sorted(assigned["partitions"])) == (TOPIC, [0, 1])
    assert values[consumer, member][-1]["subscribedTopicNames"] == [TOPIC]
    (assigned,) = values[consumer, owned][-1]["assignedPartitions"]
    (aimed_at,) = values[consumer, target][-1]["topicPartitions"]
    assert sorted(assigned["partitions"]) == sorted(aimed_at["partitions"]) == [0, 1]
