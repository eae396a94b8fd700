"""The records that the checks write, each with the offset that it must get in an empty topic."""

import random
import time

from harness.records import Header, Record

# More than the broker has shards, so that every shard holds some.
PARTITIONS = 4

_EVERY_BYTE = bytes(range(256))
# librdkafka and franz-go send a batch uncompressed unless compressing makes it smaller.
_COMPRESSIBLE = b"compress me " * 40

# No commas, which is what kcat prints between headers.
_AWKWARD_HEADERS: tuple[Header, ...] = (
    ("twice", b"first"),
    ("null", None),
    ("empty", b""),
    ("twice", b"second"),
    ("binary", _EVERY_BYTE.replace(b",", b"")[::-1]),
    ("schlüssel-鍵", _COMPRESSIBLE),
)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def awkward_records() -> list[Record]:
    """Every pairing of null, empty and binary keys and values, among plain and large records."""
    choices = (None, b"", _EVERY_BYTE)
    start = _an_hour_ago()
    records: list[Record] = []
    for partition in range(PARTITIONS):
        noise = random.Random(partition)
        awkward = [(key, value, _AWKWARD_HEADERS) for key in choices for value in choices]
        plain = [(b"key-%d-%d" % (partition, n), _COMPRESSIBLE, ()) for n in range(40)]
        # Spans several blocks of the snappy and lz4 framings.
        large = (b"large", noise.randbytes(70_000) + _COMPRESSIBLE * 200, ())
        contents = [*plain[:20], *awkward, large, *plain[20:]]
        for offset, (key, value, headers) in enumerate(contents):
            # Out of order, so that timestamp deltas within a batch are also negative.
            timestamp = start + noise.randrange(100_000)
            records.append(Record(partition, offset, timestamp, key, value, headers))
    return records


def timed_records(per_partition: int, value_bytes: int, partitions: int) -> list[Record]:
    """Incompressible records whose times rise with jitter, except for one early peak.

    The first record at or after a given time is thus seldom first in its batch, and the largest
    timestamp is not in the last segment.
    """
    start = _an_hour_ago()
    noise = random.Random(0)
    records = []
    for partition in range(partitions):
        peak = per_partition * 3 // 5 + partition
        for offset in range(per_partition):
            step = per_partition + 100 if offset == peak else offset
            timestamp = start + step * 100 + noise.randrange(500)
            value = noise.randbytes(value_bytes)
            records.append(Record(partition, offset, timestamp, b"%d" % offset, value))
    return records


def numbered_records(partitions: int, offsets: range) -> list[Record]:
    """Each value names the record's place, as text that every client and tool can print."""
    now = now_ms()
    return [
        Record(partition, offset, now, None, b"%d@%d" % (partition, offset))
        for partition in range(partitions)
        for offset in offsets
    ]


def _an_hour_ago() -> int:
    """Clearly not the broker's clock, yet young enough to escape retention."""
    return now_ms() - 3_600_000
