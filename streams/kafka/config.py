"""The settings for connecting to Kafka and for the topics there. It imports no Kafka client."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from surtitle.schemas.topics import AUDIO, Topic

REQUEST_TIMEOUT_S = 5.0
MAX_RECONNECT_BACKOFF_MS = 1000
AUDIO_SEGMENTS_PER_RETENTION = 5
AUDIO_FILE_DELETE_DELAY_MS = 1000
# The syslog level "critical". librdkafka retries by itself, and would log every attempt.
LIBRDKAFKA_LOG_LEVEL = 2


@dataclass(frozen=True)
class KafkaConfig:
    """A cluster's address and credentials, and the layout of the topics."""

    address: str
    prefix: str = "surtitle."
    """Prepended to the names of topics and consumer groups."""
    partitions: int = 12
    replication: int = -1
    """-1 selects the cluster's default."""
    audio_retention_ms: int = cast(int, AUDIO.retention_ms)
    tls: bool = False
    ca_file: Path | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    mechanism: str = "SCRAM-SHA-512"

    def get_topic_name(self, topic: Topic) -> str:
        return self.prefix + topic.name

    def build_client_config(self) -> dict[str, Any]:
        """Return the librdkafka properties that all clients share."""
        properties: dict[str, Any] = {
            "bootstrap.servers": self.address,
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": MAX_RECONNECT_BACKOFF_MS,
            "log_level": LIBRDKAFKA_LOG_LEVEL,
        }
        protocol = "ssl" if self.tls else "plaintext"
        if self.username:
            protocol = f"sasl_{protocol}"
            properties["sasl.mechanism"] = self.mechanism
            properties["sasl.username"] = self.username
        properties["security.protocol"] = protocol
        if self.password is not None:
            properties["sasl.password"] = self.password
        if self.ca_file is not None:
            properties["ssl.ca.location"] = str(self.ca_file)
        return properties

    def build_required_topic_config(self, topic: Topic) -> dict[str, str]:
        """Return the properties that `topic` must have, even if an operator created it."""
        if topic.is_compacted:
            return {"cleanup.policy": "compact"}
        # Recovery finds a stage's earlier output by timestamp, so all come from the broker's clock.
        properties = {"message.timestamp.type": "LogAppendTime"}
        if topic.is_binary:
            # Kafka deletes only closed segments, and by default keeps one open for a week.
            properties["retention.ms"] = str(self.audio_retention_ms)
            properties["segment.ms"] = str(self.audio_retention_ms // AUDIO_SEGMENTS_PER_RETENTION)
            properties["file.delete.delay.ms"] = str(AUDIO_FILE_DELETE_DELAY_MS)
            properties["cleanup.policy"] = "delete"
        return properties
