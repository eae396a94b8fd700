"""Either version of the Java client, which can also administer topics."""

import os
from pathlib import Path

from harness.client import ClientError
from harness.offsets import LATEST
from harness.program_client import ProgramClient, decode_records
from harness.records import Position, Record
from harness.waiting import wait_until


def jdk_program(name: str) -> str:
    home = os.environ.get("JAVA_HOME")
    return f"{home}/bin/{name}" if home else name


def java_command(build: Path, main_class: str) -> list[str]:
    return [
        jdk_program("java"),
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        f"--class-path={build}/classes:{build}/jars/*",
        f"ringmill.interop.{main_class}",
    ]


class JavaClient(ProgramClient):
    def __init__(self, build: Path, bootstrap: str) -> None:
        super().__init__([*java_command(build, "Main"), bootstrap])

    def create_topic(
        self, topic: str, partitions: int, settings: dict[str, str] | None = None
    ) -> None:
        self.call("create_topic", topic=topic, partitions=partitions, settings=settings or {})
        self.wait_for_partitions(topic, partitions)

    def wait_for_partitions(self, topic: str, partitions: int) -> None:
        """Kafka confirms a change before its broker has heard of it."""

        def all_answer() -> bool:
            try:
                return len(self.list_offsets(topic, LATEST)) == partitions
            except ClientError as error:
                if "UnknownTopicOrPartition" in str(error):
                    return False
                raise

        wait_until(all_answer, f"{topic} has {partitions} partitions")

    def consume_in_rack(self, topic: str, rack: str) -> tuple[list[Record], dict[int, int]]:
        """Returns the whole topic, and how many bytes each broker sent to the consumer."""
        read = self.call("consume_and_measure", topic=topic, settings={"client.rack": rack})
        sent = {int(node): count for node, count in read["bytesByBroker"].items()}
        return decode_records(read["messages"]), sent

    def list_topics(self) -> set[str]:
        return set(self.call("list_topics"))

    def list_offsets(self, topic: str, query: int) -> list[Position]:
        return sorted(self.call_for_positions("list_offsets", topic=topic, timestamp=query))
