"""A link from three nodes of Apache Kafka to three of Ringmill."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from harness.application import Application
from harness.assortment import Assortment
from harness.broker import Implementation, apache_kafka
from harness.cluster import SPREAD, VOTERS, Cluster
from harness.form import LONG_FORM_ONLY
from harness.group import PROTOCOLS, Group
from harness.librdkafka import Librdkafka, send
from harness.link import Link, with_overrides
from harness.program_client import ProgramClient, decode_records
from harness.programs import program
from harness.records import Record
from harness.samples import now_ms, numbered_records
from harness.waiting import wait_until

pytestmark = LONG_FORM_ONLY

LOG_LINES_SHOWN = 40
PARTITIONS = len(SPREAD)


@pytest.fixture(scope="module")
def clusters(
    pytestconfig: pytest.Config, linking: Implementation, scratch: Path
) -> Iterator[tuple[Cluster, Cluster]]:
    build = pytestconfig.option.build_dir / "java-current"
    kafka = with_overrides(apache_kafka(), "log.cleaner.backoff.ms=500")
    with closing(Cluster(kafka, scratch / "link-sources", build)) as source:
        # Before the target picks its ports.
        source.start_missing_voters()
        with closing(Cluster(linking, scratch / "link-targets", build)) as target:
            yield source, target


@contextmanager
def serving(cluster: Cluster, name: str) -> Iterator[Cluster]:
    try:
        cluster.start_missing_voters()
        yield cluster
        cluster.check_running()
    finally:
        for node in VOTERS:
            log = cluster.nodes[node].log.read_text(errors="replace")
            for line in log.splitlines()[-LOG_LINES_SHOWN:]:
                print(f"{name} {node}: {line}")


@pytest.fixture
def source(clusters: tuple[Cluster, Cluster]) -> Iterator[Cluster]:
    with serving(clusters[0], "Kafka") as cluster:
        yield cluster


@pytest.fixture
def target(clusters: tuple[Cluster, Cluster]) -> Iterator[Cluster]:
    with serving(clusters[1], "Ringmill") as cluster:
        yield cluster


@pytest.fixture
def old(source: Cluster) -> Librdkafka:
    return Librdkafka(source.bootstrap)


@pytest.fixture
def new(target: Cluster) -> Librdkafka:
    return Librdkafka(target.bootstrap)


@pytest.fixture
def link(linking: Implementation, target: Cluster, topic: str) -> Link:
    return Link(linking.program, target.bootstrap, topic)


def test_every_kind_of_topic_is_copied_exactly_through_kills(
    source: Cluster, target: Cluster, old: Librdkafka, new: Librdkafka, link: Link, topic: str
) -> None:
    with Assortment(old, topic, replicas=len(VOTERS)) as load:
        topics = load.topics.values()
        load.age()
        assert link.create(source.bootstrap)["topics"] == sorted(topics)
        link.wait_for_copy(old, new, *topics)
        # Between them, the nodes lead every partition, and each side's controller is among them.
        for node in VOTERS:
            load.wait_for_progress()
            source.kill(node)
            target.kill(node)
            load.wait_for_progress()
            link.wait_for_copy(old, new, *topics)
            target.revive(node)
            load.trickle()
            source.revive(node)
            if node == VOTERS[0]:
                load.trim()
    assert link.verify()["topics"] == len(topics)
    link.promote()

    def through_java(name: str, isolation: str) -> list[Record]:
        settings = {"isolation.level": isolation}
        return decode_records(target.java.call("consume", topic=name, settings=settings))

    load.check(through_java)
    starts = new.starts(load.topics["trimmed"])
    assert starts == old.starts(load.topics["trimmed"])
    # The replicas that were following have it all too.
    for node in VOTERS:
        target.stop(node)
        load.check_segments(target.nodes[node].data, starts)
        target.wait_for_brokers()
        load.check(Librdkafka(target.bootstrap).consume)
        target.revive(node)


def move_leaders(source: Cluster, topic: str, plan: Path) -> None:
    """Raises the leader epochs, which Java's consumers commit along with their offsets."""
    turned = [[*replicas[1:], replicas[0]] for replicas in SPREAD]
    entries = ",".join(
        f'{{"topic":"{topic}","partition":{partition},"replicas":{replicas[:2]}}}'
        for partition, replicas in enumerate(turned)
    )
    plan.write_text(f'{{"version":1,"partitions":[{entries}]}}')
    source.tool("reassign-partitions", "--execute", "--reassignment-json-file", plan)
    source.wait_for_replicas(topic, [replicas[:2] for replicas in turned])


