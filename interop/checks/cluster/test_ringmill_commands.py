"""The `ringmill` commands speak only Kafka's protocol, so they manage either broker."""

import json
from collections.abc import Callable
from typing import Any

import pytest

from harness.cluster import VOTERS, Cluster
from harness.commands import CommandError, run
from harness.group import PROTOCOLS, Group
from harness.waiting import wait_until

Ringmill = Callable[..., Any]

# Each look starts a process.
POLL_SECONDS = 0.1


@pytest.fixture
def ringmill(pytestconfig: pytest.Config, cluster: Cluster) -> Ringmill:
    """Runs a command, and gives what it prints: as values if it has `--json`."""

    def command(words: str, stdin: str = "") -> object:
        program = (pytestconfig.option.ringmill, *words.split())
        printed = run(*program, "--bootstrap-server", cluster.bootstrap, stdin=stdin.encode())
        return json.loads(printed.stdout) if "--json" in words else printed.stdout.decode()

    return command


def column(rows: list[dict[str, Any]], name: str) -> list[Any]:
    return [row[name] for row in rows]


def test_replicas_are_rebalanced_and_drained(cluster: Cluster, ringmill: Ringmill) -> None:
    ringmill("topic create --topic lopsided --replica-assignment 1:2,1:2,1:2")
    lines = "".join(f"{number}\n" for number in range(1000))
    ringmill("produce --topic lopsided --partition 0", lines)
    described = ringmill("cluster describe --json")
    assert described["controller"] == cluster.active_controller()
    assert described["controller_epoch"] >= 1

    def brokers(name: str) -> list[int]:
        return column(ringmill("cluster describe --json")["brokers"], name)

    assert ringmill("cluster rebalance --execute --json")["replicas_to_copy"] == 2
    wait_until(lambda: brokers("leaders") == [1, 1, 1], "the leaders are spread", POLL_SECONDS)
    assert ringmill("cluster elect-leaders --all-topic-partitions --json") == []
    assert ringmill("cluster drain 1 --execute --throttle 1000000 --json")["replicas_to_copy"] == 2
    wait_until(lambda: brokers("replicas") == [0, 3, 3], "broker 1 is empty", POLL_SECONDS)
    assert column(ringmill("config get --broker 1 --json"), "key") == ["cordoned.log.dirs"]
    ringmill("config unset --broker 1 cordoned.log.dirs")

    for owner in ("--topic lopsided", *(f"--broker {node}" for node in VOTERS)):
        assert ringmill(f"config get {owner} --json") == []
    assert ringmill("consume --topic lopsided --from-beginning --exit-at-end") == lines
    assert ringmill("cluster health --json")["problems"] == []
    ringmill("topic delete --topic lopsided")
    with pytest.raises(CommandError, match="exited with 4:\nringmill: there is no topic lopsided"):
        ringmill("produce --topic lopsided", "lost\n")


def test_topics_records_and_groups(cluster: Cluster, ringmill: Ringmill, topic: str) -> None:
    ringmill(f"topic create --topic {topic} --replication-factor 3 --config retention.ms=-1")
    ringmill(f"topic alter --topic {topic} --partitions 2")
    ringmill(f"config set --topic {topic} max.message.bytes=5000")
    ringmill(f"config unset --topic {topic} retention.ms")
    (described,) = ringmill(f"topic describe --topic {topic} --json")
    assert described["configs"] == {"max.message.bytes": "5000"}
    assert [sorted(isr) for isr in column(described["partitions"], "isr")] == [[1, 2, 3]] * 2
    assert topic in column(ringmill("topic list --json"), "topic")

    produce = f"produce --topic {topic} --partition 1 --key-separator : --compression-codec lz4"
    ringmill(produce, "a:0\nb:1\nc:2\n")
    stored = [(record.key, record.value) for record in cluster.java.consume(topic)]
    assert stored == [(b"a", b"0"), (b"b", b"1"), (b"c", b"2")]
    assert ringmill(f"consume --topic {topic} --last 1 --exit-at-end --format %k@%o") == "c@2"

    consume = f"consume --topic {topic} --group shell --from-beginning"
    assert ringmill(f"{consume} --max-messages 1") == "0\n"
    (group,) = ringmill("group describe --group shell --json")
    assert group["lag"] == 2
    assert 0 < group["lag_seconds"] < 600
    ringmill("group reset-offsets --group shell --all-topics --shift-by 1 --execute")
    assert ringmill(f"{consume} --exit-at-end") == "2\n"
    reset = ringmill(f"group reset-offsets --group shell --topic {topic} --by-duration P1D --json")
    assert column(reset, "new_offset") == [0, 0]
    ringmill("group delete --group shell")
    assert "shell" not in column(ringmill("group list --json"), "group")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_java_members_are_shown(
    cluster: Cluster, ringmill: Ringmill, topic: str, protocol: str
) -> None:
    ringmill(f"topic create --topic {topic} --partitions 2 --replication-factor 3")
    with Group(cluster.java, topic) as group:
        group.join("java", protocol)

        def members() -> list[tuple[str, str, int]]:
            groups = ringmill("group describe --all-groups --json")
            return [
                (shown["protocol"], member["client_id"], member["partitions"])
                for shown in groups
                if shown["group"] == group.name
                for member in shown["members"]
            ]

        wait_until(lambda: members() == [(protocol, "java", 2)], "it has both", POLL_SECONDS)
