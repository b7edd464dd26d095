"""The dependencies that the application passes to the flywheel's commands."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from surtitle.flywheel.artifact_cache import ArtifactCache
from surtitle.flywheel.clickhouse import Store
from surtitle.flywheel.model_access import ModelAccess
from surtitle.flywheel.registry import ModelRegistry
from surtitle.flywheel.settings import TRAINING_DIRECTORY_NAME, FlywheelSettings
from surtitle.flywheel.topic_client import TopicClient


@dataclass(frozen=True, kw_only=True)
class FlywheelContext:
    """The storage, models and settings that `FlywheelService` and `TrainingRun` use."""

    store: Store
    topics: TopicClient
    registry: ModelRegistry
    artifact_cache: ArtifactCache
    models: ModelAccess
    settings: FlywheelSettings
    data_directory: Path
    report_progress: Callable[[str], None]
    """Shows a one-line progress message to the user."""

    @property
    def training_directory(self) -> Path:
        return self.data_directory / TRAINING_DIRECTORY_NAME
