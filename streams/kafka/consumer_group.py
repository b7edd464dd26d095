"""Runs a stage as a Faust agent in a Kafka consumer group."""

import asyncio
import ssl
from typing import Any

import faust
import structlog
from faust.types import TP

from surtitle.schemas.topics import Record
from surtitle.streams.concurrency import run_in_background
from surtitle.streams.faust_compat import ConsumerGroupApp
from surtitle.streams.kafka.admin import KafkaAdmin
from surtitle.streams.kafka.config import KafkaConfig
from surtitle.streams.kafka.lease import SESSION_TIMEOUT_S, ProducerLease
from surtitle.streams.kafka.recovery import RecoveryPlan, fetch_recovery_plan
from surtitle.streams.offsets import Offsets, TopicPartition
from surtitle.streams.runner import StageRunner
from surtitle.streams.transport import InputRecord, TopicAccessError, TransportError

# A transaction marker takes an offset but is never delivered. A larger gap means lost records.
MAX_CONSECUTIVE_TRANSACTION_MARKERS = 20
RECOVERY_RETRY_DELAY_S = 0.5
BROKER_COMMIT_INTERVAL_S = 1.0
HEARTBEAT_INTERVAL_S = 0.5
REBALANCE_TIMEOUT_S = 15.0
BROKER_REQUEST_TIMEOUT_S = 20.0

logger = structlog.get_logger()


async def run_stage(admin: KafkaAdmin, runner: StageRunner) -> None:
    """Join the stage's consumer group and run the stage until it aborts, then leave the group."""
    await GroupMember(admin, runner).run()


