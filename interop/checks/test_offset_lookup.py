"""Both Java versions and GetOffsetShell find offsets, across segments and inside batches."""

import pytest

from harness.broker import Broker
from harness.commands import kafka_tool
from harness.java_client import JavaClient
from harness.offsets import EARLIEST, LATEST, MAX_TIMESTAMP, expected_offsets
from harness.records import Record
from harness.samples import PARTITIONS, timed_records

TOPIC = "offset-lookup"


@pytest.fixture(scope="module")
def records(java: JavaClient) -> list[Record]:
    """Three segments per partition. Partitions alternate between plain and compressed batches."""
    java.create_topic(TOPIC, PARTITIONS, {"segment.bytes": str(1 << 20)})
    records = timed_records(per_partition=1200, value_bytes=2000, partitions=PARTITIONS)
    for parity, codec in enumerate(["none", "zstd"]):
        java.produce(TOPIC, [each for each in records if each.partition % 2 == parity], codec)
    return records


@pytest.mark.parametrize("query", [EARLIEST, LATEST], ids=["earliest", "latest"])
def test_java_finds_the_ends(each_java: JavaClient, records: list[Record], query: int) -> None:
    assert each_java.list_offsets(TOPIC, query) == expected_offsets(records, query)


def test_java_finds_the_first_record_at_or_after_a_time(
    each_java: JavaClient, records: list[Record]
) -> None:
    times = sorted(record.timestamp for record in records)

    for time in [0, *times[::701], times[1000] + 1, times[-1], times[-1] + 1]:
        assert each_java.list_offsets(TOPIC, time) == expected_offsets(records, time), time


@pytest.mark.parametrize("kind", ["earliest", "latest", "max-timestamp", "time"])
def test_get_offset_shell(broker: Broker, records: list[Record], kind: str) -> None:
    named = {"earliest": EARLIEST, "latest": LATEST, "max-timestamp": MAX_TIMESTAMP}
    query = named.get(kind, records[603].timestamp)

    printed = kafka_tool(
        "get-offsets",
        *("--bootstrap-server", broker.address, "--topic", TOPIC),
        *("--time", kind if kind in named else query),
    )

    assert printed.splitlines() == [
        f"{TOPIC}:{found.partition}:{found.offset}" for found in expected_offsets(records, query)
    ]