def test_groups_resume_where_they_stopped(
    pytestconfig: pytest.Config,
    source: Cluster,
    old: Librdkafka,
    new: Librdkafka,
    link: Link,
    topic: str,
    scratch: Path,
) -> None:
    source.create_topic(topic, SPREAD)
    link.create(source.bootstrap)
    records = source.java.produce(topic, numbered_records(PARTITIONS, range(20)), "zstd")
    move_leaders(source, topic, scratch / "link-reassignment.json")
    records += source.java.produce(topic, numbered_records(PARTITIONS, range(20, 50)), "zstd")
    taken: dict[tuple[str, str], list[str]] = {
        (client, protocol): [] for client in ("java", "librdkafka") for protocol in PROTOCOLS
    }

    def take(bootstrap: str, count: int) -> None:
        for (client, protocol), values in taken.items():
            request = {"group": f"{client}-{protocol}", "settings": {"group.protocol": protocol}}
            command = [*program(client, pytestconfig.option.build_dir), bootstrap]
            with closing(ProgramClient(command)) as member:
                read = member.call("take_and_commit", topic=topic, count=count, **request)
            values += [each["value"] for each in read]

    # Ends inside a batch.
    take(old.bootstrap, first := 133)
    assert link.verify()["groups"] == len(taken)
    assert link.promote()["warnings"] == []
    send(new.producer(), topic, fresh := numbered_records(PARTITIONS, range(50, 60)))
    take(new.bootstrap, len(records) + len(fresh) - first)

    expected = Counter(record.value.decode() for record in records + fresh)
    for group, values in taken.items():
        assert Counter(values) == expected, group


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_streams_counts_stay_exact(
    pytestconfig: pytest.Config,
    source: Cluster,
    target: Cluster,
    old: Librdkafka,
    new: Librdkafka,
    link: Link,
    topic: str,
    scratch: Path,
    ending: str,
) -> None:
    name, output = f"{topic}-counter", f"{topic}-counts"
    source.create_topic(topic, SPREAD)
    source.create_topic(output, SPREAD)
    link.create(source.bootstrap)
    command = program("streams", pytestconfig.option.build_dir)
    # It keeps its state directory, whose checkpoints hold offsets of the changelog.
    arguments = (name, topic, output, scratch / name, "classic")
    keys: list[bytes] = []

    def feed(client: Librdkafka, count: int) -> None:
        numbers = range(len(keys), len(keys) + count)
        records = [Record(n % PARTITIONS, -1, now_ms(), b"%d" % n, b"v") for n in numbers]
        send(client.producer(), topic, records)
        keys.extend(record.key for record in records)

    def wait_for_counts(client: Librdkafka, count: int) -> None:
        def reached() -> bool:
            return len(client.consume(output, "read_committed")) >= count

        wait_until(reached, f"{count} counts are committed", 0.5)

    feed(old, 1000)
    with Application(*command, old.bootstrap, *arguments) as application:
        wait_for_counts(old, len(keys))
        written = sum(old.ends(output).values())
        feed(old, 5000)
        wait_until(lambda: sum(old.ends(output).values()) > written + 100, "it is at work")
        if ending == "stopped":
            application.stop()
    feed(old, 1000)
    link.promote()
    assert {each.rpartition("-")[2] for each in link.topics()} >= {"repartition", "changelog"}
    assert 1000 <= sum(Group(target.java, topic, name).committed().values()) < len(keys)

    feed(new, 1000)
    with Application(*command, new.bootstrap, *arguments):
        wait_for_counts(new, len(keys))
        ends = new.ends(topic)
        group = Group(target.java, topic, name)
        wait_until(lambda: group.committed() == ends, "it has read all of its input", 0.1)

    counts = new.consume(output, "read_committed")
    for digit, total in Counter(key[-1:] for key in keys).items():
        seen = [int(record.value) for record in counts if record.key == digit]
        assert seen == list(range(1, total + 1)), f"the counts of {digit!r}"
