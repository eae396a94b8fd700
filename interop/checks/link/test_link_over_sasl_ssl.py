"""A link from a Kafka with TLS, SCRAM and its authorizer on."""

import json
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from harness.assortment import Assortment, assert_same
from harness.broker import HOST, NODE_ID, SINGLE_NODE_SETTINGS, Broker, apache_kafka, free_ports
from harness.commands import kafka_tool, run
from harness.form import LONG_FORM_ONLY
from harness.librdkafka import Librdkafka, send
from harness.link import Link
from harness.records import Record
from harness.samples import now_ms, numbered_records
from harness.security import (
    AUTHORIZER,
    TRUST_PASSWORD,
    Authority,
    jaas,
    lines,
    login,
    stores,
    truststore,
    write_properties,
)
from harness.waiting import wait_until

pytestmark = LONG_FORM_ONLY

SCRAM = "SCRAM-SHA-512"
PASSWORD = "never-in-the-clear"
Right = tuple[ResourceType, str, AclOperation]
# All that a link needs, unless it copies ACLs or quotas.
READING: list[Right] = [
    (ResourceType.TOPIC, "*", AclOperation.READ),
    (ResourceType.TOPIC, "*", AclOperation.DESCRIBE),
    (ResourceType.TOPIC, "*", AclOperation.DESCRIBE_CONFIGS),
    (ResourceType.GROUP, "*", AclOperation.DESCRIBE),
]
# librdkafka calls the cluster a broker.
INSPECTING: list[Right] = [
    (ResourceType.BROKER, "kafka-cluster", AclOperation.DESCRIBE),
    (ResourceType.BROKER, "kafka-cluster", AclOperation.DESCRIBE_CONFIGS),
]


@dataclass(frozen=True)
class Source:
    # Of the listener with SASL_SSL.
    address: str
    # A super user, on another listener.
    client: Librdkafka
    home: Path
    authority: Authority
    trust: dict[str, str]

    def add_user(self, user: str, rights: list[Right]) -> Path:
        """Returns the user's file for `--source-config`."""
        hashing = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        credential = UserScramCredentialUpsertion(user, hashing, PASSWORD.encode())
        self.client.admin.alter_user_scram_credentials([credential])[user].result()
        literal, allow = ResourcePatternType.LITERAL, AclPermissionType.ALLOW
        self.add_acls(
            *(
                AclBinding(kind, name, literal, f"User:{user}", "*", operation, allow)
                for kind, name, operation in rights
            )
        )
        return self.properties(user, PASSWORD)

    def add_acls(self, *added: AclBinding) -> None:
        for answer in self.client.admin.create_acls(list(added)).values():
            answer.result()
        wait_until(lambda: set(added) <= acls(self.client), "the broker has the ACLs")

    def properties(self, user: str, password: str) -> Path:
        properties = {"security.protocol": "SASL_SSL"} | self.trust | login(SCRAM, user, password)
        return write_properties(self.home / f"{user}-{len(password)}.properties", properties)

    def alter_quota(self, user: str, *change: str) -> None:
        entity = ("--entity-type", "users", "--entity-name", user)
        connection = ("--bootstrap-server", self.client.bootstrap)
        assert "Completed" in kafka_tool("configs", *connection, "--alter", *entity, *change)


def acl_filter(principal: str | None = None) -> AclBindingFilter:
    resource = (ResourceType.ANY, None, ResourcePatternType.ANY)
    return AclBindingFilter(*resource, principal, None, AclOperation.ANY, AclPermissionType.ANY)


def acls(client: Librdkafka) -> set[AclBinding]:
    return set(client.admin.describe_acls(acl_filter()).result())


@pytest.fixture(scope="module")
def source(scratch: Path) -> Iterator[Source]:
    home = scratch / "secured-source"
    authority = Authority(home / "authority")
    port, secured, controller = free_ports(3)
    settings = stores(authority, authority.keystore("broker")) | {
        "listeners": f"PLAINTEXT://{HOST}:{port},SASL_SSL://{HOST}:{secured},"
        f"CONTROLLER://{HOST}:{controller}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,"
        "CONTROLLER:PLAINTEXT",
        "listener.name.sasl_ssl.sasl.enabled.mechanisms": SCRAM,
        f"listener.name.sasl_ssl.{SCRAM.lower()}.sasl.jaas.config": jaas(SCRAM),
        "authorizer.class.name": AUTHORIZER,
        "super.users": "User:ANONYMOUS",
        "auto.create.topics.enable": "false",
        # A quota then allows a burst of two seconds' worth, not eleven.
        "quota.window.num": "2",
    }
    written = (*SINGLE_NODE_SETTINGS, *lines(settings))
    broker = Broker(apache_kafka(), home, NODE_ID, port, {NODE_ID: controller}, written)
    with broker.running():
        trust = truststore(authority, "JKS")
        yield Source(f"{HOST}:{secured}", Librdkafka(broker.address), home, authority, trust)


