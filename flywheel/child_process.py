"""Runs `surtitle flywheel` in a child process, so that a server imports no torch or MLflow."""

import asyncio
import os
import sys
from collections.abc import Mapping
from typing import Protocol

import structlog

# `-P` keeps the working directory out of `sys.path`.
FLYWHEEL_COMMAND = (sys.executable, "-Pm", "surtitle", "flywheel")

logger = structlog.get_logger()


class CommandRunner(Protocol):
    """`run_flywheel_command` with its environment bound."""

    async def __call__(self, *arguments: str) -> None: ...


async def run_flywheel_command(environment_overrides: Mapping[str, str], *arguments: str) -> None:
    """Run the command and log its exit code. Cancellation terminates the process."""
    process = await asyncio.create_subprocess_exec(
        *FLYWHEEL_COMMAND, *arguments, env=os.environ | environment_overrides, stdout=sys.stderr
    )
    try:
        exit_code = await process.wait()
        logger.info("flywheel command exited", command=arguments[0], status=exit_code)
    finally:
        if process.returncode is None:
            process.terminate()
