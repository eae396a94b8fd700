"""Reading batch headers straight from a stopped broker's segment files."""

import struct
from pathlib import Path
from typing import NamedTuple

from harness.records import CODECS

# Base offset, length, (leader epoch, magic, CRC,) attributes, last offset delta.
_HEADER_START = struct.Struct(">qi9xhi")
_BYTES_BEFORE_LENGTH_COUNTS = 12
_CODEC_BITS = 0b111


class Batch(NamedTuple):
    offsets: range
    codec: str


def segment_logs(data: Path, topic: str, partition: int) -> list[Path]:
    return sorted((data / f"{topic}-{partition}").glob("*.log"))


def read_batches(log: Path) -> list[Batch]:
    content = log.read_bytes()
    batches = []
    position = 0
    while position < len(content):
        base, length, attributes, last_delta = _HEADER_START.unpack_from(content, position)
        if length <= 0:
            raise ValueError(f"{log} holds no batch at byte {position} of {len(content)}")
        batches.append(Batch(range(base, base + last_delta + 1), CODECS[attributes & _CODEC_BITS]))
        position += _BYTES_BEFORE_LENGTH_COUNTS + length
    return batches
