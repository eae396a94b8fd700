"""A broker and its clients with Java's own keystores, over mutual TLS."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from harness.broker import HOST, Broker, Implementation, free_ports
from harness.client import ClientError
from harness.commands import run
from harness.form import LONG_FORM_ONLY
from harness.java_client import JavaClient
from harness.records import Record
from harness.samples import now_ms
from harness.security import AUTHORIZER, Authority, keytool, lines, truststore, write_properties

STORE_PASSWORD = "for-the-store"


@pytest.fixture(autouse=True)
def broker_stays_up() -> None:
    """Replaces the fixture that would start the plaintext node."""


def keystore(authority: Authority, name: str, kind: str) -> dict[str, str]:
    """Names no `ssl.keystore.type`, as is usual: Java reads both kinds under its default."""
    pem = authority.keystore(name)
    bundle, store = pem.with_suffix(".p12"), pem.with_suffix(".jks")
    # Only in JKS can a key have a password of its own.
    key_password = "for-the-key" if kind == "JKS" else STORE_PASSWORD
    run(
        *("openssl", "pkcs12", "-export", "-in", pem, "-name", name),
        *("-out", bundle, "-passout", "pass:between"),
    )
    keytool(
        *("-importkeystore", "-srckeystore", bundle, "-srcstorepass", "between", "-srcalias", name),
        *("-destkeystore", store, "-deststoretype", kind),
        *("-deststorepass", STORE_PASSWORD, "-destkeypass", key_password),
    )
    return {
        "ssl.keystore.location": str(store),
        "ssl.keystore.password": STORE_PASSWORD,
        "ssl.key.password": key_password,
    }


@pytest.mark.parametrize("kind", ["JKS", pytest.param("PKCS12", marks=LONG_FORM_ONLY)])
def test_mutual_tls(
    pytestconfig: pytest.Config,
    implementation: Implementation,
    scratch: Path,
    topic: str,
    kind: str,
) -> None:
    home = scratch / f"keystores-{kind}"
    authority, stranger = Authority(home / "authority"), Authority(home / "stranger")
    trust = truststore(authority, kind)
    port, controller = free_ports(2)
    settings = {
        **trust,
        **keystore(authority, "broker", kind),
        "listeners": f"SSL://{HOST}:{port},CONTROLLER://{HOST}:{controller}",
        "listener.security.protocol.map": "SSL:SSL,CONTROLLER:SSL",
        "inter.broker.listener.name": "SSL",
        "ssl.client.auth": "required",
        # So that ada gets in only if her certificate has given her that name.
        "authorizer.class.name": AUTHORIZER,
        "super.users": "User:CN=broker,O=Mill;User:CN=ada,O=Mill",
    }
    ada, impostor = (
        {"security.protocol": "SSL", **trust, **keystore(signer, "ada", kind)}
        for signer in (authority, stranger)
    )
    broker = Broker(implementation, home, 1, port, {1: controller}, lines(settings))
    build = pytestconfig.option.build_dir / "java-current"

    with broker.running(), closing(JavaClient(build, broker.address)) as java:
        java.send(topic, [Record(0, 0, now_ms(), None, b"v" * 100_000)], "none", settings=ada)
        assert len(java.call("consume", topic=topic, settings=ada)) == 1
        with pytest.raises(ClientError, match="SslAuthenticationException"):
            java.call("consume", topic=topic, settings=impostor)

        file = write_properties(home / "client.properties", ada)
        flags = ("--bootstrap-server", broker.address, "--command-config", file)
        listed = run(pytestconfig.option.ringmill, "topic", "list", "--json", *flags).stdout
        assert [row["topic"] for row in json.loads(listed)] == [topic]
