"""Load on one topic of each kind that a link must copy, and the proof that a copy is exact."""

import random
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException, Producer

from harness.librdkafka import Librdkafka, Settings, send
from harness.records import CODECS, Header, Record
from harness.samples import now_ms
from harness.segments import read_batches, segment_logs
from harness.waiting import DEADLINE_SECONDS, wait_until

KINDS: dict[str, Settings] = {
    "plain": {},
    "compacted": {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 1000},
    "stamped": {"message.timestamp.type": "LogAppendTime"},
    "trimmed": {},
    "transactional": {},
}
# A round writes so many records to each topic, as a rule in one batch.
ROUND = 8

_PAUSE_SECONDS = 0.1
_TRICKLE_PAUSE_SECONDS = 3
# librdkafka sends a batch uncompressed unless compressing makes it smaller.
_FILLER = b" compress me" * 10
_HEADERS: tuple[Header, ...] = (("twice", b"\0\xff"), ("null", None), ("twice", b""))


class Assortment:
    """Writes for the length of a `with` block. Each partition has a codec of its own."""

    def __init__(self, source: Librdkafka, prefix: str, replicas: int = 1) -> None:
        self.topics = {kind: f"{prefix}-{kind}" for kind in KINDS}
        self._source = source
        for kind, settings in KINDS.items():
            source.create_topic(self.topics[kind], len(CODECS), settings, replicas)
        self._writers = [_Writer(source, self.topics, each) for each in range(len(CODECS))]
        self._finishing = threading.Event()
        self._threads = ThreadPoolExecutor(len(self._writers))
        self._running: list[Future[None]] = []

    def __enter__(self) -> Self:
        self._running = [self._threads.submit(each.run, self._finishing) for each in self._writers]
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._finishing.set()
        self._threads.shutdown()
        if failure is None:
            self._raise_failures()

    def wait_for_progress(self, rounds: int = 4) -> None:
        """Writes at full pace from now on."""
        self._pace(_PAUSE_SECONDS)
        goals = [(writer, writer.rounds + rounds) for writer in self._writers]

        def reached() -> bool:
            self._raise_failures()
            return all(writer.rounds >= goal for writer, goal in goals)

        wait_until(reached, f"every producer has written {rounds} more rounds")

    def trickle(self) -> None:
        """Leaves the CPU to a JVM that is starting."""
        self._pace(_TRICKLE_PAUSE_SECONDS)

    def age(self) -> None:
        """Gives the source the gaps, and the start above zero, that a new link must cope with."""
        self.wait_for_progress()
        self.trim()

        def has_gaps() -> bool:
            read = self._source.consume(self.topics["compacted"])
            logs = [[it.offset for it in read if it.partition == n] for n in range(len(CODECS))]
            return all(log and log[-1] - log[0] - len(log) > ROUND for log in logs)

        wait_until(has_gaps, "the source has compacted every partition", 0.5)

    def trim(self) -> None:
        """Moves the start of the odd partitions to a round's start, and the others' inside one."""
        starts = {
            writer.partition: (writer.rounds - 2) * ROUND + (0 if writer.partition % 2 else 3)
            for writer in self._writers
        }
        self._source.trim(self.topics["trimmed"], starts)

    def check(self, consume: Callable[[str, str], list[Record]]) -> None:
        """`consume` reads a topic of the copy at an isolation level."""
        for kind in ("plain", "stamped", "trimmed", "transactional"):
            original = self._source.consume(self.topics[kind])
            assert_same(consume(self.topics[kind], "read_uncommitted"), original, kind)
        plain = consume(self.topics["plain"], "read_committed")
        assert_same(plain, self._written("plain"), "plain, beside what was sent")

        committed = consume(self.topics["transactional"], "read_committed")
        assert_same(committed, self._written("transactional"), "committed")
        assert len(original) > len(committed) > 0, "nothing was aborted"

        # Each side compacts when it likes, so only the last record of each key must be there.
        written, copy = (
            self._written("compacted"),
            consume(self.topics["compacted"], "read_committed"),
        )
        latest = {(record.partition, record.key): record for record in written}.values()
        assert any(record.value is None for record in latest), "there is no tombstone"
        kept = {record.position[:2] for record in (*copy, *latest)}
        assert_same(copy, [each for each in written if each.position[:2] in kept], "compacted")
        assert len(copy) < len(written)

    def check_segments(self, data: Path, starts: dict[int, int]) -> None:
        """In a stopped broker's files, given the starts of its trimmed topic."""
        starts_inside = False
        for kind, topic in self.topics.items():
            for partition, codec in enumerate(CODECS):
                logs = segment_logs(data, topic, partition)
                batches = [batch for log in logs for batch in read_batches(log)]
                assert codec in {batch.codec for batch in batches}, f"{topic}-{partition}"
                if kind == "trimmed":
                    starts_inside |= any(starts[partition] in it.offsets[1:] for it in batches)
        assert starts_inside, "no partition starts inside a batch"

    def _pace(self, pause_seconds: float) -> None:
        for writer in self._writers:
            writer.pause_seconds = pause_seconds

    def _written(self, kind: str) -> list[Record]:
        return [record for writer in self._writers for record in writer.written[kind]]

    def _raise_failures(self) -> None:
        for each in self._running:
            if each.done():
                each.result()


