"""Measures a link beside MirrorMaker 2, its memory, and the CPU that idle mirrors cost."""

import argparse
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import KafkaError, Message
from confluent_kafka.admin import NewTopic

from harness.application import Application
from harness.broker import NODE_ID, Broker, Implementation, apache_kafka, free_ports, ringmill
from harness.commands import KAFKA_LAUNCHER
from harness.java_client import jdk_program
from harness.librdkafka import Librdkafka
from harness.link import Link
from harness.security import write_properties
from harness.waiting import DEADLINE_SECONDS, wait_until

TOPIC = "backlog"
PARTITIONS = 12
RECORD_BYTES = 1024
# The Java producer's default. A link's cost falls as batches grow, and MirrorMaker's hardly does.
BATCH_BYTES = 16384
# MirrorMaker's clock starts only once this share has arrived, after its start and its warm-up.
WARM_UP = 0.1
IDLE_PARTITIONS_PER_TOPIC = 100
RATE_GOAL, CPU_GOAL, IDLE_GOAL = 3, 0.1, 0.02
CORES = len(os.sched_getaffinity(0))

_POLL_SECONDS = 0.1
_LEAST_PERIODS = 4
_STILL_FALLING = 0.7
# A single node cannot do without these. All else has its default.
_BROKER_SETTINGS = (
    "offsets.topic.replication.factor=1",
    "transaction.state.log.replication.factor=1",
    "transaction.state.log.min.isr=1",
)
_MIRROR_MAKERS_TOPICS = (
    *("checkpoints.topic", "heartbeats.topic", "offset-syncs.topic"),
    *("config.storage", "offset.storage", "status.storage"),
)
# What bin/connect-mirror-maker.sh passes.
_AS_DEPLOYED = (
    *("-Xms256M", "-Xmx2G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent"),
    *("-XX:MaxInlineLevel=15", "-Djava.awt.headless=true"),
)


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float
    records: int


class Copy(NamedTuple):
    records_per_second: float
    cpu_per_record: float
    # Of the target broker.
    peak_bytes: int

    @staticmethod
    def between(first: Sample, last: Sample, target: Broker) -> "Copy":
        records = last.records - first.records
        if records == 0:
            sys.exit("the backlog is too small: all of it arrived during the warm-up")
        return Copy(
            records / (last.seconds - first.seconds),
            (last.cpu_seconds - first.cpu_seconds) / records,
            peak_resident_bytes(target.check_running().pid),
        )


class Backlog:
    """One topic at the source, and a checksum of each partition's values in their order."""

    def __init__(self, source: Broker) -> None:
        self.source = source
        self.records = 0
        self._checksums = [0] * PARTITIONS
        self._client = Librdkafka(source.address)
        self._client.create_topic(TOPIC, PARTITIONS)

    @property
    def megabytes(self) -> int:
        return round(self.records * RECORD_BYTES / 1e6)

    def grow_to(self, records: int) -> None:
        progress(f"Kafka takes {records - self.records:,} records")
        noise = random.Random(self.records).randbytes(1 << 20)
        failures: list[KafkaError] = []

        def note(error: KafkaError | None, _: Message) -> None:
            failures.extend([error] if error else [])

        settings = {"batch.size": BATCH_BYTES, "delivery.report.only.error": True}
        producer = self._client.producer(settings | {"on_delivery": note})
        for number in range(self.records, records):
            start, partition = number * 31 % (len(noise) - RECORD_BYTES), number % PARTITIONS
            value = noise[start : start + RECORD_BYTES]
            self._checksums[partition] = zlib.crc32(value, self._checksums[partition])
            while True:
                try:
                    producer.produce(TOPIC, value, partition=partition)
                    break
                except BufferError:
                    producer.poll(0.01)
        if producer.flush(DEADLINE_SECONDS) or failures:
            sys.exit(f"the source has not taken the backlog: {failures[:1]}")
        self.records = records
        # Reading it also warms up Kafka's fetch path, so that no contender pays for that.
        self.check(self._client, TOPIC)

    def check(self, client: Librdkafka, topic: str) -> None:
        checksums, count = [0] * PARTITIONS, 0
        for read in client.messages(topic):
            partition = read.partition() or 0
            checksums[partition] = zlib.crc32(read.value() or b"", checksums[partition])
            count += 1
        if (count, checksums) != (self.records, self._checksums):
            sys.exit(f"{topic} differs from the backlog, with {count} records of {self.records}")


