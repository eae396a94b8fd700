"""What a ListOffsets request must answer, worked out from the records that were written."""

from harness.records import Position, Record

EARLIEST = -2
LATEST = -1
MAX_TIMESTAMP = -3


def expected_offsets(records: list[Record], query: int) -> list[Position]:
    """One answer per partition. `query` is a time in milliseconds or one of the constants."""
    partitions = sorted({record.partition for record in records})
    return [_answer([r for r in records if r.partition == each], query) for each in partitions]


def _answer(log: list[Record], query: int) -> Position:
    partition = log[0].partition
    if query == EARLIEST:
        return Position(partition, log[0].offset, -1)
    if query == LATEST:
        return Position(partition, log[-1].offset + 1, -1)
    if query == MAX_TIMESTAMP:
        query = max(record.timestamp for record in log)
    matches = (record.position for record in log if record.timestamp >= query)
    return next(matches, Position(partition, -1, -1))
