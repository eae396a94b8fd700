"""Three nodes that are both brokers and controllers, and a fourth that can join as a broker."""

import json
import signal
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from harness.broker import (
    COORDINATOR_SETTINGS,
    INTERNAL_PARTITIONS,
    SESSION_SECONDS,
    Broker,
    Implementation,
    free_ports,
)
from harness.commands import CommandError, kafka_tool, run
from harness.java_client import JavaClient
from harness.stream import NumberStream
from harness.waiting import wait_until

VOTERS = (1, 2, 3)
NEWCOMER = 4
# Each voter leads one partition and follows the other two.
SPREAD = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]

_SETTINGS = (
    *COORDINATOR_SETTINGS,
    "min.insync.replicas=2",
    f"share.coordinator.state.topic.num.partitions={INTERNAL_PARTITIONS}",
    *(
        f"group.{kind}.{bound}{name}"
        for kind in ("share", "streams")
        for bound in ("", "min.")
        for name in ("heartbeat.interval.ms=500", f"session.timeout.ms={SESSION_SECONDS * 1000}")
    ),
    "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "broker.session.timeout.ms=3000",
    "broker.heartbeat.interval.ms=300",
    "replica.lag.time.max.ms=10000",
    # Leaders move, and topics appear, only when a check makes them.
    "auto.leader.rebalance.enable=false",
    "auto.create.topics.enable=false",
)
# Each look at the metadata starts a process.
_POLL_SECONDS = 0.1


class Partition(NamedTuple):
    leader: int
    replicas: list[int]
    isr: set[int]


class View(NamedTuple):
    """What one broker answers to a Metadata request."""

    brokers: set[int]
    topics: dict[str, list[Partition]]


def rack(node: int) -> str:
    return f"rack-{node}"


