"""How each of the programs in `clients/` is started."""

import sys
from pathlib import Path

from harness.commands import KAFKA_LAUNCHER
from harness.java_client import java_command

_PYTHON_CLIENTS = Path(__file__).parents[1] / "clients" / "python"


def program(client: str, build: Path) -> list[str]:
    return {
        "java": java_command(build / "java-current", "Main"),
        "java-2.3.0": java_command(build / "java-2.3.0", "Main"),
        "librdkafka": [sys.executable, str(_PYTHON_CLIENTS / "with_librdkafka.py")],
        "franz-go": [str(build / "franz-go")],
        "sarama": [str(build / "sarama")],
        "kafka-go": [str(build / "kafka-go")],
        "kafka-python": [sys.executable, str(_PYTHON_CLIENTS / "with_kafka_python.py")],
        "aiokafka": [sys.executable, str(_PYTHON_CLIENTS / "with_aiokafka.py")],
        "kafkajs": ["node", str(build / "kafkajs" / "main.js")],
        "spring-boot": java_command(build / "spring-boot", "Listening"),
        "streams": java_command(build / "streams", "Counting"),
        "flink": java_command(build / "flink", "Copying"),
        "connect": _connect_command(build / "connect", "cli.ConnectDistributed"),
        "mirror-maker": _connect_command(build / "mirror-maker", "mirror.MirrorMaker"),
    }[client]


def _connect_command(build: Path, main_class: str) -> list[str]:
    *java, _ = java_command(build, "")
    logging = f"-Dlog4j2.configurationFile={KAFKA_LAUNCHER.with_name('log4j2.xml')}"
    return [*java, logging, f"org.apache.kafka.connect.{main_class}"]
