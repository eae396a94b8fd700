"""The Java client and librdkafka over each kind of listener and each mechanism."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import confluent_kafka
import pytest

from harness.broker import HOST, Broker, Implementation, free_ports
from harness.client import ClientError
from harness.commands import run
from harness.form import LONG_FORM_ONLY
from harness.java_client import java_command
from harness.program_client import ProgramClient
from harness.records import Record
from harness.samples import now_ms
from harness.security import PACKAGE, Authority, jaas, lines, login, stores, write_properties
from harness.waiting import DEADLINE_SECONDS, wait_until

SECURED = ("SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
# Without TLS, one mechanism is enough for the quick form.
WAYS = [
    ("SSL", ""),
    ("SASL_PLAINTEXT", "PLAIN"),
    *(pytest.param("SASL_PLAINTEXT", each, marks=LONG_FORM_ONLY) for each in MECHANISMS[1:]),
    *(("SASL_SSL", each) for each in MECHANISMS),
]
SESSION_MS = 2000


@dataclass(frozen=True)
class Credentials:
    keystore: Path
    password: str
    token: Path


@dataclass(frozen=True)
class Site:
    addresses: dict[str, str]
    authority: Authority
    good: Credentials
    bad: Credentials
    # By protocol.
    java: dict[str, ProgramClient]

    def for_java(self, protocol: str, mechanism: str, own: Credentials) -> dict[str, str]:
        properties = {"security.protocol": protocol}
        if protocol != "SASL_PLAINTEXT":
            properties |= stores(self.authority, None if mechanism else own.keystore)
        if mechanism == "OAUTHBEARER":
            handler = f"{PACKAGE}.oauthbearer.OAuthBearerLoginCallbackHandler"
            return properties | {
                "sasl.mechanism": mechanism,
                "sasl.jaas.config": jaas(mechanism),
                "sasl.login.callback.handler.class": handler,
                "sasl.oauthbearer.token.endpoint.url": own.token.as_uri(),
            }
        return properties | (login(mechanism, "ada", own.password) if mechanism else {})

    def for_librdkafka(self, protocol: str, mechanism: str, own: Credentials) -> dict[str, Any]:
        properties: dict[str, Any] = {
            "bootstrap.servers": self.addresses[protocol],
            "security.protocol": protocol,
            "ssl.ca.location": str(self.authority.certificate),
        }
        if not mechanism:
            keys = ("ssl.key.location", "ssl.certificate.location")
            return properties | dict.fromkeys(keys, str(own.keystore))
        properties["sasl.mechanism"] = mechanism
        if mechanism == "OAUTHBEARER":
            return properties | {"oauth_cb": lambda _: (own.token.read_text(), time.time() + 600)}
        return properties | {"sasl.username": "ada", "sasl.password": own.password}


@pytest.fixture(autouse=True)
def broker_stays_up() -> None:
    """Replaces the fixture that would start the plaintext node."""


@pytest.fixture(scope="module")
def site(
    pytestconfig: pytest.Config, implementation: Implementation, scratch: Path
) -> Iterator[Site]:
    home = scratch / "security"
    authority, stranger = Authority(home / "authority"), Authority(home / "stranger")
    good = Credentials(authority.keystore("ada"), "secret", authority.token("ada"))
    bad = Credentials(stranger.keystore("ada"), "guess", stranger.token("ada"))
    controller, *ports = free_ports(5)
    names = ("PLAINTEXT", *SECURED)
    addresses = {name: f"{HOST}:{port}" for name, port in zip(names, ports, strict=True)}
    listeners = addresses | {"CONTROLLER": f"{HOST}:{controller}"}
    keys = authority.key_set().as_uri()
    settings = stores(authority, authority.keystore("broker")) | {
        "listeners": ",".join(f"{name}://{at}" for name, at in listeners.items()),
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,"
        + ",".join(f"{name}:{name}" for name in names),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "connections.max.reauth.ms": str(SESSION_MS),
        "sasl.oauthbearer.jwks.endpoint.url": keys,
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.expected.issuer": "mill",
    }
    for prefix in ("listener.name.sasl_plaintext", "listener.name.sasl_ssl"):
        for mechanism in MECHANISMS:
            users = {"user_ada": good.password} if mechanism == "PLAIN" else {}
            settings[f"{prefix}.{mechanism.lower()}.sasl.jaas.config"] = jaas(mechanism, **users)
        handler = f"{PACKAGE}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        settings[f"{prefix}.oauthbearer.sasl.server.callback.handler.class"] = handler

    # Java reads only the URLs that it was started with.
    urls = ",".join([keys, good.token.as_uri(), bad.token.as_uri()])
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={urls}"
    environment = implementation.environment | {"JAVA_TOOL_OPTIONS": allowed}
    implementation = replace(implementation, environment=environment)
    broker = Broker(implementation, home, 1, ports[0], {1: controller}, lines(settings))
    program, *flags = java_command(pytestconfig.option.build_dir / "java-current", "Main")
    java = {name: ProgramClient([program, allowed, *flags, addresses[name]]) for name in SECURED}
    try:
        broker.start()
        ringmill = (pytestconfig.option.ringmill, "user", "set", "--user", "ada")
        run(*ringmill, "--bootstrap-server", broker.address, stdin=good.password.encode())
        yield Site(addresses, authority, good, bad, java)
        broker.check_running()
    finally:
        for client in java.values():
            client.close()
        broker.kill()
        print(broker.log.read_text(errors="replace")[-6000:])


@pytest.mark.parametrize(("protocol", "mechanism"), WAYS)
def test_java_gets_in_with_good_credentials_alone(
    site: Site, topic: str, protocol: str, mechanism: str
) -> None:
    java, settings = site.java[protocol], site.for_java(protocol, mechanism, site.good)
    java.send(topic, [Record(0, 0, now_ms(), None, b"v" * 100_000, ())], "none", settings=settings)
    assert len(java.call("consume", topic=topic, settings=settings)) == 1

    expected = "SaslAuthenticationException" if mechanism else "SslAuthenticationException"
    with pytest.raises(ClientError, match=expected):
        java.call("consume", topic=topic, settings=site.for_java(protocol, mechanism, site.bad))


@pytest.mark.parametrize(("protocol", "mechanism"), WAYS)
def test_librdkafka_gets_in_with_good_credentials_alone(
    site: Site, topic: str, protocol: str, mechanism: str
) -> None:
    settings = site.for_librdkafka(protocol, mechanism, site.good)
    assert _send(confluent_kafka.Producer(settings), topic) is None
    with closing(confluent_kafka.Consumer(settings | {"group.id": topic})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        assert consumer.poll(DEADLINE_SECONDS).value() == b"v" * 100_000

    errors: list[confluent_kafka.KafkaError] = []
    settings = site.for_librdkafka(protocol, mechanism, site.bad) | {"error_cb": errors.append}
    producer = confluent_kafka.Producer(settings)
    producer.produce(topic, b"refused")
    # Under TLS 1.3 a certificate is refused after the handshake, and its error has no own code.
    expected = "_AUTHENTICATION" if mechanism else "alert"
    wait_until(
        lambda: producer.poll(0) >= 0 and any(expected in str(each) for each in errors),
        f"librdkafka reports {expected}",
    )
    producer.purge()


def test_an_old_librdkafka_logs_in_with_scram(site: Site) -> None:
    """Before 2.6.1 it repeats its nonce."""
    settings = site.for_librdkafka("SASL_SSL", "SCRAM-SHA-512", site.good)
    listing = run("kcat", "-L", "-J", *(f"-X{line}" for line in lines(settings))).stdout
    assert json.loads(listing)["brokers"] == [{"id": 1, "name": site.addresses["SASL_SSL"]}]


@pytest.mark.parametrize(("protocol", "mechanism"), WAYS)
def test_ringmills_commands_take_javas_properties(
    pytestconfig: pytest.Config, site: Site, tmp_path: Path, protocol: str, mechanism: str
) -> None:
    file = write_properties(tmp_path / "client", site.for_java(protocol, mechanism, site.good))
    flags = ("--bootstrap-server", site.addresses[protocol], "--command-config", file)
    users = run(pytestconfig.option.ringmill, "user", "list", "--json", *flags).stdout
    assert [row["user"] for row in json.loads(users)] == ["ada", "ada"]


@LONG_FORM_ONLY
def test_both_clients_renew_their_sessions(site: Site, topic: str) -> None:
    """Neither may retry, so a connection that is closed under a request fails it."""
    once = {"retries": "0", "enable.idempotence": "false"}
    way = ("SASL_SSL", "SCRAM-SHA-256", site.good)
    producer = confluent_kafka.Producer(site.for_librdkafka(*way) | once)
    assert _send(producer, topic) is None
    java, settings = site.java["SASL_SSL"], site.for_java(*way) | once
    java.call("start_stream", topic=topic, partitions=1, maxInFlight=5, settings=settings)
    end = time.monotonic() + 3 * SESSION_MS / 1000
    while time.monotonic() < end:
        assert _send(producer, topic, b"v") is None
    assert java.call("finish_stream")


def _send(producer: confluent_kafka.Producer, topic: str, value: bytes = b"v" * 100_000) -> object:
    """Returns the error, if there is one."""
    outcomes: list[object] = []
    producer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
    producer.flush(DEADLINE_SECONDS)
    return outcomes[0]