class Cluster:
    """Knows which nodes should be serving, and fails any wait during which one of them exits."""

    def __init__(self, implementation: Implementation, directory: Path, java_build: Path) -> None:
        self._implementation = replace(implementation, overrides=implementation.cluster_overrides)
        ports = free_ports(2 * len(VOTERS) + 1)
        voters = {node: ports.pop() for node in VOTERS}
        self.nodes: dict[int, Broker] = {}
        for node in (*VOTERS, NEWCOMER):
            home = directory / f"node-{node}"
            home.mkdir(parents=True)
            settings = (*_SETTINGS, f"broker.rack={rack(node)}")
            broker = Broker(self._implementation, home, node, ports.pop(), voters, settings)
            broker.log.touch()
            self.nodes[node] = broker
        self.serving: set[int] = set()
        self.bootstrap = ",".join(self.nodes[node].address for node in VOTERS)
        self.java = JavaClient(java_build, self.bootstrap)

    def start(self, *nodes: int) -> None:
        for node in nodes:
            self.nodes[node].spawn()
            self.serving.add(node)
        self.wait_for_brokers()

    def revive(self, node: int) -> None:
        """Starts a node, and waits until the cluster can bear the next fault."""
        self.start(node)
        self.wait_for_full_isrs()

    def stop(self, node: int) -> None:
        self.serving.remove(node)
        self.nodes[node].stop()

    def kill(self, node: int) -> None:
        self.serving.remove(node)
        self.nodes[node].check_running()
        self.nodes[node].kill()

    def pause(self, node: int) -> None:
        self.serving.remove(node)
        self.nodes[node].check_running().send_signal(signal.SIGSTOP)

    def resume(self, node: int) -> None:
        self.nodes[node].check_running().send_signal(signal.SIGCONT)
        self.serving.add(node)
        self.wait_for_brokers()

    def start_missing_voters(self) -> None:
        """Starts a new cluster, or mends what a failed check left behind."""
        missing = [node for node in VOTERS if node not in self.serving]
        for node in missing:
            self.nodes[node].kill()
        self.start(*missing)

    def close(self) -> None:
        self.java.close()
        for broker in self.nodes.values():
            broker.kill()

    def check_running(self) -> None:
        for node in self.serving:
            self.nodes[node].check_running()

    def active_controller(self) -> int:
        return int(self.java.call("active_controller"))

    def tool(self, name: str, *arguments: object, command: str | None = None) -> str:
        """`command` is for tools that want a word before the address."""
        addresses = ",".join(self.nodes[node].address for node in sorted(self.serving))
        before = [command] if command else []
        return kafka_tool(name, *before, "--bootstrap-server", addresses, *arguments)

    def create_topic(self, topic: str, assignment: list[list[int]]) -> None:
        self.java.call("create_topic", topic=topic, assignment=dict(enumerate(assignment)))
        self.wait_for_replicas(topic, assignment)
        self.java.wait_for_partitions(topic, len(assignment))

    def stream(self, topic: str) -> NumberStream:
        """Load for a topic with as many partitions as `SPREAD`."""
        # Only a timeout tells a producer that a paused leader will not answer.
        settings = {"request.timeout.ms": "3000", "socket.connection.setup.timeout.ms": "2000"}
        return NumberStream(self.java, topic, len(SPREAD), self._implementation, settings)

    def wait_for_brokers(self) -> None:
        self._wait_for_views(
            lambda view: view.brokers == self.serving, f"the brokers are {sorted(self.serving)}"
        )

    def wait_for_topic(self, topic: str) -> None:
        self._wait_for_views(lambda view: topic in view.topics, f"{topic} is listed")

    def wait_for_replicas(self, topic: str, assignment: list[list[int]]) -> None:
        """Waits until the replicas that are serving, and no others, are in sync, and one leads."""
        expected = [(replicas, self.serving.intersection(replicas)) for replicas in assignment]

        def settled(view: View) -> bool:
            partitions = view.topics.get(topic, [])
            led = all(each.leader in each.isr for each in partitions)
            return led and [(each.replicas, each.isr) for each in partitions] == expected

        self._wait_for_views(settled, f"the replicas and ISRs of {topic} are {expected}")

    def wait_for_full_isrs(self, topic: str | None = None) -> None:
        def full(view: View) -> bool:
            topics = [view.topics[topic]] if topic else view.topics.values()
            return all(each.isr == set(each.replicas) for each in chain.from_iterable(topics))

        self._wait_for_views(full, f"every replica of {topic or 'every topic'} is in sync")

    def wait_for_leader(self, topic: str, partition: int, node: int) -> None:
        self._wait_for_views(
            lambda view: view.topics[topic][partition].leader == node,
            f"{node} leads {topic}-{partition}",
        )

    def _wait_for_views(self, holds: Callable[[View], bool], what: str) -> None:
        """Asks every serving broker, because the next client may pick any of them."""
        objection = ""

        def all_agree() -> bool:
            nonlocal objection
            self.check_running()
            for node in sorted(self.serving):
                try:
                    view = _view_from(self.nodes[node])
                except CommandError as error:
                    objection = f"broker {node} does not answer: {error}"
                    return False
                if not holds(view):
                    objection = f"broker {node} says {view}"
                    return False
            return True

        try:
            wait_until(all_agree, what, _POLL_SECONDS)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; {objection}") from None


def _view_from(broker: Broker) -> View:
    """Uses kcat, which asks the broker that it is given. AdminClient might ask a paused one."""
    listing = json.loads(run("kcat", "-b", broker.address, "-L", "-J", "-m", 1).stdout)
    topics = {
        topic["topic"]: [
            Partition(
                each["leader"],
                [replica["id"] for replica in each["replicas"]],
                {replica["id"] for replica in each["isrs"]},
            )
            for each in sorted(topic["partitions"], key=lambda each: each["partition"])
        ]
        for topic in listing["topics"]
    }
    return View({each["id"] for each in listing["brokers"]}, topics)