def test_a_readers_rights_suffice_and_no_password_is_stored(
    source: Source, target: Broker, new: Librdkafka, link: Link, topic: str
) -> None:
    old, file = source.client, source.add_user("reader", READING)
    wrong = ("--source", source.address, "--source-config", source.properties("reader", "guess"))
    assert "authentication" in link.refusal("create", *wrong).lower()

    with Assortment(old, topic) as load:
        load.age()
        link.create(source.address, "--source-config", file)
        link.wait_for_copy(old, new, *load.topics.values())
        target.kill()
        load.wait_for_progress()
        target.start()
        load.wait_for_progress()
    place = TopicPartition(load.topics["plain"], 0, 11)
    Consumer({"bootstrap.servers": old.bootstrap, "group.id": topic}).commit(
        offsets=[place], asynchronous=False
    )
    assert link.verify()["groups"] == 1
    described = json.dumps(link.command("describe"))
    link.promote()

    load.check(new.consume)
    member = Consumer({"bootstrap.servers": new.bootstrap, "group.id": topic})
    assert [each.offset for each in member.committed([place])] == [11]
    member.close()

    as_reader = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(source.authority.certificate),
        "sasl.mechanism": SCRAM,
        "sasl.username": "reader",
        "sasl.password": PASSWORD,
    }
    writer = Librdkafka(source.address, as_reader).producer({"enable.idempotence": False})
    with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
        send(writer, load.topics["plain"], numbered_records(1, range(1)))

    target.stop()
    files = [each for each in target.data.rglob("*") if each.is_file()]
    assert holding(source.address, files), "the search does not see the link"
    for secret in (PASSWORD, TRUST_PASSWORD):
        assert holding(secret, [*files, target.log]) == []
        assert secret not in described
    target.start()


def holding(text: str, files: list[Path]) -> list[Path]:
    return [file for file in files if text.encode() in file.read_bytes()]


def test_acls_and_quotas_follow_on_request(
    source: Source, new: Librdkafka, link: Link, topic: str
) -> None:
    old, file = source.client, source.add_user("inspector", READING + INSPECTING)
    source.alter_quota("ada", "--add-config", "producer_byte_rate=1234567")

    def quotas() -> str:
        command = (link.ringmill, "quota", "list", "--json", "--bootstrap-server", new.bootstrap)
        return run(*command).stdout.decode()

    link.create(source.address, "--source-config", file, "--copy-acls", "--copy-quotas")

    wait_until(lambda: acls(new) == acls(old), "the ACLs are copied", 0.1)
    wait_until(lambda: "1234567" in quotas(), "the quota is copied", 0.1)
    assert '"ada"' in quotas()
    missing = link.command("describe")["not_copied"]
    assert "inspector" in [each["name"] for each in missing if each["kind"] == "user"]

    resource = (ResourceType.TOPIC, topic, ResourcePatternType.PREFIXED)
    denial = AclBinding(*resource, "User:bob", HOST, AclOperation.WRITE, AclPermissionType.DENY)
    source.add_acls(denial)
    wait_until(lambda: denial in acls(new), "a new ACL follows", 0.1)

    for answer in old.admin.delete_acls([acl_filter("User:bob")]).values():
        answer.result()
    source.alter_quota("ada", "--delete-config", "producer_byte_rate")
    wait_until(lambda: denial not in acls(new), "the ACL's removal follows", 0.1)
    wait_until(lambda: '"ada"' not in quotas(), "the quota's removal follows", 0.1)
    assert acls(new) == acls(old)


def test_quota_on_the_links_user_slows_it_and_loses_nothing(
    source: Source, new: Librdkafka, link: Link, topic: str
) -> None:
    rate, seconds, partitions = 200_000, 9, 3
    old, file = source.client, source.add_user("throttled", READING)
    source.alter_quota("throttled", "--add-config", f"consumer_byte_rate={rate}")
    old.create_topic(topic, partitions)
    noise = random.Random(0)
    records = [
        Record(partition, offset, now_ms(), None, noise.randbytes(1000))
        for partition in range(partitions)
        for offset in range(rate * seconds // 1000 // partitions)
    ]
    send(old.producer({"batch.size": 16384}), topic, records)

    began = time.monotonic()
    link.create(source.address, "--source-config", file)
    link.wait_for_copy(old, new, topic)

    assert time.monotonic() - began > seconds / 3, "the quota did not apply"
    link.promote()
    assert_same(new.consume(topic), records, topic)
