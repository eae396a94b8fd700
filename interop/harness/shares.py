"""Java members of a share group, and what must hold of their diary."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from harness.application import Application
from harness.cluster import Cluster
from harness.java_client import java_command

# A partition and an offset.
Place = tuple[int, int]


class Entry(NamedTuple):
    """`ShareWorking.java` says what the kinds are. It happened between `start` and `end`."""

    kind: str
    place: Place
    deliveries: int
    verdict: str
    start: int
    end: int


class Queue:
    """A topic, a share group of the same name, and its dead-letter topic."""

    def __init__(
        self, cluster: Cluster, topic: str, assignment: list[list[int]], directory: Path
    ) -> None:
        self.topic = topic
        self._cluster = cluster
        self._letters = f"dlq.{topic}"
        self._diary = directory / f"{topic}.diary"
        self._diary.touch()
        cluster.create_topic(topic, assignment)
        enabled = {"errors.deadletterqueue.group.enable": "true"}
        cluster.java.call(
            "create_topic", topic=self._letters, partitions=1, replicas=3, settings=enabled
        )
        cluster.wait_for_topic(self._letters)
        settings = {
            "share.auto.offset.reset": "earliest",
            "share.delivery.count.limit": "3",
            "errors.deadletterqueue.topic.name": self._letters,
        }
        cluster.java.call("configure_group", group=topic, settings=settings)

    def workers(self, build: Path, members: int, mode: str) -> Application:
        command = java_command(build / "java-current", "ShareWorking")
        arguments = (self._cluster.bootstrap, self.topic, self.topic, members, mode, self._diary)
        return Application(*command, *arguments)

    def entries(self, kind: str) -> list[Entry]:
        # The last line may be unfinished.
        lines = (line.split() for line in self._diary.read_text().split("\n")[:-1])
        return [
            Entry(kind, (int(partition), int(offset)), int(count), verdict, int(start), int(end))
            for own, partition, offset, count, verdict, start, end in lines
            if own == kind
        ]

    def dead_letters(self) -> set[Place]:
        letters = (dict(each.headers) for each in self._cluster.java.consume(self._letters))
        return {
            (int(each["__dlq.errors.partition"] or b""), int(each["__dlq.errors.offset"] or b""))
            for each in letters
        }

    def finished(self) -> set[Place]:
        """An acceptance counts though its confirmation was lost."""
        accepted = {each.place for each in self.entries("sent") if each.verdict == "ACCEPT"}
        return accepted | self.dead_letters()

    def check_deliveries(self) -> None:
        deliveries = defaultdict(list)
        for each in self.entries("got"):
            deliveries[each.place].append(each)
        final = [each for each in self.entries("confirmed") if each.verdict != "RELEASE"]
        assert max(Counter(each.place for each in final).values()) == 1, "it was finished twice"
        for each in final:
            later = [other for other in deliveries[each.place] if other.start > each.end]
            assert not later, f"{each} was delivered again"
        for each in self.entries("held"):
            rivals = [
                other
                for other in deliveries[each.place]
                if each.start < other.start and other.end < each.end
            ]
            assert not rivals, f"two members have held the lock of {each}"
