"""What the members of a group noted, in the order in which it happened."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

_GIVING_UP = ("revoked", "lost", "stalled")


class Place(NamedTuple):
    """The offset is -1 where only the partition matters."""

    topic: str
    partition: int
    offset: int


class Event(NamedTuple):
    member: str
    kind: str
    places: list[Place]
    detail: str


def decode_places(places: list[dict[str, Any]]) -> list[Place]:
    return [Place(**each) for each in places]


@dataclass
class Diary:
    """Fails as soon as a partition has two owners, or is read by a member that does not own it."""

    events: list[Event] = field(default_factory=list)
    _owners: dict[tuple[str, int], str] = field(default_factory=dict)

    def add(self, event: Event) -> None:
        self.events.append(event)
        for partition in {(place.topic, place.partition) for place in event.places}:
            owner = self._owners.get(partition)
            if event.kind == "assigned":
                assert owner is None, f"{event.member} got {partition}, which {owner} still owns"
                self._owners[partition] = event.member
            elif event.kind == "read":
                assert owner == event.member, f"{event.member} read {partition} of {owner}"
            elif event.kind in _GIVING_UP and owner == event.member:
                del self._owners[partition]

    def share(self, member: str, topic: str) -> list[int]:
        owned = (partition for partition, owner in self._owners.items() if owner == member)
        return sorted(number for name, number in owned if name == topic)

    def select(self, *kinds: str, member: str | None = None) -> list[Event]:
        return [
            each for each in self.events if each.kind in kinds and member in (None, each.member)
        ]

    def read(self, member: str | None = None) -> list[Place]:
        """Sorted, and with any repetitions."""
        return sorted(place for each in self.select("read", member=member) for place in each.places)

    def acknowledged(self, member: str | None = None) -> dict[int, int]:
        """The offset of each partition's last successful commit."""
        commits = self.select("committed", member=member)
        return {place.partition: place.offset for each in commits for place in each.places}

    def rebalances(self, member: str | None = None) -> list[Event]:
        """Includes a new generation or epoch that moved no partition."""
        return self.select("assigned", "revoked", "lost", "generation", member=member)
