"""Load from an idempotent Java producer, and the proof that all of it was stored."""

from typing import Self

from harness.broker import Implementation
from harness.java_client import JavaClient
from harness.records import Position, Record
from harness.waiting import wait_until

_TRICKLE_PAUSE_MS = 10


class NumberStream:
    """Sends the keys 0, 1, 2, ... to the partitions in turn, with acks=all, for the length of a
    `with` block. The block fails if any send does."""

    def __init__(
        self,
        java: JavaClient,
        topic: str,
        partitions: int,
        implementation: Implementation,
        settings: dict[str, str] | None = None,
    ) -> None:
        self._java = java
        self._partitions = partitions
        self._acknowledged: list[Position] = []
        self._arguments = {
            "topic": topic,
            "partitions": partitions,
            # With more in flight than the broker remembers, a retry may be stored twice.
            "maxInFlight": implementation.batches_remembered,
            "settings": settings or {},
        }

    def __enter__(self) -> Self:
        self._java.call("start_stream", **self._arguments)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._acknowledged = self._java.call_for_positions("finish_stream")
        else:
            # Or the producer would go on through later checks.
            self._java.close()

    def wait_for_progress(self, records: int = 1500) -> None:
        """Sends at full speed from now on. The producer stalls at 500 unanswered records, so
        the default cannot be reached while one of three partitions is stuck."""
        self._java.call("pace_stream", pauseMs=0)
        goal = self._count() + records
        wait_until(lambda: self._count() >= goal, f"{goal} records are acknowledged")

    def trickle(self) -> None:
        """Keeps a long wait from piling up more records than can be read back quickly."""
        self._java.call("pace_stream", pauseMs=_TRICKLE_PAUSE_MS)

    def check(self, stored: list[Record]) -> None:
        """Each record must be there once, in order, whole, and where it was acknowledged."""
        for partition in range(self._partitions):
            log = [record for record in stored if record.partition == partition]
            numbers = range(partition, len(self._acknowledged), self._partitions)
            for record, number in zip(log, numbers, strict=False):
                key, told = b"%d" % number, self._acknowledged[number]
                where = f"partition {partition}, offset {record.offset}"
                assert record.key == key, f"{where} holds key {record.key!r}, not {key!r}"
                assert record.position[:2] == told[:2], f"{where} was acknowledged as {told}"
                assert set((record.value or b"").split()) == {key}, f"{where} has a wrong value"
            assert len(log) == len(numbers), (
                f"partition {partition} holds {len(log)} records, not {len(numbers)}"
            )

    def _count(self) -> int:
        return int(self._java.call("count_acknowledged"))