@dataclass(frozen=True)
class Bench:
    ringmill: Implementation
    kafka: Implementation
    build: Path
    scratch: Path

    @contextmanager
    def broker(self, implementation: Implementation) -> Iterator[Broker]:
        home = Path(tempfile.mkdtemp(dir=self.scratch))
        port, controller = free_ports(2)
        broker = Broker(
            implementation, home, NODE_ID, port, {NODE_ID: controller}, _BROKER_SETTINGS
        )
        try:
            broker.start()
            client = Librdkafka(broker.address)
            wait_until(lambda: bool(client.admin.list_topics().brokers), "the broker is listed")
            yield broker
        except BaseException:
            print(broker.log.read_text(errors="replace")[-4000:], file=sys.stderr)
            raise
        finally:
            broker.kill()
            # One by one, thousands of partitions take minutes on a disk that discards.
            with ThreadPoolExecutor(64) as threads:
                threads.map(shutil.rmtree, filter(Path.is_dir, broker.data.glob("*")))
            shutil.rmtree(home)

    def copy_by_link(self, backlog: Backlog) -> Copy:
        """Counts all from before `link create`."""
        progress(f"a link copies {backlog.megabytes} MB")
        with self.broker(self.ringmill) as target:
            client, pids = Librdkafka(target.address), [target.check_running().pid]
            os.sync()
            first = Sample(time.monotonic(), cpu_seconds(pids), 0)
            Link(self.ringmill.program, target.address, TOPIC).create(backlog.source.address)
            last = watch(client, TOPIC, pids, lambda ends: sum(ends) >= backlog.records)
            copy = Copy.between(first, last, target)
            backlog.check(client, TOPIC)
        return copy

    def copy_by_mirror_maker(self, backlog: Backlog, implementation: Implementation) -> Copy:
        progress(f"MirrorMaker copies {backlog.megabytes} MB to {implementation.program.name}")
        topic = f"source.{TOPIC}"

        def is_warm(ends: list[int]) -> bool:
            # Its tasks take the partitions in turn, and each must be at work.
            tasks = min(CORES, PARTITIONS)
            at_work = all(any(ends[task::tasks]) for task in range(tasks))
            return at_work and sum(ends) >= backlog.records * WARM_UP

        with self.broker(implementation) as target:
            client = Librdkafka(target.address)
            os.sync()
            with self._mirror_maker(backlog.source, target) as mirror_maker:
                pids = [target.check_running().pid, mirror_maker.pid]
                first = watch(client, topic, pids, is_warm)
                last = watch(client, topic, pids, lambda ends: sum(ends) >= backlog.records)
                copy = Copy.between(first, last, target)
            backlog.check(client, topic)
        return copy

    def idle_share(self, topics: int, seconds: float) -> float:
        """The share of a core that the target uses. Each partition has had one record."""
        progress(f"a Ringmill source gets {topics * IDLE_PARTITIONS_PER_TOPIC:,} partitions")
        with self.broker(self.ringmill) as source, self.broker(self.ringmill) as target:
            old, new = Librdkafka(source.address), Librdkafka(target.address)
            names = [f"idle-{number}" for number in range(topics)]
            wanted = [NewTopic(name, IDLE_PARTITIONS_PER_TOPIC, 1) for name in names]
            for answer in old.admin.create_topics(wanted).values():
                answer.result()
            producer = old.producer()
            for name in names:
                for partition in range(IDLE_PARTITIONS_PER_TOPIC):
                    producer.produce(name, b"only", partition=partition)
            if producer.flush(DEADLINE_SECONDS):
                sys.exit("the source has not taken a record for each partition")
            progress("a link mirrors them")
            link = Link(self.ringmill.program, target.address, "idle")
            link.create(source.address)

            def is_level() -> bool:
                rows = link.topics().values()
                states = [(row["state"], row["lag_records"]) for row in rows]
                return states == [("mirroring", 0)] * topics

            wait_until(is_level, "all mirrors have caught up", 0.5)
            progress("the mirrors are idle")
            share = settled_share(target.check_running().pid, seconds)

            # The mirrors were idle, not stuck.
            producer.produce(names[-1], b"later", partition=0)
            producer.flush(DEADLINE_SECONDS)
            wait_until(lambda: new.ends(names[-1]).get(0) == 2, "a later record is copied", 0.1)
            if not is_level():
                sys.exit("a mirror has fallen out")
            progress("the partitions' files are removed")
        return share

    def _mirror_maker(self, source: Broker, target: Broker) -> Application:
        properties = {
            "clusters": "source, target",
            "source.bootstrap.servers": source.address,
            "target.bootstrap.servers": target.address,
            "source->target.enabled": "true",
            "source->target.topics": TOPIC,
            "tasks.max": str(CORES),
            "replication.factor": "1",
        } | {f"{each}.replication.factor": "1" for each in _MIRROR_MAKERS_TOPICS}
        return Application(
            *("env", "KAFKA_LOG_LEVEL=error", jdk_program("java"), *_AS_DEPLOYED),
            f"--class-path={self.build}/mirror-maker/jars/*",
            f"-Dlog4j2.configurationFile={KAFKA_LAUNCHER.with_name('log4j2.xml')}",
            "org.apache.kafka.connect.mirror.MirrorMaker",
            write_properties(self.scratch / "mm2.properties", properties),
            # Or it would also run a worker for the other direction.
            *("--clusters", "target"),
        )


