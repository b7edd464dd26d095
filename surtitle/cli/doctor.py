"""`surtitle doctor`: checks each dependency of an installation."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

import click

from surtitle.app.model_provider import ModelProvider
from surtitle.app.model_requirements import (
    ModelState,
    list_model_requirements,
    list_recognizer_requirements,
)
from surtitle.errors import SurtitleError
from surtitle.ipc.store import SharedStore
from surtitle.models.llm.base import build_conversation
from surtitle.schemas.topics import CATALOGUE

MIN_FREE_GIB = 1
BYTES_PER_GIB = 2**30
PRIVATE_DIRECTORY_MODE = 0o700
LLM_PROBE_MAX_TOKENS = 4
LLM_PROBE_TIMEOUT_S = 20
# The suffix of the store's error messages, which is redundant in this command's output.
RUN_DOCTOR_SUFFIX = ": run `surtitle doctor`"


class _Check(NamedTuple):
    """A check of one component, and the advice to show if it fails."""

    component: str
    run: Callable[[ModelProvider], str]
    """Returns a summary, or raises `SurtitleError` or `OSError`."""
    remedy: str


class CheckResult(NamedTuple):
    """The outcome of one check. Only a failure has a `remedy`."""

    component: str
    message: str
    remedy: str | None = None

    @property
    def is_success(self) -> bool:
        return self.remedy is None


def _check_directories(provider: ModelProvider) -> str:
    settings = provider.settings
    for directory in (settings.data_dir, settings.cache_dir):
        directory.mkdir(mode=PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
        # Raises OSError if the directory is not writable.
        tempfile.TemporaryFile(dir=directory).close()
        if shutil.disk_usage(directory).free < MIN_FREE_GIB * BYTES_PER_GIB:
            raise SurtitleError(f"{directory} has less than {MIN_FREE_GIB} GiB free")
    return f"{settings.data_dir} and {settings.cache_dir} are writable"


def _check_broker(provider: ModelProvider) -> str:
    kafka_config = provider.settings.get_kafka_config()
    if kafka_config is None:
        return "none is set, so the topics are embedded"

    from surtitle.streams.kafka.admin import KafkaAdmin

    visible_topics = KafkaAdmin(kafka_config).fetch_partition_counts()
    missing_topics = set(CATALOGUE).difference(visible_topics)
    if missing_topics:
        raise SurtitleError(f"{len(missing_topics)} topics are missing, or hidden by ACLs")
    return f"{kafka_config.address} has all {len(CATALOGUE)} topics"


def _check_store(provider: ModelProvider) -> str:
    store = SharedStore(provider.settings)
    (row,) = store.run_query("SELECT version() AS version, count() AS line_count FROM line_log")
    return f"ClickHouse {row['version']} contains {row['line_count']:,} lines"


def _check_registry(provider: ModelProvider) -> str:
    return f"MLflow has {provider.registry.count_models()} models"


def _check_models(provider: ModelProvider) -> str:
    missing_names = [
        requirement.model_name
        for requirement in list_model_requirements(provider)
        if requirement.state is ModelState.MISSING
    ]
    if missing_names:
        raise SurtitleError(f"not available offline: {', '.join(missing_names)}")
    return f"none is missing for the {provider.loader.device}"


def _check_recognition(provider: ModelProvider) -> str:
    """Report the recorded load failures. A skipped model is no error, as its successor serves."""
    descriptions = []
    has_failure = False
    for requirement in list_recognizer_requirements(provider):
        if requirement.note:
            descriptions.append(f"{requirement.state}: {requirement.note}")
        if requirement.state in (ModelState.FAILED, ModelState.CPU_FALLBACK):
            has_failure = True
    summary = "; ".join(descriptions)
    if has_failure:
        raise SurtitleError(summary)
    return summary or "no model has failed to load"


def _check_language_model(provider: ModelProvider) -> str:
    """Probe only a remote model. `_check_models` covers a local one."""
    chat_model = provider.load_chat_model() if provider.settings.llm_url else None
    if chat_model is None:
        return "no URL is set"
    messages = build_conversation("Reply with one word.", "Hello")
    chat_model.generate_reply(messages, LLM_PROBE_MAX_TOKENS, LLM_PROBE_TIMEOUT_S)
    return f"{chat_model.name} responds"


_CHECKS = (
    _Check(
        "directories",
        _check_directories,
        remedy="free some space, or point data_dir and cache_dir elsewhere",
    ),
    _Check(
        "broker",
        _check_broker,
        remedy="check `broker` and the kafka_ settings; `surtitle serve` creates the topics",
    ),
    _Check(
        "store",
        _check_store,
        remedy="check clickhouse_url, and that its database exists and its user may create tables",
    ),
    _Check("registry", _check_registry, remedy="check mlflow_url, and start its server"),
    _Check(
        "models",
        _check_models,
        remedy="run `surtitle models download` where the hub can be reached",
    ),
    _Check(
        "recognition",
        _check_recognition,
        remedy="remove the cause and run `surtitle models download`; if CUDA fails, set device=cpu",
    ),
    _Check(
        "language model",
        _check_language_model,
        remedy="check llm, llm_api_key and llm_url, which usually ends in /v1",
    ),
)


def run_checks(provider: ModelProvider) -> Iterator[CheckResult]:
    """Run every check, and yield each result as soon as it is known."""
    # By default, MLflow retries an unreachable server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    for check in _CHECKS:
        try:
            summary = check.run(provider)
        except (SurtitleError, OSError) as error:
            message = str(error).removesuffix(RUN_DOCTOR_SUFFIX)
            yield CheckResult(check.component, message, check.remedy)
        else:
            yield CheckResult(check.component, summary)


def format_check_result(result: CheckResult) -> str:
    description = f"{result.component}: {result.message}"
    if result.is_success:
        return f"{click.style('ok  ', fg='green')} {description}"
    return f"{click.style('FAIL', fg='red')} {description}\n     To fix it: {result.remedy}"
