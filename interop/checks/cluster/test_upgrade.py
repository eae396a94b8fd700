"""Upgrades from the last release, whose binary `RINGMILL_OLD_BIN` names."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from harness.broker import COORDINATOR_SETTINGS, HOST, Broker, Implementation, free_ports
from harness.cluster import NEWCOMER, VOTERS, Cluster, rack
from harness.commands import CommandError, run
from harness.java_client import JavaClient
from harness.records import Record, by_partition
from harness.samples import PARTITIONS, awkward_records, now_ms, numbered_records, timed_records
from harness.security import AUTHORIZER, lines, login
from harness.transactions import Transactor
from harness.waiting import wait_until

OLD = os.environ.get("RINGMILL_OLD_BIN")
# Each node leads a partition or follows one, and the last is only a broker.
ASSIGNMENT = [[1, 2, 3], [2, 3, NEWCOMER], [NEWCOMER, 3, 1]]
COMPACTED = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"}

pytestmark = pytest.mark.skipif(not OLD, reason="`.ci/full upgrade` runs it")


class Nodes:
    """Voters that are stopped all at once. Users log in on a second listener."""

    def __init__(self, implementation: Implementation, directory: Path, count: int) -> None:
        ports = free_ports(3 * count)
        voters = {node: ports.pop() for node in range(1, count + 1)}
        self._implementation = replace(implementation, overrides=implementation.cluster_overrides)
        self.brokers: list[Broker] = []
        for node, controller_port in voters.items():
            port, self._login_address = ports.pop(), f"{HOST}:{ports.pop()}"
            settings = (
                *COORDINATOR_SETTINGS,
                f"listeners=PLAINTEXT://{HOST}:{port},USERS://{self._login_address},"
                f"CONTROLLER://{HOST}:{controller_port}",
                "listener.security.protocol.map="
                "PLAINTEXT:PLAINTEXT,USERS:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
                "sasl.enabled.mechanisms=SCRAM-SHA-256",
                f"authorizer.class.name={AUTHORIZER}",
                "super.users=User:ANONYMOUS",
                f"default.replication.factor={count}",
                f"offsets.topic.replication.factor={count}",
                f"transaction.state.log.replication.factor={count}",
                "transaction.state.log.min.isr=1",
                "log.cleaner.backoff.ms=200",
            )
            home = directory / f"node-{node}"
            home.mkdir(parents=True)
            self.brokers.append(Broker(self._implementation, home, node, port, voters, settings))
        self.bootstrap = ",".join(broker.address for broker in self.brokers)

    def start(self, program: Path) -> None:
        for broker in self.brokers:
            broker.implementation = replace(self._implementation, program=program)
            broker.log.write_text("")
            broker.spawn()

        def all_serve() -> bool:
            for broker in self.brokers:
                broker.check_running()
            return all("ready on" in broker.log.read_text() for broker in self.brokers)

        wait_until(all_serve, "all nodes serve")

    def command(self, *words: str, stdin: bytes = b"") -> str:
        """Of the release that is running."""
        program = self.brokers[0].implementation.program
        return run(
            program, *words, "--bootstrap-server", self.bootstrap, stdin=stdin
        ).stdout.decode()

    def topics_seen_by(self, user: str, password: str) -> list[str]:
        properties = {"security.protocol": "SASL_PLAINTEXT"} | login(
            "SCRAM-SHA-256", user, password
        )
        flags = (f"--command-property={line}" for line in lines(properties))
        listing = ("topic", "list", "--bootstrap-server", self._login_address, *flags)
        _, *rows = run(self._implementation.program, *listing).stdout.decode().splitlines()
        return [row.split()[0] for row in rows]


@pytest.fixture(params=[1, 3], ids=["single", "cluster"])
def nodes(
    request: pytest.FixtureRequest, implementation: Implementation, scratch: Path, topic: str
) -> Iterator[Nodes]:
    nodes = Nodes(implementation, scratch / topic, request.param)
    try:
        nodes.start(Path(str(OLD)))
        yield nodes
    finally:
        for broker in nodes.brokers:
            broker.kill()
            print(f"node {broker.node_id}:\n{broker.log.read_text()}")


def write_compacted(java: JavaClient, first_offset: int, writes: list[str]) -> list[Record]:
    """A segment for each write, and a record for each letter. A capital is a tombstone."""
    written: list[Record] = []
    for keys in writes:
        records = [
            Record(0, offset, now_ms(), key.lower().encode(), None if key.isupper() else b"value")
            for offset, key in enumerate(keys, first_offset + len(written))
        ]
        written += java.produce("compacted", records, "none")
    return written


def latest_of_each_key(records: list[Record]) -> list[Record]:
    return sorted({each.key: each for each in records}.values(), key=lambda each: each.offset)


def take(java: JavaClient, count: int) -> list[int]:
    taken = java.call("take_and_commit", topic="large", group="readers", count=count)
    return [each["offset"] for each in taken]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_its_data_opens_whole(pytestconfig: pytest.Config, nodes: Nodes, ending: str) -> None:
    build = pytestconfig.option.build_dir / "java-current"
    with closing(JavaClient(build, nodes.bootstrap)) as java:
        nodes.command("user", "set", "--user", "ada", stdin=b"secret")
        nodes.command("acl", "add", "--allow-principal=User:ada", "--producer", "--topic=plain")
        acls = nodes.command("acl", "list", "--json")

        java.create_topic("large", 1, {"segment.bytes": str(1 << 20)})
        large = java.produce("large", timed_records(100, 30_000, 1), "none")
        assert take(java, 40) == list(range(40))

        java.create_topic("compacted", 1, COMPACTED)
        keyed = write_compacted(java, 0, ["abc", "adbec", "abfC", "z"])
        wait_until(lambda: java.consume("compacted") == latest_of_each_key(keyed), "a compaction")

        # The offsets leave room for the markers.
        committed, aborted, undecided = (
            numbered_records(PARTITIONS, range(start, start + 10)) for start in (0, 11, 22)
        )
        java.create_topic("transacted", PARTITIONS)
        java.create_topic("plain", PARTITIONS)
        with Transactor(java, "transacted") as producer:
            producer.begin(committed)
            producer.commit()
            producer.begin(aborted)
            producer.abort()
            producer.begin(undecided)
            # Last, so that a kill finds some of these only in the journal.
            plain = java.produce("plain", awkward_records(), "lz4")

            for broker in nodes.brokers:
                broker.stop() if ending == "stop" else broker.kill()
            nodes.start(pytestconfig.option.ringmill)

            assert java.consume_committed("transacted", len(committed)) == committed
            producer.commit()

        visible = by_partition(committed + undecided)
        assert java.consume_committed("transacted", len(visible)) == visible
        assert java.consume("transacted") == by_partition(committed + aborted + undecided)
        assert java.consume("plain") == plain
        assert java.consume("large") == large
        assert take(java, 10) == list(range(40, 50))

        assert java.consume("compacted") == latest_of_each_key(keyed)
        keyed += write_compacted(java, len(keyed), ["ad", "y"])
        wait_until(lambda: java.consume("compacted") == latest_of_each_key(keyed), "another one")

    assert nodes.command("acl", "list", "--json") == acls
    assert nodes.topics_seen_by("ada", "secret") == ["plain"]
    with pytest.raises(CommandError, match=r"(?i)authentication"):
        nodes.topics_seen_by("ada", "a guess")
    for broker in nodes.brokers:
        assert " ERROR " not in broker.log.read_text()


def test_a_rolling_upgrade_fails_no_send(shared_cluster: Cluster, topic: str) -> None:
    cluster, new = shared_cluster, shared_cluster.nodes[1].implementation
    for broker in cluster.nodes.values():
        broker.implementation = replace(new, program=Path(str(OLD)))
    cluster.start(*VOTERS, NEWCOMER)
    cluster.create_topic(topic, ASSIGNMENT)

    def can_stop(node: int) -> bool:
        servers = ",".join(broker.address for broker in cluster.nodes.values())
        try:
            run(new.program, "cluster", "health", "--can-stop", node, "--bootstrap-server", servers)
        except CommandError:
            return False
        return True

    def restart(node: int) -> None:
        wait_until(lambda: can_stop(node), f"node {node} can stop")
        stream.wait_for_progress()
        stream.trickle()
        cluster.stop(node)
        stream.wait_for_progress()
        stream.trickle()
        cluster.nodes[node].implementation = new
        cluster.start(node)
        cluster.wait_for_replicas(topic, ASSIGNMENT)

    # So a new broker meets old controllers, and a new controller old voters.
    with cluster.stream(topic) as stream:
        for node in (NEWCOMER, *VOTERS):
            restart(node)
        # And once at the new protocol level.
        restart(cluster.active_controller())
        stream.wait_for_progress()

    for node, broker in cluster.nodes.items():
        stream.check(cluster.java.consume_in_rack(topic, rack(node))[0])
        assert "from a later release" not in broker.log.read_text()
