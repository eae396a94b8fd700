"""Certificates, signed tokens, and the properties that brokers and clients need for them."""

import base64
import json
import time
from pathlib import Path

from harness.commands import run
from harness.java_client import jdk_program

AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
PACKAGE = "org.apache.kafka.common.security"
TRUST_PASSWORD = "for-the-trust"
_MODULES = {
    "PLAIN": "plain.PlainLoginModule",
    "SCRAM-SHA-256": "scram.ScramLoginModule",
    "SCRAM-SHA-512": "scram.ScramLoginModule",
    "OAUTHBEARER": "oauthbearer.OAuthBearerLoginModule",
}


class Authority:
    """Signs certificates, and tokens too."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True)
        self._directory = directory
        self._key, self.certificate = self._request("authority", "/CN=Authority", "rsa:2048")

    def keystore(self, name: str) -> Path:
        """A key and its certificate, for that common name and for 127.0.0.1."""
        files = self._request(
            name,
            f"/O=Mill/CN={name}",
            *("ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-CA", self.certificate, "-CAkey", self._key),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"),
        )
        keystore = self._directory / f"{name}.pem"
        keystore.write_text("".join(file.read_text() for file in files))
        return keystore

    def key_set(self) -> Path:
        printed = run("openssl", "rsa", "-in", self._key, "-noout", "-modulus").stdout.decode()
        modulus = _encode(bytes.fromhex(printed.strip().removeprefix("Modulus=")))
        key = {"kty": "RSA", "kid": "one", "use": "sig", "alg": "RS256", "n": modulus, "e": "AQAB"}
        path = self._directory / "keys.json"
        path.write_text(json.dumps({"keys": [key]}))
        return path

    def token(self, user: str) -> Path:
        now = int(time.time())
        claims = {"sub": user, "iss": "mill", "aud": "kafka", "iat": now, "exp": now + 3600}
        parts = ({"alg": "RS256", "kid": "one"}, claims)
        signed = ".".join(_encode(json.dumps(part).encode()) for part in parts)
        signature = run("openssl", "dgst", "-sha256", "-sign", self._key, stdin=signed.encode())
        path = self._directory / f"{user}.jwt"
        path.write_text(f"{signed}.{_encode(signature.stdout)}")
        return path

    def _request(self, name: str, subject: str, *key_flags: object) -> tuple[Path, Path]:
        key, certificate = (self._directory / f"{name}.{kind}" for kind in ("key", "crt"))
        run(
            *("openssl", "req", "-x509", "-nodes", "-days", 2, "-subj", subject),
            *("-keyout", key, "-out", certificate, "-newkey", *key_flags),
        )
        return key, certificate


def jaas(mechanism: str, **options: str) -> str:
    written = "".join(f' {name}="{value}"' for name, value in options.items())
    return f"{PACKAGE}.{_MODULES[mechanism]} required{written};"


def stores(authority: Authority, keystore: Path | None = None) -> dict[str, str]:
    """Java's and Ringmill's properties."""
    trust = {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(authority.certificate)}
    own = {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(keystore)}
    return trust | own if keystore else trust


def keytool(*arguments: object) -> None:
    run(jdk_program("keytool"), "-J-XX:TieredStopAtLevel=1", *arguments, "-noprompt")


def truststore(authority: Authority, kind: str) -> dict[str, str]:
    store = authority.certificate.with_suffix(".jks")
    keytool(
        *("-importcert", "-alias", "authority", "-file", authority.certificate),
        *("-keystore", store, "-storetype", kind, "-storepass", TRUST_PASSWORD),
    )
    return {"ssl.truststore.location": str(store), "ssl.truststore.password": TRUST_PASSWORD}


def login(mechanism: str, user: str, password: str) -> dict[str, str]:
    written = jaas(mechanism, username=user, password=password)
    return {"sasl.mechanism": mechanism, "sasl.jaas.config": written}


def lines(properties: dict[str, str]) -> tuple[str, ...]:
    return tuple(f"{key}={value}" for key, value in properties.items())


def write_properties(path: Path, properties: dict[str, str]) -> Path:
    path.write_text("\n".join(lines(properties)))
    return path


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
