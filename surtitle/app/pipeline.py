"""Loads a set of stages and runs them on a transport."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from surtitle.agents.topology import STAGE_SPECS
from surtitle.app.model_provider import ModelProvider
from surtitle.app.stage_registry import get_stage_definition, load_stage
from surtitle.flywheel.clickhouse import Store
from surtitle.streams.concurrency import run_in_background, run_in_daemon_thread
from surtitle.streams.runner import StageRunner
from surtitle.streams.scheduler import Scheduler
from surtitle.streams.transport import Transport
from surtitle.streams.views.registry import Views
from surtitle.streams.worker import WorkerContext


@dataclass(frozen=True)
class Pipeline:
    """The running stages of one process."""

    transport: Transport
    runners: dict[str, StageRunner]
    """By stage name, in topological order."""

    def get_unready_stages(self) -> list[str]:
        return [name for name, runner in self.runners.items() if not runner.is_ready]

    def get_failed_stages(self) -> list[str]:
        """Return the names of the stages that have exhausted their restarts."""
        return [name for name, runner in self.runners.items() if runner.is_failed]

    async def wait_until_started(self) -> None:
        """Wait until each stage is ready or has failed."""
        for runner in self.runners.values():
            await runner.wait_until_started()

    async def drain(self) -> None:
        """Process all pending input, draining each stage after its upstream stages."""
        for runner in self.runners.values():
            await runner.drain()


@asynccontextmanager
async def run_pipeline(
    model_provider: ModelProvider,
    transport: Transport,
    views: Views,
    stage_names: Collection[str],
    *,
    is_live: bool = True,
    store: Store | None = None,
    wait_for_secondary_models: bool = True,
) -> AsyncIterator[Pipeline]:
    """Load the stages in `stage_names`, and run them and update `views` while the block runs.

    Without `wait_for_secondary_models`, the block starts as soon as captions can be produced.
    Translations and filler labels then follow when their models have loaded. That loading
    competes with the ASR stage's measurement of its capacity, so set `max_speakers` too.
    """
    definitions = [get_stage_definition(name) for name in stage_names]
    is_compute_bound = any(definition.is_compute_bound for definition in definitions)

    async def load_secondary_models() -> None:
        await run_in_daemon_thread(partial(model_provider.load_secondary_models, stage_names))

    background_loads = []
    if wait_for_secondary_models:
        await load_secondary_models()
    else:
        if "asr" in stage_names:
            # Before any other download starts, so that it has the whole bandwidth.
            await run_in_daemon_thread(lambda: model_provider.recognizers.download_first_model())
        background_loads.append(load_secondary_models())

    async with run_in_background(*background_loads):
        specs = [spec for spec in STAGE_SPECS if spec.name in stage_names]
        factories = {}
        for spec in specs:
            load = partial(
                load_stage, spec.name, model_provider, views, is_live=is_live, store=store
            )
            factories[spec.name] = await run_in_daemon_thread(load)

        with _open_worker_context(
            model_provider, transport, views, is_live=is_live, is_compute_bound=is_compute_bound
        ) as worker_context:
            runners = {
                spec.name: StageRunner(spec, factories[spec.name], worker_context) for spec in specs
            }
            async with run_in_background(views.follow(transport)):
                # The stages must see the stored settings before their first input.
                await views.ready.wait()
                consumers = [transport.consume(runner) for runner in runners.values()]
                async with run_in_background(*consumers):
                    yield Pipeline(transport, runners)


@contextmanager
def _open_worker_context(
    model_provider: ModelProvider,
    transport: Transport,
    views: Views,
    *,
    is_live: bool,
    is_compute_bound: bool,
) -> Iterator[WorkerContext]:
    """Create the scheduler and the optional tracer that the stages of this process share."""
    with ExitStack() as stack:
        thread_count = model_provider.thread_count if is_compute_bound else 1
        scheduler = stack.enter_context(closing(Scheduler(thread_count)))
        context = WorkerContext(transport, scheduler, views, is_live=is_live)
        if is_compute_bound:
            context.get_gpu_memory_ratio = model_provider.loader.get_gpu_memory_fraction
        otlp_endpoint = model_provider.settings.otlp_endpoint
        if is_live and otlp_endpoint:
            from surtitle.streams.tracing import Tracer

            tracer = stack.enter_context(closing(Tracer(otlp_endpoint)))
            context.trace = tracer.record_events
        yield context
