#!/usr/bin/env python3
"""Runs one Apache Kafka broker on loopback, until Ctrl-C. It needs Java 25 and Maven."""

# This script runs outside the project's environment, on the machine's default Python.
from __future__ import annotations

import argparse
import hashlib
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

INFRA_DIRECTORY = Path(__file__).resolve().parent
POM_PATH = INFRA_DIRECTORY / "pom.xml"
JAR_DIRECTORY = INFRA_DIRECTORY / "target" / "jars"
POM_DIGEST_PATH = JAR_DIRECTORY / "pom.sha256"
CLUSTER_ID = "c3VydGl0bGUtbG9jYWwtMQ"
MIN_JAVA_VERSION = 25
DEFAULT_PORT = 9092
STARTUP_POLL_INTERVAL_S = 0.1
# A small heap, and only the C1 compiler: the broker shares its cores with the models.
JAVA_COMMAND = [
    "java",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:+UseCompactObjectHeaders",
    "-XX:TieredStopAtLevel=1",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-cp",
    f"{JAR_DIRECTORY}/*",
]


def get_java_version() -> int:
    """Return the feature release of `java`, or 0 if it is not installed."""
    if not shutil.which("java"):
        return 0
    output = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr
    version_match = re.search(r'version "(\d+)', output)
    return int(version_match[1]) if version_match else 0


def compute_pom_digest() -> str:
    return hashlib.sha256(POM_PATH.read_bytes()).hexdigest()


def has_current_jars() -> bool:
    """Return whether the downloaded jars are those of the current `pom.xml`."""
    return POM_DIGEST_PATH.exists() and POM_DIGEST_PATH.read_text() == compute_pom_digest()


def is_kafka_available() -> bool:
    """Return whether Java is recent enough, and the jars are present or can be downloaded."""
    if get_java_version() < MIN_JAVA_VERSION:
        return False
    return has_current_jars() or shutil.which("mvn") is not None


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def download_jars() -> None:
    """Download the jars that `pom.xml` names, replacing those of another version."""
    if has_current_jars():
        return
    print("Downloading Apache Kafka from Maven Central...", file=sys.stderr)
    shutil.rmtree(JAR_DIRECTORY, ignore_errors=True)
    goal = ["dependency:copy-dependencies", f"-DoutputDirectory={JAR_DIRECTORY}"]
    subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", str(POM_PATH), *goal], check=True)
    POM_DIGEST_PATH.write_text(compute_pom_digest())


class KafkaBroker:
    """A single-node KRaft cluster that keeps its configuration, data and log in `directory`."""

    def __init__(
        self,
        directory: Path,
        port: int | None = None,
        properties: Mapping[str, str] | None = None,
        format_options: Sequence[str] = (),
    ) -> None:
        """Configure the broker, and format its storage if it is new.

        `properties` override the defaults. In a value, `{listeners}` is the default listeners.
        """
        download_jars()
        self.directory = directory
        self.port = port or find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None
        self._config_path = directory / "server.properties"
        directory.mkdir(parents=True, exist_ok=True)
        self._write_config(properties or {})
        if not (directory / "data" / "meta.properties").exists():
            self._format_storage(format_options)

    def _write_config(self, overrides: Mapping[str, str]) -> None:
        controller_address = f"127.0.0.1:{find_free_port()}"
        listeners = f"PLAINTEXT://{self.address},CONTROLLER://{controller_address}"
        properties = {
            "node.id": "1",
            "process.roles": "broker,controller",
            "listeners": listeners,
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL"
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller_address}",
            "log.dirs": str(self.directory / "data"),
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": "1",
            "offsets.topic.num.partitions": "1",
            "group.initial.rebalance.delay.ms": "0",
            "log.retention.check.interval.ms": "5000",
            "log.initial.task.delay.ms": "5000",
            **overrides,
        }
        config = "".join(f"{name}={value}\n" for name, value in properties.items())
        self._config_path.write_text(config.replace("{listeners}", listeners))

    def _format_storage(self, format_options: Sequence[str]) -> None:
        options = ["--cluster-id", CLUSTER_ID, "--config", str(self._config_path), *format_options]
        command = [*JAVA_COMMAND, "kafka.tools.StorageTool", "format", *options]
        subprocess.run(command, check=True, capture_output=True)

    def start(self) -> None:
        """Start the broker, and return once it accepts connections."""
        log_path = self.directory / "kafka.log"
        command = [*JAVA_COMMAND, "kafka.Kafka", str(self._config_path)]
        with log_path.open("ab") as log_file:
            self.process = subprocess.Popen(command, stdout=log_file, stderr=log_file)
        while self.process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(STARTUP_POLL_INTERVAL_S)
        raise RuntimeError(f"Kafka exited with status {self.process.returncode}: see {log_path}")

    def stop(self, stop_signal: signal.Signals = signal.SIGTERM) -> None:
        """Stop the broker, even if it is suspended, and wait for it to exit."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(stop_signal)
            self.process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=DEFAULT_PORT)
    default_directory = INFRA_DIRECTORY / "target" / "kafka"
    parser.add_argument("--dir", type=Path, default=default_directory, help="the data directory")
    arguments = parser.parse_args()
    if not is_kafka_available():
        sys.exit(
            f"Kafka needs Java {MIN_JAVA_VERSION} and Maven: "
            "install them, or run Surtitle without --broker"
        )
    try:
        socket.create_server(("127.0.0.1", arguments.port)).close()
    except OSError:
        sys.exit(f"port {arguments.port} is in use: choose another with --port")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broker = KafkaBroker(arguments.dir, arguments.port)
    try:
        broker.start()
        print(f"Kafka is up. Next: surtitle serve --broker {broker.address}", flush=True)
        assert broker.process
        sys.exit(broker.process.wait())
    except KeyboardInterrupt:
        pass
    finally:
        broker.stop()


if __name__ == "__main__":
    main()
