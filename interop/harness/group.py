"""A consumer group whose members are threads of the current Java client."""

import uuid
from collections.abc import Callable
from typing import Literal, NamedTuple, Self

from harness.broker import HEARTBEAT_MS
from harness.client import ClientError
from harness.diary import Diary, Event, Place, decode_places
from harness.java_client import JavaClient
from harness.offsets import LATEST
from harness.records import Record
from harness.waiting import wait_until

# The values of `group.protocol`.
PROTOCOLS = ("classic", "consumer")

Shares = dict[str, list[int]]

# Each look at the group opens an AdminClient.
_POLL_SECONDS = 0.05


class Description(NamedTuple):
    """What the coordinator says of a group. Members go by their client ids."""

    protocol: str
    state: str
    assignor: str
    coordinator: int
    shares: Shares


def assignor(name: str) -> dict[str, str]:
    """The settings for one of the assignors that classic members bring along."""
    return {"partition.assignment.strategy": f"org.apache.kafka.clients.consumer.{name}Assignor"}


def places_of(topic: str, records: list[Record]) -> list[Place]:
    return sorted(Place(topic, record.partition, record.offset) for record in records)


class Group:
    """Members commit after each poll and before they give up partitions. All of them leave at the
    end of a `with` block, which fails if a member did."""

    def __init__(self, java: JavaClient, topic: str, name: str | None = None) -> None:
        self.name = name or f"group-{uuid.uuid4().hex[:12]}"
        self.topic = topic
        self._java = java
        self._members: set[str] = set()
        self._diary = Diary()
        self._failures: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None and not self._failures:
            self.leave(*self._members)
        else:
            # Or the members would go on through later checks.
            self._java.close()

    def join(
        self,
        member: str,
        protocol: str,
        settings: dict[str, str] | None = None,
        pattern: str | None = None,
    ) -> None:
        """Does not wait. A `pattern` takes the place of the group's topic."""
        chosen = {"client.id": member, "group.protocol": protocol, **(settings or {})}
        if protocol == "classic":
            # In the other protocol, the broker chooses.
            chosen["heartbeat.interval.ms"] = str(HEARTBEAT_MS)
        arguments = {"topic": self.topic, "pattern": pattern, "settings": chosen}
        self._java.call("join_group", group=self.name, member=member, **arguments)
        self._members.add(member)

    def leave(self, *members: str) -> None:
        for member in members:
            self._members.remove(member)
            self._java.call("leave_group", group=self.name, member=member)
        self.diary()

    def switch(self, member: str, mode: Literal["COMMITTING", "READING", "STALLED"]) -> None:
        """A reading member polls but does not commit, and a stalled one does neither."""
        self._java.call("switch_member", group=self.name, member=member, mode=mode)

    def diary(self) -> Diary:
        self._catch_up()
        if self._failures:
            raise ClientError(f"members have failed: {self._failures}")
        return self._diary

    def describe(self) -> Description:
        group = self._java.call("describe_group", group=self.name)
        shares = {
            member["client"]: sorted(
                place.partition
                for place in decode_places(member["places"])
                if place.topic == self.topic
            )
            for member in group["members"]
        }
        return Description(
            group["type"].lower(), group["state"], group["assignor"], group["coordinator"], shares
        )

    def committed(self) -> dict[int, int]:
        places = decode_places(self._java.call("committed_offsets", group=self.name))
        return {place.partition: place.offset for place in places if place.topic == self.topic}

    def wait_for(self, holds: Callable[[Diary], object], what: str) -> None:
        wait_until(lambda: bool(holds(self.diary())), what)

    def wait_for_failure(self, member: str) -> str:
        """Returns the exception that ended the member."""
        wait_until(lambda: member in self._catch_up(), f"{member} fails")
        return self._failures.pop(member)

    def wait_for_shares(self, *members: str) -> Shares:
        """Waits until the group is stable with these members, by default all that have joined,
        they agree with the coordinator on what they own, and each partition has one owner."""
        expected = sorted(members or self._members)
        partitions = list(range(len(self._java.list_offsets(self.topic, LATEST))))
        shares: Shares = {}
        described = None

        def settled() -> bool:
            nonlocal shares, described
            diary = self.diary()
            shares = {member: diary.share(member, self.topic) for member in expected}
            if sorted(each for share in shares.values() for each in share) != partitions:
                return False
            described = self.describe()
            return described.state == "Stable" and described.shares == shares

        try:
            wait_until(settled, f"{expected} share {self.topic}", _POLL_SECONDS)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; they own {shares}, the broker says {described}") from None
        return shares

    def wait_for_commits(self) -> None:
        """Waits until the members have committed the ends that the partitions have now."""
        ends = [end for end in self._java.list_offsets(self.topic, LATEST) if end.offset > 0]

        def reached(diary: Diary) -> bool:
            offsets = diary.acknowledged()
            return all(offsets.get(end.partition, 0) >= end.offset for end in ends)

        self.wait_for(reached, f"{self.name} has committed {ends}")

    def _catch_up(self) -> dict[str, str]:
        """Returns the failures that no check has claimed."""
        for fields in self._java.call("take_events", group=self.name):
            event = Event(**fields | {"places": decode_places(fields["places"])})
            if event.kind not in ("read", "committed"):
                # pytest shows it on a failure.
                print(event.member, event.kind, [p.partition for p in event.places], event.detail)
            if event.kind == "failed":
                self._failures[event.member] = event.detail
            self._diary.add(event)
        return self._failures
