"""One cluster for each file of checks, and one at a time."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness.broker import Implementation
from harness.cluster import Cluster

LOG_LINES_SHOWN = 60


@pytest.fixture(scope="module")
def shared_cluster(
    request: pytest.FixtureRequest, implementation: Implementation, scratch: Path
) -> Iterator[Cluster]:
    java_build = request.config.option.build_dir / "java-current"
    with closing(Cluster(implementation, scratch / request.path.stem, java_build)) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Iterator[Cluster]:
    """Has all voters serving. Prints what each node logs, which pytest shows on a failure."""
    logged = {node: broker.log.stat().st_size for node, broker in shared_cluster.nodes.items()}
    try:
        shared_cluster.start_missing_voters()
        yield shared_cluster
        shared_cluster.check_running()
    finally:
        for node, broker in shared_cluster.nodes.items():
            lines = broker.log.read_bytes()[logged[node] :].decode(errors="replace").splitlines()
            for line in lines[-LOG_LINES_SHOWN:]:
                print(f"node {node}: {line}")


@pytest.fixture(autouse=True)
def broker_stays_up() -> None:
    """Replaces the fixture that would start the single node."""
