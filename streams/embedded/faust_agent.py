"""Runs a stage as a Faust agent on an in-memory channel."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from surtitle.streams.concurrency import run_in_background
from surtitle.streams.embedded.stage_input import Channel, StageInput
from surtitle.streams.faust_compat import BrokerlessApp
from surtitle.streams.runner import StageRunner

CHANNEL_CAPACITY = 2048


async def run_stage(runner: StageRunner, stage_input: StageInput) -> None:
    """Restore the stage and run it from its committed offsets until it aborts."""
    async with _start_agent(runner) as channel:
        position = stage_input.rewind_to_committed(channel)
        await runner.restore_stage(position.oldest_input_ms)
        async with run_in_background(stage_input.feed_channel()):
            runner.start_processing(position.start_offsets, is_leader=True)
            await runner.run(stage_input.fetch_end_offsets, stage_input.commit_offsets)


@asynccontextmanager
async def _start_agent(runner: StageRunner) -> AsyncIterator[Channel]:
    """Start a Faust app whose agent delivers the records of the yielded channel to `runner`."""
    stage_name = runner.spec.name
    loop = asyncio.get_running_loop()
    app = BrokerlessApp(f"surtitle-{stage_name}", web_enabled=False, loop=loop)
    # Each running agent reads its own clone of the channel.
    agent_channel: asyncio.Future[Channel] = loop.create_future()

    @app.agent(app.channel(maxsize=CHANNEL_CAPACITY), name=stage_name)
    async def deliver_records(stream: Any) -> Any:
        agent_channel.set_result(stream.channel.queue)
        async for record in stream:
            await runner.deliver_record(record)

    await app.start()
    try:
        app.flow_control.resume()
        yield await agent_channel
    finally:
        await app.stop()