class GroupMember:
    """One membership of a stage in its consumer group, through any number of rebalances."""

    def __init__(self, admin: KafkaAdmin, runner: StageRunner) -> None:
        config = admin.config
        stage_name = runner.spec.name
        self._admin = admin
        self._runner = runner
        self._topics_by_name = {
            config.get_topic_name(topic): topic for topic in runner.spec.input_topics
        }
        first_topic_name = next(iter(self._topics_by_name))
        self._leader_partition = TopicPartition(first_topic_name, partition=0)
        self._end_offsets: Offsets = {}
        self._gap_end_offsets: dict[TopicPartition, int] = {}
        """A record below its partition's offset here may follow records that expired unread."""
        self._recovery_task: asyncio.Task[None] | None = None
        self._is_leaving = False

        # If creating the app fails, there is no producer thread to stop yet.
        self._app = _create_app(config, stage_name)
        self._lease = ProducerLease(config, self._on_lease_expired)
        runner.send_output = self._lease.send_event

        self._app.get_committable_offsets = lambda: runner.offsets.committable_offsets
        self._app.on_heartbeat = self._lease.renew
        input_channel = self._app.topic(*self._topics_by_name)
        register_agent = self._app.agent(input_channel, name=stage_name)
        register_agent(self._consume_stream)
        self._app.on_partitions_revoked.connect(self._on_partitions_revoked)
        self._app.on_partitions_assigned.connect(self._on_partitions_assigned)

    async def run(self) -> None:
        """Run the stage until it aborts, then release the partitions and stop the Faust app."""
        try:
            async with run_in_background(self._run_app(), self._lease.monitor_expiry()):
                await self._runner.run(self._fetch_end_offsets)
        finally:
            self._is_leaving = True
            await self._release_partitions()
            self._lease.close()
            await self._app.stop()

    async def _run_app(self) -> None:
        """Run Faust. The runner handles the stage's errors, so a crash is the transport's."""
        try:
            await self._app.start()
            await self._app.wait_until_stopped()
        except Exception as error:
            raise TransportError(f"Faust stopped: {error!r}") from error
        raise TransportError(f"Faust stopped: {self._app.crash_reason!r}")

    async def _consume_stream(self, stream: Any) -> None:
        async for faust_event in stream.noack().events():
            await self._runner.wait_until_started()
            record = self._convert_message(faust_event.message)
            if record is not None:
                await self._runner.deliver_record(record)

    def _convert_message(self, message: Any) -> InputRecord | None:
        """Return None for a message that was fetched before a rebalance or is already processed."""
        if message.generation_id != self._app.consumer_generation_id:
            return None
        partition = TopicPartition(message.topic, message.partition)
        expected_offset = self._runner.offsets.read_offsets.get(partition)
        if expected_offset is None or message.offset < expected_offset:
            return None
        if message.offset > expected_offset + MAX_CONSECUTIVE_TRANSACTION_MARKERS:
            # Retention has deleted records that the consumer had not read.
            self._gap_end_offsets[partition] = self._end_offsets.get(partition, 0)
        is_after_gap = message.offset < self._gap_end_offsets.get(partition, 0)
        headers = [] if message.headers is None else list(message.headers)
        payload = Record(message.key, message.value, headers)
        topic = self._topics_by_name[message.topic]
        return InputRecord(topic, partition, message.offset, payload, is_after_gap)

    async def _fetch_end_offsets(self) -> Offsets:
        partitions = list(self._runner.offsets.read_offsets)
        self._end_offsets = await asyncio.to_thread(self._admin.fetch_end_offsets, partitions)
        return self._end_offsets

    async def _on_partitions_revoked(self, *_arguments: object, **_options: object) -> None:
        await self._release_partitions()

    async def _on_partitions_assigned(self, *arguments: Any, **_options: object) -> None:
        """Start recovery. Faust passes the app and the complete assignment."""
        if self._is_leaving:
            return
        assignment: set[TP] = arguments[1]
        self._stop_processing()
        self._lease.acquire()
        partitions = [TopicPartition(*partition) for partition in assignment]
        # The rebalance must not wait for recovery, which could exceed `REBALANCE_TIMEOUT_S`.
        self._recovery_task = asyncio.create_task(self._recover_partitions(partitions))

    def _on_lease_expired(self) -> None:
        logger.warning(
            "the broker does not respond, so the partitions are released",
            stage=self._runner.spec.name,
        )
        self._stop_processing()
        self._app.rejoin_group()

    async def _release_partitions(self) -> None:
        self._stop_processing()
        # The next owner restores from this output.
        await self._lease.release(self._runner.pending_deliveries)

    def _stop_processing(self) -> None:
        if self._recovery_task is not None:
            self._recovery_task.cancel()
        self._runner.stop_processing()

    async def _recover_partitions(self, partitions: list[TopicPartition]) -> None:
        """Restore the stage and start it. On an error, abort, which releases the partitions."""
        try:
            plan = await self._restore_with_retries(partitions)
        except Exception as error:
            self._runner.abort(error)
            return
        logger.info(
            "partitions assigned", stage=self._runner.spec.name, partition_count=len(partitions)
        )
        self._gap_end_offsets = dict(plan.gap_end_offsets)
        is_leader = self._leader_partition in partitions
        self._runner.start_processing(plan.start_offsets, is_leader=is_leader)

    async def _restore_with_retries(self, partitions: list[TopicPartition]) -> RecoveryPlan:
        """Restore the stage for `partitions`, and retry for as long as the broker is down."""
        stage_name = self._runner.spec.name
        if not partitions:
            self._runner.replace_stage()
            return RecoveryPlan(start_offsets={}, gap_end_offsets={}, oldest_input_ms=None)
        while True:
            try:
                plan = await asyncio.to_thread(
                    fetch_recovery_plan, self._admin, stage_name, partitions
                )
                await self._runner.restore_stage(plan.oldest_input_ms)
            except TopicAccessError:
                raise
            except TransportError as error:
                logger.warning("recovery will be retried", stage=stage_name, reason=str(error))
                await asyncio.sleep(RECOVERY_RETRY_DELAY_S)
            else:
                return plan


def _create_app(config: KafkaConfig, stage_name: str) -> ConsumerGroupApp:
    return ConsumerGroupApp(
        config.prefix + stage_name,
        broker=[f"kafka://{address}" for address in config.address.split(",")],
        broker_credentials=_create_credentials(config),
        broker_commit_interval=BROKER_COMMIT_INTERVAL_S,
        broker_commit_every=None,
        broker_session_timeout=SESSION_TIMEOUT_S,
        broker_heartbeat_interval=HEARTBEAT_INTERVAL_S,
        broker_rebalance_timeout=REBALANCE_TIMEOUT_S,
        broker_request_timeout=BROKER_REQUEST_TIMEOUT_S,
        broker_check_crcs=False,
        consumer_auto_offset_reset="earliest",
        stream_wait_empty=False,
        stream_recovery_delay=0.0,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        loop=asyncio.get_running_loop(),
    )


def _create_credentials(config: KafkaConfig) -> Any:
    """Return Faust's credentials for `config`, or None for a plaintext connection."""
    ssl_context = ssl.create_default_context(cafile=config.ca_file) if config.tls else None
    if config.username:
        return faust.SASLCredentials(
            username=config.username,
            password=config.password,
            mechanism=config.mechanism,
            ssl_context=ssl_context,
        )
    if ssl_context is not None:
        return faust.SSLCredentials(ssl_context)
    return None
