"""Records leave the start of a log by age, by size, and through Kafka's DeleteRecordsCommand."""

import json
from pathlib import Path

import pytest

from harness.broker import Broker
from harness.commands import kafka_tool
from harness.group import Group, places_of
from harness.java_client import JavaClient
from harness.offsets import EARLIEST
from harness.records import Record
from harness.samples import now_ms, numbered_records
from harness.waiting import wait_until

HOUR_MS = 3_600_000


@pytest.mark.parametrize(
    "limit", [{"retention.ms": str(HOUR_MS)}, {"retention.bytes": "1500000"}], ids=["age", "size"]
)
def test_whole_segments_leave(java: JavaClient, topic: str, limit: dict[str, str]) -> None:
    java.create_topic(topic, 1, {"segment.bytes": str(1 << 20), **limit})
    # The first fills a segment, and the others pair up. The second segment is partly young.
    records = [
        Record(0, offset, now_ms() - hours * HOUR_MS, None, bytes(400_000 if offset else 800_000))
        for offset, hours in enumerate([2, 0, 2, 2, 2, 0])
    ]

    java.produce(topic, records, "none")

    wait_until(lambda: java.list_offsets(topic, EARLIEST)[0].offset > 0, "a segment has left")
    assert java.consume(topic) == records[1:]


def test_delete_records_command_moves_the_start_past_a_groups_offset(
    broker: Broker, java: JavaClient, topic: str, group: Group, tmp_path: Path
) -> None:
    java.create_topic(topic, 3)
    java.produce(topic, numbered_records(3, range(2)), "none")
    group.join("before", "classic")
    group.wait_for_commits()
    group.leave("before")
    records = java.produce(topic, numbered_records(3, range(2, 10)), "none")
    # Inside a batch, the end of the log, and beyond it.
    cuts = [{"topic": topic, "partition": n, "offset": at} for n, at in enumerate([7, -1, 11])]
    request = tmp_path / "offsets.json"
    request.write_text(json.dumps({"version": 1, "partitions": cuts}))

    printed = kafka_tool(
        "delete-records", "--bootstrap-server", broker.address, "--offset-json-file", request
    )

    assert f"{topic}-0\tlow_watermark: 7\n" in printed
    assert f"{topic}-1\tlow_watermark: 10\n" in printed
    assert f"{topic}-2\terror: org.apache.kafka.common.errors.OffsetOutOfRange" in printed
    starts = [start.offset for start in java.list_offsets(topic, EARLIEST)]
    assert starts == [7, 10, 0]
    kept = places_of(topic, [each for each in records if each.offset >= starts[each.partition]])
    group.join("after", "classic")
    group.wait_for(lambda diary: len(diary.read("after")) >= len(kept), "the rest is read")
    assert group.diary().read("after") == kept
