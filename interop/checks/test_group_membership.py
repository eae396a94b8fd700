"""Members that die, stall, restart under a fixed name, or change their protocol."""

import time
from contextlib import closing

import pytest

from harness.broker import SESSION_SECONDS, Broker
from harness.form import LONG_FORM_ONLY
from harness.group import PROTOCOLS, Group, assignor, places_of
from harness.java_client import JavaClient
from harness.samples import PARTITIONS, numbered_records
from harness.stream import NumberStream
from harness.waiting import wait_until

EVERYTHING = list(range(PARTITIONS))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_killed_member_loses_its_partitions_after_the_session_timeout(
    pytestconfig: pytest.Config, broker: Broker, java: JavaClient, group: Group, protocol: str
) -> None:
    java.create_topic(group.topic, PARTITIONS)
    # In the other protocol, the broker chooses.
    settings = {"session.timeout.ms": f"{SESSION_SECONDS}000"} if protocol == "classic" else {}
    build = pytestconfig.option.build_dir / "java-current"

    with closing(JavaClient(build, broker.address)) as doomed_jvm:
        doomed = Group(doomed_jvm, group.topic, group.name)
        doomed.join("victim", protocol, settings)
        doomed.wait_for_shares()
        group.join("survivor", protocol, settings)
        wait_until(
            lambda: (
                len(doomed.diary().share("victim", group.topic)) == PARTITIONS // 2
                and len(group.diary().share("survivor", group.topic)) == PARTITIONS // 2
            ),
            "each member owns half",
        )
    killed = time.monotonic()

    assert group.wait_for_shares() == {"survivor": EVERYTHING}
    # The session runs from the last heartbeat, and a closed connection does not end it.
    assert SESSION_SECONDS / 2 < time.monotonic() - killed < SESSION_SECONDS * 3


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_member_that_stops_polling_is_removed_and_can_return(
    java: JavaClient, topic: str, group: Group, protocol: str
) -> None:
    java.create_topic(topic, PARTITIONS)
    group.join("steady", protocol)
    group.join("slow", protocol, {"max.poll.interval.ms": "2000"})
    group.wait_for_shares()

    group.switch("slow", "STALLED")
    assert group.wait_for_shares("steady") == {"steady": EVERYTHING}
    records = java.produce(topic, numbered_records(PARTITIONS, range(10)), "none")
    group.wait_for_commits()

    group.switch("slow", "COMMITTING")
    assert [len(share) for share in group.wait_for_shares().values()] == [2, 2]
    assert group.diary().select("lost", member="slow")
    assert group.diary().read("steady") == group.diary().read() == places_of(topic, records)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_static_member_restarts_without_a_rebalance(
    java: JavaClient, topic: str, group: Group, protocol: str
) -> None:
    java.create_topic(topic, PARTITIONS)
    for member in "ab":
        group.join(member, protocol, {"group.instance.id": member})
    shares = group.wait_for_shares()
    records = java.produce(topic, numbered_records(PARTITIONS, range(1)), "none")
    group.wait_for_commits()

    # One of the two leads a classic group.
    for turn, (member, other) in enumerate(["ab", "ba"], start=1):
        before = group.diary().rebalances(other)
        group.leave(member)
        records += java.produce(topic, numbered_records(PARTITIONS, range(turn, turn + 1)), "none")
        group.join(member, protocol, {"group.instance.id": member})

        assert group.wait_for_shares() == shares
        group.wait_for_commits()
        assert group.diary().rebalances(other) == before

    assert group.diary().read() == places_of(topic, records)


@pytest.mark.parametrize(
    ("protocol", "loser", "exception"),
    [
        ("classic", "first", "FencedInstanceIdException"),
        ("consumer", "second", "UnreleasedInstanceIdException"),
    ],
    ids=PROTOCOLS,
)
def test_one_of_two_members_with_the_same_instance_id_fails(
    group: Group, protocol: str, loser: str, exception: str
) -> None:
    # Without a topic, because a fenced member keeps its partitions until it hears of it.
    group.join("first", protocol, {"group.instance.id": "twin"})
    group.wait_for(lambda diary: diary.select("assigned"), "the first has joined")

    group.join("second", protocol, {"group.instance.id": "twin"})

    assert exception in group.wait_for_failure(loser)


@pytest.mark.parametrize(
    "classic_assignor", ["Range", pytest.param("CooperativeSticky", marks=LONG_FORM_ONLY)]
)
def test_live_group_moves_to_the_consumer_protocol_and_back(
    broker: Broker, java: JavaClient, topic: str, group: Group, classic_assignor: str
) -> None:
    java.create_topic(topic, PARTITIONS)
    settings = {"classic": assignor(classic_assignor), "consumer": {}}
    protocols = dict.fromkeys("abc", "classic")
    for member in protocols:
        group.join(member, "classic", settings["classic"])
    group.wait_for_shares()

    with NumberStream(java, topic, PARTITIONS, broker.implementation) as stream:
        stream.trickle()
        for protocol in ("consumer", "classic"):
            for member in protocols:
                group.leave(member)
                group.join(member, protocol, settings[protocol])
                protocols[member] = protocol

                assert all(group.wait_for_shares().values())
                expected = "consumer" if "consumer" in protocols.values() else "classic"
                assert group.describe().protocol == expected
                group.wait_for_commits()

    group.wait_for_commits()
    assert sorted(set(group.diary().read())) == places_of(topic, java.consume(topic))
