"""How each of the programs in `clients/` is started."""

import sys
from pathlib import Path

from harness.java_client import java_command

_PYTHON_CLIENTS = Path(__file__).parents[1] / "clients" / "python"


def program(client: str, build: Path) -> list[str]:
    return {
        "java": java_command(build / "java-current", "Main"),
        "java-2.3.0": java_command(build / "java-2.3.0", "Main"),
        "librdkafka": [sys.executable, str(_PYTHON_CLIENTS / "with_librdkafka.py")],
        "franz-go": [str(build / "franz-go")],
        "sarama": [str(build / "sarama")],
        "kafka-python": [sys.executable, str(_PYTHON_CLIENTS / "with_kafka_python.py")],
        "kafkajs": ["node", str(build / "kafkajs" / "main.js")],
        "spring-boot": java_command(build / "spring-boot", "Listening"),
        "streams": java_command(build / "streams", "Counting"),
    }[client]
