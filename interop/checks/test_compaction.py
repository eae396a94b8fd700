"""Every client reads a compacted topic, with its gaps and the batches that were left empty."""

import re
from pathlib import Path

import pytest

from harness.broker import Broker
from harness.client import CLIENT_NAMES, Client
from harness.dump_log import dump, numbers
from harness.java_client import JavaClient
from harness.program_client import decode_records
from harness.records import CODECS, Record
from harness.samples import now_ms
from harness.segments import segment_logs
from harness.waiting import wait_until

TOPIC = "compacted"
SETTINGS = {
    "cleanup.policy": "compact",
    "min.cleanable.dirty.ratio": "0",
    # Each write below begins a segment.
    "segment.ms": "1",
}
# The keys of each write. The first and third lose every record, yet their batches stay, each being
# the last of its producer. The second loses both ends and its middle. The capital is a tombstone,
# so cleaning puts the time at which it may go in the place of its batch's first timestamp.
WRITES = ("abc", "adbec", "ab", "abfC", "z")


@pytest.fixture(scope="module")
def survivors(java: JavaClient) -> list[Record]:
    """Each partition has a codec of its own."""
    java.create_topic(TOPIC, len(CODECS), SETTINGS)
    latest: dict[tuple[int, bytes | None], Record] = {}
    for partition, codec in enumerate(CODECS):
        start = 0
        for keys in WRITES:
            now = now_ms()
            records = [
                Record(partition, offset, now, key.lower().encode(), value(key, offset))
                for offset, key in enumerate(keys, start)
            ]
            start += len(keys)
            latest |= {(partition, r.key): r for r in java.produce(TOPIC, records, codec)}
    expected = sorted(latest.values(), key=lambda record: record.position)
    wait_until(lambda: len(java.consume(TOPIC)) <= len(expected), f"{TOPIC} is compacted")
    return expected


def value(key: str, offset: int) -> bytes | None:
    return None if key.isupper() else b"value %d " % offset * 20


@pytest.mark.parametrize("consumer", CLIENT_NAMES)
def test_last_value_of_each_key_is_at_its_offset(
    clients: dict[str, Client], survivors: list[Record], consumer: str
) -> None:
    assert clients[consumer].consume(TOPIC) == survivors


def test_fetch_of_only_an_empty_batch_moves_the_consumer_on(
    each_java: JavaClient, survivors: list[Record]
) -> None:
    read = each_java.call("consume", topic=TOPIC, settings={"max.partition.fetch.bytes": "1"})

    assert decode_records(read) == survivors


@pytest.mark.usefixtures("survivors")
def test_cleaned_segments_are_valid_and_keep_each_producers_last_batch(
    broker: Broker, scratch: Path
) -> None:
    broker.restart_and_copy_data(scratch / TOPIC)
    logs = [log for n in range(len(CODECS)) for log in segment_logs(scratch / TOPIC, TOPIC, n)]

    printed = "".join(dump(logs, "--deep-iteration", compacted=True))

    batches = numbers(r"^baseOffset: (\d+) lastOffset: (\d+) count: (\d+)", printed)
    expected = [(0, 2, 0), (3, 7, 2), (8, 9, 0), (10, 13, 4), (14, 14, 1)]
    assert batches == expected * len(CODECS)
    assert set(re.findall(r"isvalid: (\w+)", printed)) == {"true"}
