"""A Kafka Connect worker writes exactly once, although it is killed within a transaction."""

import json
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from harness.application import Application
from harness.broker import HOST, Broker, free_ports
from harness.java_client import JavaClient
from harness.programs import program
from harness.security import write_properties
from harness.waiting import DEADLINE_SECONDS, wait_until

STRINGS = "org.apache.kafka.connect.storage.StringConverter"
POLL_SECONDS = 0.2


def worker_settings(broker: Broker, url: str, name: str) -> dict[str, str]:
    settings = {
        "bootstrap.servers": broker.address,
        "listeners": url,
        "group.id": name,
        "exactly.once.source.support": "enabled",
        "key.converter": STRINGS,
        "value.converter": STRINGS,
        "plugin.discovery": "service_load",
        "offset.storage.partitions": "2",
        "status.storage.partitions": "2",
        # A successor waits for the session of the worker that was killed, and no longer.
        "session.timeout.ms": "6000",
        "heartbeat.interval.ms": "500",
        "scheduled.rebalance.max.delay.ms": "0",
    }
    for store in ("config", "offset", "status"):
        settings[f"{store}.storage.topic"] = f"{name}-{store}"
        settings[f"{store}.storage.replication.factor"] = "1"
    return settings


def configure(worker: Application, url: str, topic: str, count: int) -> None:
    connector = {
        "connector.class": "ringmill.interop.NumberSource",
        "exactly.once.support": "required",
        "transaction.boundary": "connector",
        "topic": topic,
        "count": str(count),
    }
    request = urllib.request.Request(
        f"{url}/connectors/numbers/config",
        json.dumps(connector).encode(),
        {"Content-Type": "application/json"},
        method="PUT",
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def accepted() -> bool:
        assert worker.exit_status() is None, "the worker has exited"
        try:
            without_proxy.open(request, timeout=DEADLINE_SECONDS).close()
        except urllib.error.URLError as error:
            # It is starting, or its group rebalances.
            print(error)
            return False
        return True

    wait_until(accepted, "the worker takes the connector", POLL_SECONDS)


def test_source_is_exact_through_a_kill_of_its_worker(
    pytestconfig: pytest.Config, broker: Broker, java: JavaClient, topic: str, tmp_path: Path
) -> None:
    url = f"http://{HOST}:{free_ports(1)[0]}"
    file = write_properties(tmp_path / "worker", worker_settings(broker, url, f"connect-{topic}"))
    java.create_topic(topic, 1)

    with Application(*program("connect", pytestconfig.option.build_dir), file) as worker:
        configure(worker, url, topic, 250)
        wait_until(lambda: len(java.consume(topic)) == 250, "all is written", POLL_SECONDS)
        assert len(java.consume_committed(topic, 200)) == 200

        worker.restart()
        configure(worker, url, topic, 400)
        committed = java.consume_committed(topic, 400)

    assert [int(record.value) for record in committed] == list(range(400))
    assert len(java.consume(topic)) >= 450, "nothing was aborted"
