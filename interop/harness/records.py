"""Records and their positions, in a form that is the same for every client."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

# In the order of their ids in a batch's attributes.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

Header = tuple[str, bytes | None]


class Position(NamedTuple):
    partition: int
    offset: int
    timestamp: int


@dataclass(frozen=True)
class Record:
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: tuple[Header, ...] = ()

    @property
    def position(self) -> Position:
        return Position(self.partition, self.offset, self.timestamp)


def by_partition(records: Iterable[Record]) -> list[Record]:
    """Undoes a consumer's interleaving of partitions, but keeps the order within each."""
    return sorted(records, key=lambda record: record.partition)
