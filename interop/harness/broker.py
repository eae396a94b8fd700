"""One broker process, Ringmill or Apache Kafka, with ports and a data directory of its own."""

import shutil
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.commands import KAFKA_LAUNCHER
from harness.waiting import DEADLINE_SECONDS, wait_until

HOST = "127.0.0.1"
NODE_ID = 1


@dataclass(frozen=True)
class Implementation:
    """All that the checks know about how the two brokers differ."""

    program: Path
    overrides: tuple[str, ...]
    status_after_sigterm: int
    # How many of a producer's last batches are still recognised as duplicates after a restart.
    batches_remembered: int


def ringmill(program: Path) -> Implementation:
    return Implementation(
        program, overrides=("ringmill.shards=2",), status_after_sigterm=0, batches_remembered=5
    )


def apache_kafka() -> Implementation:
    return Implementation(
        KAFKA_LAUNCHER,
        # After a kill, Kafka cannot register again until its old session has expired.
        overrides=("broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=300"),
        status_after_sigterm=128 + signal.SIGTERM,
        batches_remembered=1,
    )


class BrokerError(Exception):
    """The broker did not start, stay up or stop as it should."""


class Broker:
    """Keeps its address and its data across restarts."""

    def __init__(self, implementation: Implementation, directory: Path) -> None:
        self.implementation = implementation
        self.log = directory / "broker.log"
        self._data = directory / "data"
        self._settings = directory / "server.properties"
        self._process: subprocess.Popen[bytes] | None = None
        self._port, controller_port = _two_free_ports()
        self.address = f"{HOST}:{self._port}"
        self._settings.write_text(
            "process.roles=broker,controller\n"
            f"node.id={NODE_ID}\n"
            f"listeners=PLAINTEXT://{self.address},CONTROLLER://{HOST}:{controller_port}\n"
            "controller.listener.names=CONTROLLER\n"
            f"controller.quorum.voters={NODE_ID}@{HOST}:{controller_port}\n"
            f"log.dirs={self._data}\n"
        )

    def start(self) -> None:
        command = [str(self.implementation.program), "serve", str(self._settings)]
        for setting in self.implementation.overrides:
            command += ["--override", setting]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(self._accepts_connections, "the broker's port answers")

    def stop(self) -> None:
        process = self.check_running()
        process.terminate()
        status = process.wait(DEADLINE_SECONDS)
        if status != self.implementation.status_after_sigterm:
            raise BrokerError(f"the broker exited with status {status} after SIGTERM")

    def kill(self) -> None:
        """Sends SIGKILL, unless the broker is already gone."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def restart_and_copy_data(self, copy: Path) -> None:
        """Segment files are complete, and free of padding, only after a clean shutdown."""
        self.stop()
        shutil.copytree(self._data, copy)
        self.start()

    def check_running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise BrokerError("the broker was never started")
        if self._process.poll() is not None:
            raise BrokerError(f"the broker has exited with status {self._process.returncode}")
        return self._process

    def _accepts_connections(self) -> bool:
        self.check_running()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._port)) == 0


def _two_free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]
