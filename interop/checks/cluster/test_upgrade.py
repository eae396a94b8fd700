"""A rolling upgrade from a build that has no users, which `RINGMILL_OLD_BIN` names."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from harness.cluster import SPREAD, VOTERS, Cluster, rack
from harness.commands import CommandError, run

OLD = os.environ.get("RINGMILL_OLD_BIN")

pytestmark = pytest.mark.skipif(not OLD, reason="`.ci/full upgrade` runs it")


def test_it_fails_no_send_and_users_wait_for_the_last_node(
    pytestconfig: pytest.Config, shared_cluster: Cluster, topic: str
) -> None:
    cluster, new = shared_cluster, shared_cluster.nodes[1].implementation
    for broker in cluster.nodes.values():
        broker.implementation = replace(new, program=Path(str(OLD)))
    cluster.start(*VOTERS)
    cluster.create_topic(topic, SPREAD)

    def user(*words: str) -> bytes:
        # The first to be upgraded, which knows the request.
        at = ("--bootstrap-server", cluster.nodes[1].address)
        return run(pytestconfig.option.ringmill, "user", *words, *at, stdin=b"secret").stdout

    with cluster.stream(topic) as stream:
        for node in VOTERS:
            stream.wait_for_progress()
            stream.trickle()
            cluster.stop(node)
            stream.wait_for_progress()
            stream.trickle()
            # A node that is down counts with the release that it last ran.
            if node != VOTERS[0]:
                with pytest.raises(CommandError, match="runs a release without users"):
                    user("set", "--user", "ada")
            cluster.nodes[node].implementation = new
            cluster.start(node)
            cluster.wait_for_replicas(topic, SPREAD)
        user("set", "--user", "ada")
        stream.wait_for_progress()

    assert b"ada" in user("list")
    for node in VOTERS:
        stream.check(cluster.java.consume_in_rack(topic, rack(node))[0])
