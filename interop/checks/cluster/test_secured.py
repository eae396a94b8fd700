"""Three nodes with TLS, SCRAM and ACLs all on, managed by Kafka's own tools."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from harness.broker import COORDINATOR_SETTINGS, HOST, Broker, Implementation, free_ports
from harness.client import ClientError
from harness.commands import CommandError, kafka_tool, run
from harness.form import LONG_FORM_ONLY
from harness.java_client import JavaClient
from harness.records import Record
from harness.samples import now_ms
from harness.security import AUTHORIZER, Authority, jaas, lines, login, stores, write_properties
from harness.waiting import wait_until

NODES = (1, 2, 3)
SCRAM = "SCRAM-SHA-512"


@dataclass(frozen=True)
class Secured:
    nodes: list[Broker]
    # For clients, with SCRAM.
    address: str
    authority: Authority
    java: JavaClient
    # The flags of a super user, who has a node's certificate.
    as_admin: tuple[object, ...]
    ringmill: Path

    def properties(self, password: str) -> dict[str, str]:
        protocol = {"security.protocol": "SASL_SSL"}
        return protocol | stores(self.authority) | login(SCRAM, "ada", password)

    def command(self, *words: object) -> bytes:
        return run(self.ringmill, *words, *self.as_admin).stdout


@pytest.fixture(scope="module")
def secured(
    pytestconfig: pytest.Config, implementation: Implementation, scratch: Path
) -> Iterator[Secured]:
    home = scratch / "secured"
    authority, ports = Authority(home / "authority"), free_ports(3 * len(NODES))
    own = stores(authority, authority.keystore("node"))
    voters = {node: ports.pop() for node in NODES}
    outside = {node: f"{HOST}:{ports.pop()}" for node in NODES}
    implementation = replace(implementation, overrides=implementation.cluster_overrides)
    nodes: list[Broker] = []
    with ExitStack() as running:
        for node, port in zip(NODES, ports, strict=True):
            settings = own | {
                "listeners": f"SSL://{HOST}:{port},SASL_SSL://{outside[node]},"
                f"CONTROLLER://{HOST}:{voters[node]}",
                "listener.security.protocol.map": "SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:SSL",
                "security.inter.broker.protocol": "SSL",
                "ssl.client.auth": "required",
                "ssl.principal.mapping.rules": "RULE:^CN=(.*),O=Mill$/$1/",
                "listener.name.sasl_ssl.sasl.enabled.mechanisms": SCRAM,
                f"listener.name.sasl_ssl.{SCRAM.lower()}.sasl.jaas.config": jaas(SCRAM),
                "authorizer.class.name": AUTHORIZER,
                "super.users": "User:node",
                "min.insync.replicas": "2",
            }
            (directory := home / f"node-{node}").mkdir()
            written = (*COORDINATOR_SETTINGS, *lines(settings))
            nodes.append(Broker(implementation, directory, node, port, voters, written))
            running.callback(lambda log=nodes[-1].log: print(log.read_text()[-3000:]))
            running.callback(nodes[-1].kill)
            nodes[-1].spawn()
        build = pytestconfig.option.build_dir / "java-current"
        java = running.enter_context(closing(JavaClient(build, outside[1])))
        file = write_properties(home / "admin", {"security.protocol": "SSL"} | own)
        flags = ("--bootstrap-server", nodes[0].address, "--command-config", file)
        cluster = Secured(nodes, outside[1], authority, java, flags, pytestconfig.option.ringmill)
        _eventually(lambda: len(json.loads(cluster.command(*_DESCRIBE))["brokers"]) == len(NODES))
        yield cluster


_DESCRIBE = ("cluster", "describe", "--json")


def _eventually(holds: Callable[[], object]) -> None:
    """A change reaches the brokers a moment after it is confirmed."""

    def has_held() -> bool:
        try:
            return bool(holds())
        except (ClientError, CommandError) as error:
            print(error)
            return False

    wait_until(has_held, "the cluster has caught up", 0.1)


def test_kafkas_tools_let_a_user_in_and_give_it_rights(secured: Secured, topic: str) -> None:
    java, settings = secured.java, secured.properties("secret")
    secured.command("topic", "create", "--topic", topic, "--replication-factor", 3)
    user = ("--entity-type", "users", "--entity-name", "ada", *secured.as_admin)
    kafka_tool("configs", "--alter", "--add-config", f"{SCRAM}=[password=secret]", *user)

    def refusal(properties: dict[str, str]) -> str:
        with pytest.raises(ClientError) as raised:
            java.call("consume", topic=topic, settings=properties)
        return str(raised.value)

    _eventually(lambda: "TopicAuthorizationException" in refusal(settings))
    assert "SaslAuthenticationException" in refusal(secured.properties("guess"))
    rights = ("--producer", "--consumer", "--topic", topic, "--group", topic)
    kafka_tool("acls", "--add", "--allow-principal", "User:ada", *rights, *secured.as_admin)
    record = Record(0, 0, now_ms(), None, b"v", ())
    _eventually(lambda: java.send(topic, [record], "none", settings=settings))
    kcat = {
        "bootstrap.servers": secured.address,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(secured.authority.certificate),
        "sasl.mechanism": SCRAM,
        "sasl.username": "ada",
        "sasl.password": "secret",
        "auto.offset.reset": "earliest",
    }
    flags = [f"-X{line}" for line in lines(kcat)]
    assert run("kcat", *flags, "-q", "-c", 1, "-G", topic, topic).stdout == b"v\n"
    with pytest.raises(CommandError, match="Group authorization failed"):
        run("kcat", *flags, "-c", 1, "-G", "another", topic)
    for node in secured.nodes:
        node.check_running()


@LONG_FORM_ONLY
def test_kafkas_tools_and_ringmills_see_each_others_changes(secured: Secured, topic: str) -> None:
    rule = ("--deny-principal", "User:bob", "--operation", "Read", "--topic", topic)
    rule += ("--resource-pattern-type", "prefixed")
    secured.command("acl", "add", *rule)
    applying = ("--topic", f"{topic}-1", "--resource-pattern-type", "match")
    listed = kafka_tool("acls", "--list", *applying, *secured.as_admin)
    assert "principal=User:bob, host=*, operation=READ, permissionType=DENY" in listed
    kafka_tool("acls", "--remove", "--force", *rule, *secured.as_admin)
    _eventually(lambda: not json.loads(secured.command("acl", "list", "--json", "--topic", topic)))

    setting = ("user", "set", "--user", "bob", "--iterations", 8192)
    run(secured.ringmill, *setting, *secured.as_admin, stdin=b"secret")
    user = ("--entity-type", "users", "--entity-name", "bob", *secured.as_admin)
    kafka_tool("configs", "--alter", "--delete-config", "SCRAM-SHA-256", *user)
    _eventually(lambda: b"SHA-256" not in secured.command("user", "list", "--user", "bob"))
    assert f"{SCRAM}=iterations=8192" in kafka_tool("configs", "--describe", *user)