def watch(
    client: Librdkafka, topic: str, pids: list[int], holds: Callable[[list[int]], bool]
) -> Sample:
    """Polls the partitions' ends for as long as they move, and samples when they are right."""
    ends, moved = [0] * PARTITIONS, time.monotonic()
    while time.monotonic() < moved + DEADLINE_SECONDS:
        before = sum(ends)
        for partition, end in client.ends(topic).items():
            ends[partition] = end
        if holds(ends):
            return Sample(time.monotonic(), cpu_seconds(pids), sum(ends))
        if sum(ends) > before:
            moved = time.monotonic()
        time.sleep(_POLL_SECONDS)
    sys.exit(f"the copy is stuck at the offsets {ends}")


def settled_share(pid: int, seconds: float) -> float:
    """Measures until the share of a core stops falling, as the records are first written out."""
    shares: list[float] = []
    while len(shares) < _LEAST_PERIODS or shares[-1] < shares[-2] * _STILL_FALLING:
        before = cpu_seconds([pid])
        time.sleep(seconds)
        shares.append((cpu_seconds([pid]) - before) / seconds)
        progress(f"{shares[-1]:.2%} of a core")
    return (shares[-1] + shares[-2]) / 2


def cpu_seconds(pids: list[int]) -> float:
    """User and system time, of all threads."""
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def peak_resident_bytes(pid: int) -> int:
    return int(proc_field(f"{pid}/status", "VmHWM").removesuffix("kB")) * 1024


def proc_field(file: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)$", Path("/proc", file).read_text(), re.MULTILINE)
    return found[1] if found else "unknown"


