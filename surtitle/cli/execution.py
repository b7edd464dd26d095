"""Sets up the settings, the logging, the event loop and the client for a running command."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from surtitle.client import Client
    from surtitle.settings import Settings


def initialize_command(**overrides: Any) -> Settings:
    """Load the settings with the flags in `overrides`, and log only errors."""
    from surtitle.app.logging_config import configure_logging
    from surtitle.settings import load_settings

    settings = load_settings(**overrides)
    configure_logging("error")
    return settings


def run_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion on uvloop."""
    import uvloop

    return uvloop.run(coroutine)


def run_with_client[T](operation: Callable[[Client], Awaitable[T]], **overrides: Any) -> T:
    """Connect with the flags in `overrides`, and return the result of `operation`."""
    from surtitle.client import connect

    async def connect_and_run() -> T:
        async with connect(**overrides) as client:
            return await operation(client)

    initialize_command(**overrides)
    return run_coroutine(connect_and_run())
