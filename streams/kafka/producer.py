"""An idempotent Kafka producer whose delivery reports resolve asyncio futures."""

import asyncio
import threading
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from surtitle.schemas.topics import Record, Topic
from surtitle.streams.kafka.config import REQUEST_TIMEOUT_S, KafkaConfig
from surtitle.streams.transport import RecordTooLargeError, TopicAccessError, TransportError

POLL_TIMEOUT_S = 0.2
# Any other error code is treated as an outage.
PERMANENT_ERROR_TYPES = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: TopicAccessError,
    KafkaError.MSG_SIZE_TOO_LARGE: RecordTooLargeError,
}
PRODUCER_PROPERTIES = {
    "enable.idempotence": True,
    # The same partitioning as the Java client and aiokafka.
    "partitioner": "murmur2_random",
    "linger.ms": 1,
    "message.timeout.ms": 120_000,
    "queue.buffering.max.kbytes": 256 * 1024,
    "retry.backoff.max.ms": 500,
}


class Producer:
    """Writes each record once, and in order within its partition."""

    def __init__(self, config: KafkaConfig) -> None:
        self.has_timed_out = False
        """Whether any record has exceeded `message.timeout.ms`."""
        self._config = config
        self._loop = asyncio.get_running_loop()
        self._client = confluent_kafka.Producer(config.build_client_config() | PRODUCER_PROPERTIES)
        self._is_closing = False
        self._fatal_error_message: str | None = None
        self._delivery_thread = threading.Thread(
            target=self._poll_delivery_reports, name="delivery", daemon=True
        )
        self._delivery_thread.start()

    def send_record(self, topic: Topic, record: Record) -> asyncio.Future[None]:
        """Queue `record`. The future resolves once the broker has stored it."""
        topic_name = self._config.get_topic_name(topic)
        delivery: asyncio.Future[None] = self._loop.create_future()

        def on_delivery_report(error: KafkaError | None, _message: object) -> None:
            if error is not None and error.code() == KafkaError._MSG_TIMED_OUT:
                self.has_timed_out = True
            self._loop.call_soon_threadsafe(self._resolve_delivery, delivery, topic_name, error)

        headers: Any = record.headers
        try:
            self._client.produce(
                topic_name, record.value, record.key, headers=headers, callback=on_delivery_report
            )
        except KafkaException as error:
            self._resolve_delivery(delivery, topic_name, error.args[0])
        except BufferError as error:
            delivery.set_exception(TransportError(self._describe_failure(topic_name, str(error))))
        return delivery

    def abort(self) -> None:
        """Fail all undelivered records. The sequence numbers then have gaps, so this is final."""
        self._is_closing = True
        self._client.purge()
        self._client.flush(0)

    async def close(self) -> None:
        self._is_closing = True
        await asyncio.to_thread(self._client.flush, REQUEST_TIMEOUT_S)
        await asyncio.to_thread(self._delivery_thread.join)

    def _poll_delivery_reports(self) -> None:
        while not self._is_closing:
            try:
                self._client.poll(POLL_TIMEOUT_S)
            except KafkaException as error:
                # After a fatal error every record fails, and its report does not say why.
                self._fatal_error_message = error.args[0].str()

    def _resolve_delivery(
        self, delivery: asyncio.Future[None], topic_name: str, error: KafkaError | None
    ) -> None:
        if delivery.done():
            return
        if error is None:
            delivery.set_result(None)
            return
        error_type = PERMANENT_ERROR_TYPES.get(error.code(), TransportError)
        delivery.set_exception(error_type(self._describe_failure(topic_name, error.str())))

    def _describe_failure(self, topic_name: str, reason: str) -> str:
        if self._fatal_error_message is not None:
            reason = self._fatal_error_message
        return f"cannot write to {topic_name}: {reason}"
