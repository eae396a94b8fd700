"""One broker process, Ringmill or Apache Kafka, with ports and a data directory of its own."""

import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness.commands import KAFKA_LAUNCHER
from harness.waiting import DEADLINE_SECONDS, wait_until

HOST = "127.0.0.1"
NODE_ID = 1
OFFSETS_TOPIC = "__consumer_offsets"
TRANSACTIONS_TOPIC = "__transaction_state"
# Of each of those two.
INTERNAL_PARTITIONS = 5
# The shortest that Kafka allows a member of a classic group by default.
SESSION_SECONDS = 6
HEARTBEAT_MS = 200

# Coordinators form groups, and notice changes, without the waits that suit production.
COORDINATOR_SETTINGS = (
    f"offsets.topic.num.partitions={INTERNAL_PARTITIONS}",
    f"transaction.state.log.num.partitions={INTERNAL_PARTITIONS}",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=200",
    "group.initial.rebalance.delay.ms=0",
    f"group.consumer.min.heartbeat.interval.ms={HEARTBEAT_MS}",
    f"group.consumer.heartbeat.interval.ms={HEARTBEAT_MS}",
)
SINGLE_NODE_SETTINGS = (
    *COORDINATOR_SETTINGS,
    "offsets.topic.replication.factor=1",
    "transaction.state.log.replication.factor=1",
    "transaction.state.log.min.isr=1",
    f"group.consumer.min.session.timeout.ms={SESSION_SECONDS * 1000}",
    f"group.consumer.session.timeout.ms={SESSION_SECONDS * 1000}",
    "log.cleaner.backoff.ms=200",
    "log.retention.check.interval.ms=500",
)


@dataclass(frozen=True)
class Implementation:
    """All that the checks know about how the two brokers differ."""

    program: Path
    overrides: tuple[str, ...]
    # Take the place of `overrides` where several nodes share the machine.
    cluster_overrides: tuple[str, ...]
    environment: dict[str, str]
    status_after_sigterm: int
    # How many of a producer's last batches are still recognised as duplicates after a restart.
    batches_remembered: int


def ringmill(program: Path) -> Implementation:
    return Implementation(
        program,
        overrides=("ringmill.shards=2",),
        cluster_overrides=("ringmill.shards=2", "ringmill.journal.bytes=8388608"),
        environment={},
        status_after_sigterm=0,
        batches_remembered=5,
    )


def apache_kafka() -> Implementation:
    return Implementation(
        KAFKA_LAUNCHER,
        overrides=(
            # After a kill, Kafka cannot register again until its old session has expired.
            "broker.session.timeout.ms=3000",
            "broker.heartbeat.interval.ms=300",
            # Or retention would begin only 30 s after each start.
            "log.initial.task.delay.ms=0",
        ),
        # A JVM that starts beside the others can make them miss heartbeats for seconds.
        cluster_overrides=("broker.session.timeout.ms=6000", "broker.heartbeat.interval.ms=1000"),
        # No node lives long enough to repay the optimising compiler.
        environment={"KAFKA_HEAP_OPTS": "-Xmx1G -XX:TieredStopAtLevel=1"},
        status_after_sigterm=128 + signal.SIGTERM,
        batches_remembered=1,
    )


class BrokerError(Exception):
    """The broker did not start, stay up or stop as it should."""


class Broker:
    """Keeps its address and its data across restarts."""

    def __init__(
        self,
        implementation: Implementation,
        directory: Path,
        node_id: int,
        port: int,
        voters: dict[int, int],
        settings: tuple[str, ...] = (),
    ) -> None:
        """`voters` holds each controller's port by its id. Any other node is only a broker."""
        self.implementation = implementation
        self.node_id = node_id
        self.address = f"{HOST}:{port}"
        self.log = directory / "broker.log"
        self.data = directory / "data"
        self._settings = directory / "server.properties"
        self._process: subprocess.Popen[bytes] | None = None
        self._port = port
        roles, listeners = "broker", f"PLAINTEXT://{self.address}"
        if node_id in voters:
            roles += ",controller"
            listeners += f",CONTROLLER://{HOST}:{voters[node_id]}"
        quorum = ",".join(f"{voter}@{HOST}:{at}" for voter, at in voters.items())
        lines = (
            f"process.roles={roles}",
            f"node.id={node_id}",
            f"listeners={listeners}",
            "controller.listener.names=CONTROLLER",
            f"controller.quorum.voters={quorum}",
            f"log.dirs={self.data}",
            *settings,
        )
        self._settings.write_text("".join(f"{line}\n" for line in lines))

    def start(self) -> None:
        self.spawn()
        wait_until(self._accepts_connections, "the broker's port answers")

    @contextmanager
    def running(self) -> Iterator[Self]:
        """Prints the end of the log afterwards, which pytest shows on a failure."""
        try:
            self.start()
            yield self
            self.check_running()
        finally:
            self.kill()
            print(self.log.read_text(errors="replace")[-6000:])

    def spawn(self) -> None:
        """Does not wait, because a voter is not ready until a majority of them runs."""
        command = [str(self.implementation.program), "serve", str(self._settings)]
        for setting in self.implementation.overrides:
            command += ["--override", setting]
        environment = self.implementation.environment | dict(os.environ)
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )

    def stop(self) -> None:
        process = self.check_running()
        process.terminate()
        status = process.wait(DEADLINE_SECONDS)
        if status != self.implementation.status_after_sigterm:
            raise BrokerError(f"broker {self.node_id} exited with status {status} after SIGTERM")

    def kill(self) -> None:
        """Sends SIGKILL, unless the broker is already gone."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def restart_and_copy_data(self, copy: Path) -> None:
        """Segment files are complete, and free of padding, only after a clean shutdown."""
        self.stop()
        shutil.copytree(self.data, copy)
        self.start()

    def check_running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise BrokerError(f"broker {self.node_id} was never started")
        if (status := self._process.poll()) is not None:
            raise BrokerError(f"broker {self.node_id} has exited with status {status}")
        return self._process

    def _accepts_connections(self) -> bool:
        self.check_running()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._port)) == 0


def single_node(implementation: Implementation, directory: Path, *settings: str) -> Broker:
    directory.mkdir(exist_ok=True)
    port, controller_port = free_ports(2)
    voters = {NODE_ID: controller_port}
    settings = (*SINGLE_NODE_SETTINGS, *settings)
    return Broker(implementation, directory, NODE_ID, port, voters, settings)


def free_ports(count: int) -> list[int]:
    """Holds all of them at once, so that they differ."""
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]
