"""The MLflow experiment and model registry, in a local directory or on a tracking server."""

import logging
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from surtitle.models.errors import ModelError, summarize_error
from surtitle.schemas.rollouts import Rollout

EXPERIMENT_NAME = "surtitle"
MODEL_CARD_FILENAME = "card.md"
MODEL_ARTIFACT_PATH = "model"
MAX_DESCRIPTION_LENGTH = 5000
URL_CREDENTIALS_PATTERN = re.compile(r"//[^/\s]*@")


class RegisteredVersion(NamedTuple):
    """A model version's name, such as `default.en-de/3`, and the URI of its files."""

    name: str
    uri: str


def get_registered_model_name(tenant: str, task: str) -> str:
    """Return the MLflow model name for a tenant's task, such as `default.en-de`.

    If `tenant` has to be sanitized, its CRC-32 is appended, so that tenants do not share a name.
    """
    prefix = re.sub(r"[^\w-]", "_", tenant, flags=re.ASCII)
    if prefix != tenant:
        prefix += f".{zlib.crc32(tenant.encode()):08x}"
    return f"{prefix}.{task.replace('>', '-')}"


class ModelRegistry:
    """A blocking MLflow client. It imports MLflow on first use, and raises `ModelError`."""

    def __init__(self, tracking_url: str | None, directory: Path) -> None:
        """Use the server at `tracking_url`, or without one a SQLite database in `directory`."""
        self._tracking_url = tracking_url
        self._directory = directory.resolve()
        self._database_path = self._directory / "mlflow.db"

    def count_models(self) -> int:
        if not self._tracking_url and not self._database_path.exists():
            # A query would import MLflow and create its database, which takes seconds.
            return 0
        with self._use_client() as client:
            return len(client.search_registered_models())

    def log_run(
        self,
        run_name: str,
        parameters: Mapping[str, object],
        metrics: Mapping[str, float],
        model_card: str,
    ) -> str:
        """Record a finished run and return its ID."""
        from mlflow.entities import Metric, Param

        with self._use_client() as client:
            experiment_id = self._get_or_create_experiment()
            run = client.create_run(experiment_id, run_name=run_name).info
            client.log_batch(
                run.run_id,
                metrics=[
                    Metric(key, value, timestamp=run.start_time, step=0)
                    for key, value in metrics.items()
                ],
                params=[Param(key, str(value)) for key, value in parameters.items()],
            )
            client.log_text(run.run_id, model_card, MODEL_CARD_FILENAME)
            client.set_terminated(run.run_id)
            return str(run.run_id)

    def register_version(
        self, model_name: str, run_id: str, model_directory: Path, model_card: str
    ) -> RegisteredVersion:
        """Upload `model_directory` to a run, and register it as a new version of `model_name`."""
        with self._use_client() as client:
            client.log_artifacts(run_id, str(model_directory), MODEL_ARTIFACT_PATH)
            if not client.search_registered_models(f"name = '{model_name}'"):
                client.create_registered_model(model_name)
            uri = f"{client.get_run(run_id).info.artifact_uri}/{MODEL_ARTIFACT_PATH}"
            model_version = client.create_model_version(
                model_name, uri, run_id, description=model_card[:MAX_DESCRIPTION_LENGTH]
            )
        return RegisteredVersion(f"{model_name}/{model_version.version}", uri)

    def set_aliases(self, rollout: Rollout) -> None:
        """Point the `champion` and `challenger` aliases at the versions of `rollout`."""
        model_name = get_registered_model_name(rollout.tenant, rollout.task)
        versions_by_alias = {"champion": rollout.champion, "challenger": rollout.challenger}
        with self._use_client() as client:
            for alias, version in versions_by_alias.items():
                if version is None:
                    client.delete_registered_model_alias(model_name, alias)
                else:
                    _, _, version_number = version.name.rpartition("/")
                    client.set_registered_model_alias(model_name, alias, version_number)

    def download_artifacts(self, uri: str, directory: Path) -> None:
        """Download the files at `uri` to `directory`, which is created only if all arrive."""
        with (
            self._use_client(),
            tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory,
        ):
            from mlflow import artifacts

            downloaded_path = artifacts.download_artifacts(uri, dst_path=temporary_directory)
            shutil.move(downloaded_path, directory)

    @cached_property
    def _client(self) -> Any:
        import mlflow

        for logger_name in ("mlflow", "alembic"):
            logging.getLogger(logger_name).setLevel(logging.ERROR)
        if self._tracking_url:
            uri = self._tracking_url
        else:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            uri = f"sqlite:///{self._database_path}"
        # MLflow resolves the artifacts that a server proxies through the global tracking URI.
        mlflow.set_tracking_uri(uri)
        return mlflow.MlflowClient(tracking_uri=uri, registry_uri=uri)

    @contextmanager
    def _use_client(self) -> Iterator[Any]:
        """Yield the MLflow client, and convert any error in the block to `ModelError`."""
        try:
            yield self._client
        except Exception as error:
            # MLflow propagates the exceptions of its database and HTTP clients unwrapped.
            reason = URL_CREDENTIALS_PATTERN.sub("//", summarize_error(error))
            raise ModelError(f"the MLflow registry cannot be used: {reason}") from None

    def _get_or_create_experiment(self) -> str:
        """Return the ID of the experiment."""
        experiment = self._client.get_experiment_by_name(EXPERIMENT_NAME)
        if experiment is not None:
            return str(experiment.experiment_id)
        artifact_location = None if self._tracking_url else (self._directory / "artifacts").as_uri()
        return str(self._client.create_experiment(EXPERIMENT_NAME, artifact_location))
