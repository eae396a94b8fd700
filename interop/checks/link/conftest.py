"""Apache Kafka is always the source here, and Ringmill the target."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.broker import Broker, Implementation, ringmill, single_node
from harness.librdkafka import Librdkafka
from harness.link import Link, with_overrides
from harness.security import AUTHORIZER


@pytest.fixture(scope="session", autouse=True)
def only_against_ringmill(pytestconfig: pytest.Config) -> None:
    if pytestconfig.option.against == "kafka":
        pytest.skip("Kafka has no links")


@pytest.fixture(autouse=True)
def broker_stays_up() -> None:
    """Replaces the fixture that would start the single node."""


@pytest.fixture(scope="session")
def linking(pytestconfig: pytest.Config) -> Implementation:
    return with_overrides(
        ringmill(pytestconfig.option.ringmill),
        "ringmill.link.secret=known-only-to-the-brokers",
        "ringmill.link.sync.interval.ms=500",
    )


@pytest.fixture
def target(linking: Implementation, scratch: Path, topic: str) -> Iterator[Broker]:
    """A new node for each check. It has an authorizer, so that it can take ACLs."""
    settings = (f"authorizer.class.name={AUTHORIZER}", "super.users=User:ANONYMOUS")
    with single_node(linking, scratch / topic, *settings).running() as broker:
        yield broker


@pytest.fixture
def new(target: Broker) -> Librdkafka:
    return Librdkafka(target.address)


@pytest.fixture
def link(linking: Implementation, target: Broker, topic: str) -> Link:
    """Does not exist yet."""
    return Link(linking.program, target.address, topic)