def assert_same(copy: list[Record], original: list[Record], what: str) -> None:
    """Names the first difference, where pytest would spend minutes on all of them."""
    for ours, theirs in zip(copy, original, strict=False):
        assert ours == theirs, f"{what}: the copy has {ours} in place of {theirs}"
    assert len(copy) == len(original), f"{what}: {len(copy)} records, not {len(original)}"


class _Writer:
    """Writes one partition of each topic, and aborts every third transaction."""

    def __init__(self, source: Librdkafka, topics: dict[str, str], partition: int) -> None:
        self.partition = partition
        self.rounds = 0
        self.pause_seconds = _PAUSE_SECONDS
        # Without what was aborted.
        self.written: dict[str, list[Record]] = {kind: [] for kind in KINDS}
        self._topics = topics
        self._dice = random.Random(partition)
        settings = {
            "compression.type": CODECS[partition],
            "linger.ms": 1000,
            # After a restart, Kafka may remember only a producer's last batch.
            "max.in.flight": 1,
        }
        self._plain = source.producer(settings)
        name = f"{topics['transactional']}-{partition}"
        self._transactional = source.producer(settings | {"transactional.id": name})

    def run(self, finishing: threading.Event) -> None:
        self._transactional.init_transactions(DEADLINE_SECONDS)
        for number in count():
            for kind in KINDS:
                if kind == "transactional":
                    self._transact(number)
                else:
                    self.written[kind] += self._send(self._plain, kind, number)
            self.rounds += 1
            if finishing.wait(self.pause_seconds):
                return

    def _transact(self, number: int) -> None:
        producer = self._transactional
        producer.begin_transaction()
        try:
            records = self._send(producer, "transactional", number)
            if number % 3 != 1:
                producer.commit_transaction(DEADLINE_SECONDS)
                self.written["transactional"] += records
                return
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
        producer.abort_transaction(DEADLINE_SECONDS)

    def _send(self, producer: Producer, kind: str, number: int) -> list[Record]:
        contents = _updates(number) if kind == "compacted" else _events(number)
        # Out of order, and behind the clock of a broker that stamps them.
        times = [now_ms() - 60_000 - self._dice.randrange(100) for _ in contents]
        records = [
            Record(self.partition, -1, time, key, value, _HEADERS[: index % 4])
            for index, (time, (key, value)) in enumerate(zip(times, contents, strict=True))
        ]
        offsets = send(producer, self._topics[kind], records)
        return [replace(each, offset=at) for each, at in zip(records, offsets, strict=True)]


def _events(number: int) -> list[tuple[bytes | None, bytes | None]]:
    names = [b"%d.%d" % (number, index) for index in range(ROUND - 2)]
    return [(None, b""), *((name, name + _FILLER) for name in names), (b"", None)]


def _updates(number: int) -> list[tuple[bytes | None, bytes | None]]:
    """Compaction takes an odd round whole. Of an even one it leaves a value and a tombstone."""
    value = b"%d" % number + _FILLER
    updates: list[tuple[bytes | None, bytes | None]] = [(b"%d" % n, value) for n in range(ROUND)]
    if number % 2 == 0:
        updates[1] = (b"kept-%d" % number, value)
        updates[3] = (b"doomed-%d" % number, value)
        updates[5] = (b"doomed-%d" % (number - 2), None)
    return updates
