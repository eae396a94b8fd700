"""Where a group begins to read, and that its offsets are its own."""

import itertools

import pytest

from harness.diary import Diary
from harness.group import PROTOCOLS, Group, places_of
from harness.java_client import JavaClient
from harness.records import Record
from harness.samples import numbered_records

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)

OLD = 10


@pytest.fixture
def old_records(java: JavaClient, topic: str) -> list[Record]:
    java.create_topic(topic, 1)
    return java.produce(topic, numbered_records(1, range(OLD)), "none")


def test_earliest_reads_what_was_there(
    topic: str, old_records: list[Record], group: Group, protocol: str
) -> None:
    group.join("a", protocol, {"auto.offset.reset": "earliest"})
    group.wait_for_commits()

    assert group.diary().read() == places_of(topic, old_records)


@pytest.mark.usefixtures("old_records")
def test_latest_reads_only_what_comes_later(
    java: JavaClient, topic: str, group: Group, protocol: str
) -> None:
    offsets = itertools.count(OLD)

    def reads_after_one_more(diary: Diary) -> bool:
        """Nothing tells when the member has looked up the end."""
        offset = next(offsets)
        java.produce(topic, numbered_records(1, range(offset, offset + 1)), "none")
        return bool(diary.read())

    group.join("a", protocol, {"auto.offset.reset": "latest"})
    group.wait_for(reads_after_one_more, "the member reads")

    assert group.diary().read()[0].offset >= OLD


def test_none_needs_a_committed_offset(
    java: JavaClient, topic: str, old_records: list[Record], group: Group, protocol: str
) -> None:
    group.join("too-early", protocol, {"auto.offset.reset": "none"})
    assert "NoOffsetForPartitionException" in group.wait_for_failure("too-early")

    group.join("first", protocol)
    group.wait_for_commits()
    group.leave("first")
    later = java.produce(topic, numbered_records(1, range(OLD, OLD * 2)), "none")
    group.join("second", protocol, {"auto.offset.reset": "none"})
    group.wait_for_commits()

    assert group.diary().read("first") == places_of(topic, old_records)
    assert group.diary().read("second") == places_of(topic, later)


def test_two_groups_do_not_affect_each_other(
    java: JavaClient, topic: str, old_records: list[Record], group: Group, protocol: str
) -> None:
    group.join("a", protocol)
    group.wait_for_commits()
    before = group.diary().rebalances()

    with Group(java, topic) as other:
        assert other.committed() == {}
        other.join("a", protocol)
        other.wait_for_commits()
    later = java.produce(topic, numbered_records(1, range(OLD, OLD * 2)), "none")
    group.wait_for_commits()

    assert other.diary().read() == places_of(topic, old_records)
    assert group.diary().read() == places_of(topic, old_records + later)
    assert (other.committed(), group.committed()) == ({0: OLD}, {0: OLD * 2})
    assert group.diary().rebalances() == before
