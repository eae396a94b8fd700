"""Kafka's DumpLogSegments (kafka-dump-log.sh) accepts rolled and active segments and indexes."""

import re
from pathlib import Path

import pytest

from harness.broker import Broker
from harness.dump_log import dump, numbers
from harness.java_client import JavaClient
from harness.records import CODECS, Record
from harness.samples import timed_records
from harness.segments import read_batches, segment_logs

TOPIC = "dump-log"
SEGMENT_BYTES = 1 << 20
RECORDS_PER_CODEC = 360


@pytest.fixture(scope="module")
def records() -> list[Record]:
    return timed_records(RECORDS_PER_CODEC * len(CODECS), value_bytes=2000, partitions=1)


@pytest.fixture(scope="module")
def logs(broker: Broker, java: JavaClient, scratch: Path, records: list[Record]) -> list[Path]:
    java.create_topic(TOPIC, 1, {"segment.bytes": str(SEGMENT_BYTES)})
    for turn, codec in enumerate(CODECS):
        java.produce(TOPIC, records[turn * RECORDS_PER_CODEC :][:RECORDS_PER_CODEC], codec)
    broker.restart_and_copy_data(scratch / "dump-log")
    return segment_logs(scratch / "dump-log", TOPIC, 0)


def test_segments_roll_by_size_and_are_named_by_offset(logs: list[Path]) -> None:
    assert len(logs) >= 4
    for log in logs:
        assert log.stat().st_size <= SEGMENT_BYTES
        assert log.name == f"{read_batches(log)[0].offsets[0]:020}.log"


def test_deep_iteration_shows_every_record(logs: list[Path], records: list[Record]) -> None:
    printed = "".join(dump(logs, "--deep-iteration"))

    assert numbers(r"^\| offset: (\d+) CreateTime: (\d+) \S+ (\d+) \S+ (\d+)", printed) == [
        (each.offset, each.timestamp, len(each.key), len(each.value)) for each in records
    ]
    assert set(re.findall(r"isvalid: (\w+)", printed)) == {"true"}
    assert set(re.findall(r"compresscodec: (\w+)", printed)) == set(CODECS)
    assert "invalid bytes" not in printed


def test_offset_indexes_match_the_log(logs: list[Path]) -> None:
    # The tool itself checks each entry against the batch at its position.
    for section in dump([log.with_suffix(".index") for log in logs]):
        assert len(numbers(r"^offset: (\d+) position: (\d+)$", section)) > 1, section


def test_time_indexes_match_the_log(logs: list[Path], records: list[Record]) -> None:
    sections = dump([log.with_suffix(".timeindex") for log in logs])

    for log, section in zip(logs, sections, strict=True):
        offsets = [offset for batch in read_batches(log) for offset in batch.offsets]
        times = [time for time, _ in numbers(r"^timestamp: (\d+) offset: (\d+)$", section)]
        assert times == sorted(set(times))
        assert times[-1] == max(records[offset].timestamp for offset in offsets)


def test_indexes_pass_the_sanity_check(logs: list[Path]) -> None:
    indexes = [log.with_suffix(suffix) for log in logs for suffix in (".index", ".timeindex")]

    for section in dump(indexes, "--index-sanity-check"):
        assert "passed sanity check" in section