def progress(text: str) -> None:
    print(f"[{time.strftime('%T')}] {text}", file=sys.stderr, flush=True)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def compare(bench: Bench, records: int) -> Iterator[str]:
    with bench.broker(bench.kafka) as source:
        backlog = Backlog(source)
        backlog.grow_to(records // 4)
        small, small_megabytes = bench.copy_by_link(backlog), backlog.megabytes
        backlog.grow_to(records)
        link = bench.copy_by_link(backlog)
        rivals = {
            "MirrorMaker 2 to Kafka": bench.copy_by_mirror_maker(backlog, bench.kafka),
            "MirrorMaker 2 to Ringmill": bench.copy_by_mirror_maker(backlog, bench.ringmill),
        }
    yield (
        f"{records:,} records of {RECORD_BYTES} bytes, in batches of {BATCH_BYTES // 1024} KiB "
        f"over {PARTITIONS} partitions of Apache Kafka 4.4. All arrived in each copy.\n"
    )
    yield (
        f"| Copy | Records/s | CPU µs/record | Link's rate (goal: {RATE_GOAL}x) "
        f"| Link's CPU (goal: {CPU_GOAL}x) |\n|---|--:|--:|--:|--:|"
    )
    for name, copy in {"Link to Ringmill": link, **rivals}.items():
        rate = link.records_per_second / copy.records_per_second
        cpu = link.cpu_per_record / copy.cpu_per_record
        ratios = (
            f"{rate:.2f}x, {verdict(rate >= RATE_GOAL)} | {cpu:.3f}x, {verdict(cpu <= CPU_GOAL)}"
        )
        figures = f"{copy.records_per_second:,.0f} | {copy.cpu_per_record * 1e6:.2f}"
        yield f"| {name} | {figures} | {ratios if name in rivals else '|'} |"
    yield (
        f"\nRingmill's peak resident memory: {small.peak_bytes / 1e6:.0f} MB for a backlog of "
        f"{small_megabytes} MB, and {link.peak_bytes / 1e6:.0f} MB for {backlog.megabytes} MB."
    )


def idle(bench: Bench, topics: int, seconds: float) -> Iterator[str]:
    share = bench.idle_share(topics, seconds)
    yield (
        f"{topics * IDLE_PARTITIONS_PER_TOPIC:,} idle mirror partitions of another Ringmill: "
        f"{share:.2%} of a core over {2 * seconds:g} s (goal: under {IDLE_GOAL:.0%}), "
        f"{verdict(share < IDLE_GOAL)}."
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("interop/benchmarks/link", description=__doc__)
    parser.add_argument("--only", choices=["copy", "idle"], help="run one of the two parts")
    parser.add_argument("--megabytes", type=int, default=2000, help="the backlog (%(default)s)")
    parser.add_argument(
        "--idle-topics",
        type=int,
        default=100,
        help=f"each of {IDLE_PARTITIONS_PER_TOPIC} partitions (%(default)s)",
    )
    parser.add_argument("--idle-seconds", type=float, default=10, help="a period (%(default)s)")
    parser.add_argument("--ringmill", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--build-dir", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if min(arguments.megabytes, arguments.idle_topics, arguments.idle_seconds) <= 0:
        parser.error("sizes and times must be above 0")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # Clean up after SIGTERM as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    model = proc_field("cpuinfo", "model name")
    print(f"{CORES} cores of {model}, {memory:.0f} GiB, Linux {os.uname().release}\n", flush=True)
    # Not in /tmp, which may be a tmpfs.
    with tempfile.TemporaryDirectory(prefix="link-", dir=arguments.build_dir) as scratch:
        bench = Bench(
            replace(ringmill(arguments.ringmill), overrides=()),
            replace(apache_kafka(), overrides=(), environment={}),
            arguments.build_dir,
            Path(scratch),
        )
        if arguments.only != "idle":
            records = arguments.megabytes * 10**6 // RECORD_BYTES
            print(*compare(bench, records), sep="\n", flush=True)
        if arguments.only != "copy":
            print(*idle(bench, arguments.idle_topics, arguments.idle_seconds), sep="\n")


if __name__ == "__main__":
    main()
