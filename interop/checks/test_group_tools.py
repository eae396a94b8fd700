"""Kafka's console clients, ConsumerPerformance and ConsumerGroupCommand work unchanged."""

import csv

import pytest

from harness.broker import Broker
from harness.commands import kafka_tool
from harness.form import LONG_FORM_ONLY
from harness.group import PROTOCOLS, Group, places_of
from harness.java_client import JavaClient
from harness.samples import numbered_records, timed_records


def group_command(broker: Broker, *arguments: object) -> str:
    return kafka_tool("consumer-groups", "--bootstrap-server", broker.address, *arguments)


def table(printed: str, *columns: str) -> list[tuple[str, ...]]:
    """Some columns of a table whose cells hold no spaces, with the rows sorted."""
    header, *rows = (line.split() for line in printed.splitlines() if line.strip())
    return sorted(tuple(row[header.index(column)] for column in columns) for row in rows)


def test_console_consumer_resumes_in_what_the_console_producer_wrote(
    broker: Broker, java: JavaClient, group: Group
) -> None:
    java.create_topic(group.topic, 1)
    place = ("--bootstrap-server", broker.address, "--topic", group.topic)
    lines = [f"line {number}\n" for number in range(20)]

    kafka_tool("console-producer", *place, stdin="".join(lines).encode())
    halves = [
        kafka_tool(
            "console-consumer",
            *(*place, "--group", group.name, "--from-beginning", "--max-messages", 10),
            *("--command-property", f"group.protocol={protocol}"),
        )
        for protocol in PROTOCOLS
    ]

    assert halves == ["".join(lines[:10]), "".join(lines[10:])]
    assert group.committed() == {0: 20}


@LONG_FORM_ONLY
def test_consumer_performance_reads_every_record(
    broker: Broker, java: JavaClient, topic: str
) -> None:
    java.create_topic(topic, 2)
    java.produce(topic, timed_records(1024, value_bytes=1024, partitions=2), "none")

    printed = kafka_tool(
        "consumer-perf-test",
        *("--bootstrap-server", broker.address, "--topic", topic, "--num-records", 2048),
    )

    (result,) = csv.DictReader(printed.splitlines(), skipinitialspace=True)
    assert result["data.consumed.in.nMsg"] == "2048"
    assert float(result["data.consumed.in.MB"]) == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("protocol", [pytest.param("classic", marks=LONG_FORM_ONLY), "consumer"])
def test_group_command_shows_and_protects_a_live_group(
    broker: Broker, java: JavaClient, topic: str, group: Group, protocol: str
) -> None:
    java.create_topic(topic, 2)
    for member in "ab":
        group.join(member, protocol)
    shares = group.wait_for_shares()
    java.produce(topic, numbered_records(2, range(10)), "none")
    group.wait_for_commits()
    group.switch("b", "READING")
    java.produce(topic, numbered_records(2, range(10, 13)), "none")
    group.wait_for(lambda diary: 13 in diary.acknowledged("a").values(), "a has committed all")

    listed = group_command(broker, "--list", "--type", protocol, "--state", "stable")
    described = group_command(broker, "--describe", "--group", group.name)
    refusal = group_command(broker, "--delete", "--group", group.name)

    assert (group.name, protocol.title(), "Stable") in table(listed, "GROUP", "TYPE", "STATE")
    columns = ("CLIENT-ID", "TOPIC", "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "HOST")
    assert table(described, *columns) == [
        ("a", topic, str(shares["a"][0]), "13", "13", "0", "/127.0.0.1"),
        ("b", topic, str(shares["b"][0]), "10", "13", "3", "/127.0.0.1"),
    ]
    assert "GroupNotEmptyException" in refusal


@pytest.mark.parametrize("protocol", ["classic", pytest.param("consumer", marks=LONG_FORM_ONLY)])
def test_group_command_resets_and_deletes_an_empty_group(
    broker: Broker, java: JavaClient, topic: str, group: Group, protocol: str
) -> None:
    java.create_topic(topic, 2)
    records = java.produce(topic, numbered_records(2, range(10)), "none")
    group.join("before", protocol)
    group.wait_for_commits()
    group.leave("before")
    name = ("--group", group.name)

    group_command(broker, "--reset-offsets", *name, "--all-topics", "--shift-by", -4, "--execute")
    assert group.committed() == {0: 6, 1: 6}
    group.join("after", protocol)
    group.wait_for(lambda diary: diary.acknowledged("after") == {0: 10, 1: 10}, "all is read again")
    group.leave("after")
    assert group.diary().read("after") == places_of(topic, [r for r in records if r.offset >= 6])

    group_command(broker, "--delete-offsets", *name, "--topic", f"{topic}:0")
    assert group.committed() == {1: 10}

    assert "was successful" in group_command(broker, "--delete", *name)
    assert group.name not in group_command(broker, "--list").split()
    assert group.committed() == {}
