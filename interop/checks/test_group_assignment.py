"""How a group divides its partitions, under the clients' assignors and the broker's."""

from itertools import pairwise

import pytest

from harness.form import LONG_FORM_ONLY
from harness.group import PROTOCOLS, Group, assignor, places_of
from harness.java_client import JavaClient
from harness.samples import numbered_records

PARTITIONS = 7
ASSIGNORS = {
    "range": ("classic", assignor("Range")),
    "roundrobin": ("classic", assignor("RoundRobin")),
    "sticky": ("classic", assignor("Sticky")),
    "cooperative-sticky": ("classic", assignor("CooperativeSticky")),
    "server-uniform": ("consumer", {"group.remote.assignor": "uniform"}),
    "server-range": ("consumer", {"group.remote.assignor": "range"}),
}
KEEP_WHAT_THEY_CAN = ("sticky", "cooperative-sticky", "server-uniform")
# The ranges have checks of their own, and the broker treats all eager assignors alike.
IN_QUICK_FORM = ("roundrobin", "cooperative-sticky", "server-uniform")


def test_range_gives_each_member_a_run(java: JavaClient, group: Group) -> None:
    java.create_topic(group.topic, PARTITIONS)

    for member in "abc":
        group.join(member, *ASSIGNORS["range"])

    # Range goes by member ids, which begin with the client ids.
    assert group.wait_for_shares() == {"a": [0, 1, 2], "b": [3, 4], "c": [5, 6]}


def test_server_range_gives_a_member_the_same_partitions_of_each_topic(
    java: JavaClient, topic: str, group: Group
) -> None:
    twin = f"{topic}-twin"
    java.create_topic(topic, PARTITIONS)
    java.create_topic(twin, PARTITIONS)

    for member in "abc":
        group.join(member, *ASSIGNORS["server-range"], pattern=f"{topic}.*")

    shares = group.wait_for_shares()
    assert sorted(shares.values()) == [[0, 1, 2], [3, 4], [5, 6]]
    assert {member: group.diary().share(member, twin) for member in shares} == shares


@pytest.mark.parametrize(
    "name",
    [
        each if each in IN_QUICK_FORM else pytest.param(each, marks=LONG_FORM_ONLY)
        for each in ASSIGNORS
    ],
)
def test_shares_stay_whole_and_even_while_members_come_and_go(
    java: JavaClient, topic: str, group: Group, name: str
) -> None:
    java.create_topic(topic, PARTITIONS)
    records, history = [], []

    for turn, (change, member) in enumerate(["+a", "+b", "+c", "-a", "+d"]):
        if change == "+":
            group.join(member, *ASSIGNORS[name])
        else:
            group.leave(member)
        history.append(group.wait_for_shares())
        records += java.produce(topic, numbered_records(PARTITIONS, range(turn, turn + 1)), "none")
        group.wait_for_commits()

    assert group.describe().assignor == name.removeprefix("server-")
    assert group.diary().read() == places_of(topic, records)
    for shares in history:
        sizes = [len(share) for share in shares.values()]
        assert max(sizes) - min(sizes) <= 1, shares
    if name in KEEP_WHAT_THEY_CAN:
        for before, after in pairwise(history):
            for member in before.keys() & after.keys():
                old, new = set(before[member]), set(after[member])
                assert old <= new or new <= old, f"{member} went from {old} to {new}"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_members_beyond_the_partition_count_idle(
    java: JavaClient, topic: str, group: Group, protocol: str
) -> None:
    java.create_topic(topic, 2)
    for member in "abcd":
        group.join(member, protocol)
    shares = group.wait_for_shares()

    records = java.produce(topic, numbered_records(2, range(10)), "none")
    group.wait_for_commits()

    assert sorted(shares.values()) == [[], [], [0], [1]]
    assert sorted(len(group.diary().read(member)) for member in shares) == [0, 0, 10, 10]
    assert group.diary().read() == places_of(topic, records)


def test_pattern_picks_up_a_later_topic(java: JavaClient, topic: str, group: Group) -> None:
    first, stranger = f"{topic}7", f"{topic}7-and-more"
    java.create_topic(first, 1)
    # Java's own expressions know no such classes, and the whole name has to match.
    group.join("a", "consumer", pattern=f"{topic}[[:digit:]]*")
    group.wait_for(lambda diary: diary.share("a", first), f"a owns {first}")

    java.create_topic(stranger, 1)
    java.create_topic(topic, 2)
    records = java.produce(topic, numbered_records(2, range(10)), "none")
    group.wait_for_commits()

    assert group.wait_for_shares() == {"a": [0, 1]}
    assert group.diary().read() == places_of(topic, records)
    assert [group.diary().share("a", each) for each in (first, stranger)] == [[0], []]


@pytest.mark.parametrize(
    ("settings", "pattern", "exception"),
    [
        ({"group.remote.assignor": "unheard-of"}, None, "UnsupportedAssignorException"),
        ({}, "(?=lookahead)", "InvalidRegularExpression"),
    ],
    ids=["assignor", "pattern"],
)
def test_broker_refuses_what_it_cannot_assign_by(
    java: JavaClient, group: Group, settings: dict[str, str], pattern: str | None, exception: str
) -> None:
    java.create_topic(group.topic, 1)

    group.join("a", "consumer", settings, pattern)

    assert exception in group.wait_for_failure("a")
