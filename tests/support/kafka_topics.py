"""Isolated sets of topics on the Kafka broker that the tests share."""

from surtitle.settings import Settings
from surtitle.streams.kafka.transport import KafkaTransport
from tests.support.identifiers import make_unique_suffix

PARTITION_COUNT = 4


def make_isolated_topic_settings(kafka_broker):
    """Return settings whose topic prefix no other deployment on `kafka_broker` uses."""
    return {
        "broker": kafka_broker.address,
        "topic_prefix": f"{make_unique_suffix()}.",
        "partitions": PARTITION_COUNT,
    }


async def connect_kafka_transport(topic_settings, create_topics=False):
    """Connect a transport to the topics that `topic_settings` identifies."""
    config = Settings(**topic_settings).get_kafka_config()
    return await KafkaTransport.connect(config, create_topics=create_topics)
