"""One broker and one process per client for the whole run, and the report that ends it."""

import signal
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness.broker import Broker, Implementation, apache_kafka, ringmill, single_node
from harness.client import Client
from harness.group import Group
from harness.java_client import JavaClient
from harness.kcat_client import KcatClient
from harness.program_client import ProgramClient

BROKER_LOG = pytest.StashKey[str]()
EXIT_STATUS = pytest.StashKey[int]()
LOG_LINES_SHOWN = 200


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--against", choices=["ringmill", "kafka"], help="the broker to check")
    parser.addoption("--ringmill", type=Path, help="Ringmill's executable")
    parser.addoption("--build-dir", type=Path, help="where interop/run built the clients")


def pytest_configure() -> None:
    # Clean up after SIGTERM as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def scratch(pytestconfig: pytest.Config) -> Iterator[Path]:
    # Not in /tmp, which may be a tmpfs without direct I/O.
    with tempfile.TemporaryDirectory(prefix="run-", dir=pytestconfig.option.build_dir) as name:
        yield Path(name)


@pytest.fixture(scope="session")
def implementation(pytestconfig: pytest.Config) -> Implementation:
    option = pytestconfig.option
    return apache_kafka() if option.against == "kafka" else ringmill(option.ringmill)


@pytest.fixture(scope="session")
def broker(
    pytestconfig: pytest.Config, implementation: Implementation, scratch: Path
) -> Iterator[Broker]:
    broker = single_node(implementation, scratch)
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
        pytestconfig.stash[BROKER_LOG] = broker.log.read_text(errors="replace")


@pytest.fixture(autouse=True)
def broker_stays_up(broker: Broker) -> Iterator[None]:
    """Blames a crash on the check that caused it, and spares later ones their deadlines."""
    broker.check_running()
    yield
    broker.check_running()


@pytest.fixture(scope="session")
def clients(pytestconfig: pytest.Config, broker: Broker) -> Iterator[dict[str, Client]]:
    build = pytestconfig.option.build_dir
    with (
        closing(JavaClient(build / "java-current", broker.address)) as java,
        closing(JavaClient(build / "java-2.3.0", broker.address)) as old_java,
        closing(ProgramClient([str(build / "franz-go"), broker.address])) as franz_go,
    ):
        kcat = KcatClient(broker.address)
        yield {"kcat": kcat, "java": java, "java-2.3.0": old_java, "franz-go": franz_go}


@pytest.fixture(scope="session")
def java(clients: dict[str, Client]) -> Client:
    """The current Java client, which also prepares topics for the others."""
    return clients["java"]


@pytest.fixture(params=["java", "java-2.3.0"])
def each_java(request: pytest.FixtureRequest, clients: dict[str, Client]) -> Client:
    return clients[request.param]


@pytest.fixture
def topic() -> str:
    """The name of a topic that does not exist yet."""
    return f"topic-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def group(java: JavaClient, topic: str) -> Iterator[Group]:
    """A group with no members yet, for a topic that does not exist yet."""
    with Group(java, topic) as group:
        yield group


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, exitstatus: int, config: pytest.Config
) -> None:
    config.stash[EXIT_STATUS] = exitstatus
    if exitstatus != pytest.ExitCode.OK and BROKER_LOG in config.stash:
        terminalreporter.section(f"the broker's log (at most {LOG_LINES_SHOWN} lines, the last)")
        for line in config.stash[BROKER_LOG].splitlines()[-LOG_LINES_SHOWN:]:
            terminalreporter.line(line)


def pytest_unconfigure(config: pytest.Config) -> None:
    if EXIT_STATUS not in config.stash:
        return
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    failed = {report.nodeid for kind in ("failed", "error") for report in stats.get(kind, [])}
    passed = {report.nodeid for report in stats.get("passed", [])} - failed
    # An interrupted or empty run must not read as a success.
    failures = len(failed) or int(config.stash[EXIT_STATUS] != pytest.ExitCode.OK)
    print(f"{len(passed)} passed, {failures} failed")
